"""Runs each test in this folder with strict promotion, and with the ops' annotations enforced.

jaxtyping's import hook would come too late, since tests/conftest.py has imported the ops, and it
could not be undone for other folders. So the functions are swapped for the length of a test.
"""

import contextlib
import functools
import importlib
import inspect
import pkgutil
import sys

import jax
import pytest
from beartype import BeartypeConf, beartype
from jaxtyping import TypeCheckError, jaxtyped

import capsjax.ops

# As for mypy, an int may stand for a float.
TYPECHECKER = beartype(conf=BeartypeConf(is_pep484_tower=True))


def enforcing_annotations(function):
    typed = jaxtyped(function, typechecker=TYPECHECKER)

    @functools.wraps(function)
    def call(*arguments, **options):
        try:
            return typed(*arguments, **options)
        except TypeCheckError:
            # Users have no type checker. If they would get a CapsjaxError, the test gets it too.
            try:
                function(*arguments, **options)
            except capsjax.CapsjaxError:
                raise
            except Exception:
                pass
            raise

    return call


def functions_in(namespace):
    """Yields (owner, name, function), looking inside the ops' classes and custom derivatives."""
    for name, value in list(vars(namespace).items()):
        if not str(getattr(value, "__module__", "")).startswith("capsjax.ops."):
            continue
        if isinstance(value, type | jax.custom_vjp):
            yield from functions_in(value)
        elif inspect.isfunction(value) and value.__annotations__ and not name.startswith("__"):
            yield namespace, name, value


@pytest.fixture(scope="session")
def enforced():
    """Maps each function that the ops define to its twin that checks annotations."""
    found = pkgutil.walk_packages(capsjax.ops.__path__, "capsjax.ops.")
    modules = [importlib.import_module(module.name) for module in found]
    functions = {function for module in modules for *_, function in functions_in(module)}
    return {function: enforcing_annotations(function) for function in functions}


@contextlib.contextmanager
def swapped(namespaces, twins):
    originals = {twin: function for function, twin in twins.items()}

    def replace(table):
        for namespace in namespaces():
            for owner, name, function in functions_in(namespace):
                setattr(owner, name, table.get(function, function))

    replace(twins)
    try:
        yield
    finally:
        replace(originals)  # also in any module that the test was the first to import


@pytest.fixture(autouse=True)
def strict(request, enforced):
    def namespaces():
        ours = [module for name, module in sys.modules.items() if name.startswith("capsjax.")]
        return [request.module, *ours]

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        swapped(namespaces, enforced),
    ):
        yield
