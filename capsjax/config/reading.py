"""Reads a config from a file, and checks each value that is put into one."""

import difflib
import json
import os
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from capsjax.config.checks import STORABLE, Check
from capsjax.config.schema import KEYS, OPEN_GROUPS, default_config
from capsjax.errors import IN_SHELL, CapsjaxError, failure_in, listing

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def config_values(spec: str | os.PathLike[str] | ConfigDict) -> Mapping[str, Any]:
    """`spec` is NAME or FILE.py, which may end in :VARIANT; a run's config.json; or a config."""
    if isinstance(spec, ConfigDict):
        return spec.to_dict()
    if not isinstance(spec, str | os.PathLike):
        raise CapsjaxError(
            f"`config` is of type {type(spec).__name__}. Pass a name such as 'custom', a path or "
            "a ConfigDict, and put any changes in `overrides`."
        )
    path, variant = find_config(os.fspath(spec))
    try:
        return _values_in(path, variant)
    except Exception as error:  # the file is the user's code, and may raise anything
        raise CapsjaxError(f"Cannot use {spec}{failure_in(str(path), error)}") from error


def find_config(spec: str) -> tuple[Path, str]:
    """Gives the file, and the variant or ""."""
    match = re.fullmatch(r"(.+):(\w+)", spec)
    name, variant = match.groups() if match else (spec, "")
    for path in (Path(name).expanduser(), SHIPPED / f"{name}.py"):
        if path.is_file():
            return path, variant
    shipped = sorted(path.stem for path in SHIPPED.glob("*.py"))
    raise CapsjaxError(f"There is no config {name}. Give a file, or one of {listing(shipped, 30)}.")


def _values_in(path: Path, variant: str) -> Mapping[str, Any]:
    if path.suffix == ".json":
        return dict(json.loads(path.read_bytes()))
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise ValueError("it must define get_config()")
    if variant and not get_config.__code__.co_argcount:
        raise ValueError(f"it has no variants; leave out :{variant}")
    config = get_config(variant) if variant else get_config()
    if not isinstance(config, ConfigDict):
        raise ValueError("get_config() must return a ConfigDict")
    return config.to_dict()


def complete(values: Mapping[str, Any]) -> ConfigDict:
    """Gives the defaults, with `values` checked and laid over them."""
    config = default_config()
    for key, value in flatten(values).items():
        assign(config, key, value)
    return config


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Spells {"data": {"path": x}} as {"data.path": x}."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": x for inner, x in flatten(value).items()})
        else:
            flat[key] = value
    return flat


def check_for(key: str) -> Check:
    """Gives the schema's check, or refuses a key that it lacks."""
    if key.rpartition(".")[0] in OPEN_GROUPS:
        return STORABLE
    if key not in KEYS:
        near = [known for known in KEYS if known.endswith("." + key.rpartition(".")[2])]
        near = near or difflib.get_close_matches(key, KEYS, n=1)
        index = "`capsjax train --help`" if IN_SHELL.get() else "`capsjax.default_config()`"
        remedy = f"Did you mean {near[0]}?" if near else f"{index} lists the keys."
        if key.startswith("model.") and not near:
            remedy = (
                "A network's own are under model.options, and a rule's under model.routing_options."
            )
        raise CapsjaxError(f"There is no config key {key}. {remedy}")
    return KEYS[key].check


def assign(config: ConfigDict, key: str, value: Any, check: Check | None = None) -> None:
    """Sets a key, or refuses a value that fails `check`, which is by default the schema's."""
    check, value = check or check_for(key), _plain(value)
    if key == "data.ignore_label" and type(value) is int:  # as a program would give it
        value = str(value)
    may_be_unset = key not in KEYS or KEYS[key].default is None
    if not (check.accepts(value) or (value is None and may_be_unset)):
        raise CapsjaxError(f"config.{key} is {value!r}. It must be {check.wording}.")
    group, _, name = key.rpartition(".")
    (config[group] if group else config)[name] = value


def _plain(value: Any) -> Any:
    """Turns lists into tuples, paths into text, and NumPy's numbers into Python's."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
