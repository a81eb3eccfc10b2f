"""A sum along one axis, and its transpose, which repeats an array along a new one.

Routing reads its votes only through sums of products. On a CPU, XLA hands `jnp.sum` to a library
that is slow on short rows, and it transposes the votes for `jnp.einsum`. Spelt as here, a sum and
its terms become one loop, which reads the votes once, in the order in which they lie.

The gradient of each function is the other, so a formula that is written with both gets equally
quick gradients. Other platforms get `jnp.sum` and a broadcast, which they fuse by themselves.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from capsjax.ops.kernels.fast_or_plain import known_platform

LONGEST_SUM = 16  # terms. The compiler unrolls so many, and only then uses vector instructions.
LANES = 8  # numbers in the vector register that XLA compiles for
SHORT_ROW = 4  # neighbours, which the compiler can still add up with vector instructions
SMALL = 4096  # numbers, which take less time to compute again than a scatter takes to compile


def total(terms: Array, axis: int) -> Array:
    """Equals `terms.sum(axis)`."""
    return _call(_total, terms, axis=axis % terms.ndim - terms.ndim, size=terms.shape[axis])


def repeated(x: Array, axis: int, size: int) -> Array:
    """Gives `size` copies of `x` along a new `axis`. On a CPU, `x` is computed only once."""
    return _call(_repeated, x, axis=axis % (x.ndim + 1) - x.ndim - 1, size=size)


def stored(x: Array) -> Array:
    """Equals `x`. On a CPU, it and its gradient are each written to memory, by one loop.

    That loop runs over the last two axes together. Over one short pose, it would not use vectors.
    """
    return _call(_stored, x)


def keeping_only_sums(function: Callable[..., Any]) -> Callable[..., Any]:
    """Has the gradient compute each sum's terms again, since they are as large as the votes."""
    sums = _total, lax.reduce_sum_p
    return jax.checkpoint(function, prevent_cse=False, policy=lambda step, *_, **__: step in sums)


def fused_sum(terms: Array, axis: int) -> Array:
    """Sums along a short axis, spelt so that XLA does not know it for a sum. It has no gradient."""
    return lax.reduce(terms, np.zeros((), terms.dtype), lambda a, b: a - (-b), (axis % terms.ndim,))


def _call(primitive: Primitive, x: Array, **options: Any) -> Array:
    fixed = isinstance(options.get("size", 0), int)  # where an export may have a symbol
    tuned = fixed and known_platform.value in (None, "cpu")
    return (primitive.bind if tuned else primitive.impl)(x, **options)


def _plain_total(terms: Array, axis: int, size: int) -> Array:
    return terms.sum(axis)


def _plain_repeated(x: Array, axis: int, size: int) -> Array:
    x = jnp.expand_dims(x, axis)
    return jnp.broadcast_to(x, (*x.shape[:axis], size, *x.shape[axis:][1:]))


def _written(x: Array) -> Array:
    """Keeps XLA from fusing what makes `x` with what reads it.

    Before JAX 0.11.2, which Python 3.11 cannot install, a barrier is dropped too early for that.
    A scatter is never fused, so there we add 0 to one number, twice, lest it become a slice.
    """
    if jax.__version_info__ >= (0, 11, 2) or not isinstance(x.size, int) or x.size < SMALL:
        return lax.optimization_barrier(x)
    sharding = jax.typeof(x).sharding
    options: Any = {"out_sharding": sharding} if any(sharding.spec) else {}
    return x.at[(np.zeros(2, int),) * x.ndim].add(0, mode="promise_in_bounds", **options)


def _total_on_cpu(terms: Array, axis: int, size: int) -> Array:
    """Adds up a few terms at a time, and then those sums in the same way."""

    def in_groups(terms: Array, few: int) -> Array:
        ahead, count, behind = terms.shape[:axis], terms.shape[axis], terms.shape[axis:][1:]
        return terms.reshape(*ahead, count // few, few, *behind)

    def in_two_steps(groups: Array, first: int) -> Array:
        sums = _total_on_cpu(groups, first, groups.shape[first])
        return _total_on_cpu(sums, axis, sums.shape[axis])

    if axis == -1 and size > 2 * LANES and size % LANES == 0:  # whole registers, then their lanes
        return in_two_steps(in_groups(terms, LANES), -2)
    if axis == -1 and size > LANES and size % SHORT_ROW == 0:
        return in_two_steps(in_groups(terms, SHORT_ROW), -1)
    if size <= LONGEST_SUM:
        return _written(fused_sum(terms, axis))
    few = next((n for n in range(LONGEST_SUM, SHORT_ROW, -1) if size % n == 0), LONGEST_SUM)
    most, rest = jnp.split(terms, [size - size % few], axis)
    sums = in_two_steps(in_groups(most, few), axis)
    return sums + fused_sum(rest, axis) if size % few else sums


def _repeated_on_cpu(x: Array, axis: int, size: int) -> Array:
    return _plain_repeated(_written(x), axis, size)


def _stored_on_cpu(x: Array) -> Array:
    rows = x.reshape(*x.shape[:-2], math.prod(x.shape[-2:]))
    return _written(rows).reshape(x.shape)


def _linear(name: str, plain: Callable[..., Array], on_cpu: Callable[..., Array]) -> Primitive:
    """Makes a primitive of JAX, whose axes count from the end, so that `vmap` leaves them alone."""

    def batched(operands: Any, axes: Any, **options: int) -> tuple[Array, int]:
        return primitive.bind(jnp.moveaxis(operands[0], axes[0], 0), **options), 0

    @lru_cache(maxsize=1024)
    def type_of_result(x: Any, **options: int) -> Any:
        return jax.make_jaxpr(partial(plain, **options))(x).out_avals[0]

    primitive = Primitive(f"capsjax_{name}")
    primitive.def_impl(plain)
    primitive.def_abstract_eval(type_of_result)
    mlir.register_lowering(primitive, mlir.lower_fun(plain, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(on_cpu, multiple_results=False), "cpu")
    batching.primitive_batchers[primitive] = batched
    return primitive


_total = _linear("total", _plain_total, _total_on_cpu)
_repeated = _linear("repeated", _plain_repeated, _repeated_on_cpu)
_stored = _linear("stored", lambda x: x, _stored_on_cpu)
ad.deflinear2(_total, lambda g, _, **options: [_repeated.bind(g, **options)])
ad.deflinear2(_repeated, lambda g, _, **options: [_total.bind(g, **options)])
ad.deflinear2(_stored, lambda g, _: [_stored.bind(g)])
