"""Gives a function a hand-written gradient, and keeps every other derivative working.

`jax.custom_vjp` would forbid `jax.jvp`. JAX gets a gradient by transposing the linear map from
the inputs' tangents to the output's. Here that map is one primitive. Evaluated, as in `jax.jvp`,
it is the plain function's derivative. Transposed, as in `jax.grad`, it is the hand-written code.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def with_own_gradient(
    plain: Callable[..., Any],
    forward: Callable[..., tuple[Any, Any]] | None,
    backward: Callable[[Any, Any], Sequence[Array]],
    *arrays: Array,
) -> Any:
    """Equals `plain(*arrays)`. `forward` and `backward` are as for `jax.custom_vjp`.

    With no `forward`, `plain` gives the result, and `backward` gets the arrays.
    """
    forward = forward or (lambda *arrays: (plain(*arrays), arrays))

    @jax.custom_jvp
    def call(*arrays: Array) -> Any:
        return forward(*arrays)[0]

    @call.defjvp
    def _(arrays: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
        out, saved = forward(*arrays)
        outs, out_tree = jax.tree.flatten(out)
        known, tree = jax.tree.flatten((outs, arrays, saved))
        unpack = partial(jax.tree.unflatten, tree)

        def push(known: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
            return jax.tree.leaves(jax.jvp(plain, unpack(known)[1], tuple(tangents))[1])

        def pull(known: Sequence[Array], g: Sequence[Array]) -> Sequence[Array]:
            return backward(unpack(known)[2], jax.tree.unflatten(out_tree, g))

        linear = _Linear(len(outs), len(known), push, pull)
        return out, jax.tree.unflatten(out_tree, _tangent.bind(*known, *tangents, linear=linear))

    return call(*varying_together(*arrays))


def varying_together(*arrays: Array) -> list[Array]:
    """Marks each array as varying over every `shard_map` axis that any of them does.

    `backward` must return cotangents typed as its inputs, and a weight's cotangent varies with
    the data. Adding zero, which XLA removes, lets JAX insert the sum over devices.
    """
    zero = sum(jnp.zeros_like(array, shape=(), dtype=jnp.int32) for array in arrays)
    return [array + jnp.asarray(zero).astype(array.dtype) for array in arrays]


class _Linear(NamedTuple):
    """The primitive takes some `known` arrays, which start with the `outs`, then the tangents."""

    outs: int
    known: int
    push: Callable[..., Any]
    pull: Callable[..., Any]


def _evaluate(*operands: Any, linear: _Linear) -> Any:
    return linear.push(operands[: linear.known], operands[linear.known :])


def _transpose(g: Any, *operands: Any, linear: _Linear) -> list[Any]:
    cotangents = linear.pull(operands[: linear.known], [ad.instantiate_zeros(x) for x in g])
    pairs = zip(operands, (*[None] * linear.known, *cotangents), strict=True)
    return [cotangent if ad.is_undefined_primal(x) else None for x, cotangent in pairs]


def _differentiate(operands: Any, tangents: Any, *, linear: _Linear) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(partial(_evaluate, linear=linear), tuple(operands), tangents)


def _batch(operands: Any, axes: Any, *, linear: _Linear) -> Any:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    operands, axes = list(operands), list(axes)
    for index in (*range(linear.outs), *range(linear.known, len(operands))):
        operands[index], axes[index] = batching.bdim_at_front(operands[index], axes[index], size), 0
    push, pull = (jax.vmap(f, (tuple(axes[: linear.known]), 0)) for f in (linear.push, linear.pull))
    linear = linear._replace(push=push, pull=pull)
    return _tangent.bind(*operands, linear=linear), axes[: linear.outs]


_tangent = Primitive("capsjax_tangent")
_tangent.multiple_results = True
_tangent.def_impl(_evaluate)
_tangent.def_abstract_eval(lambda *operands, linear: operands[: linear.outs])
mlir.register_lowering(_tangent, mlir.lower_fun(_evaluate))
ad.primitive_transposes[_tangent] = _transpose
ad.primitive_jvps[_tangent] = _differentiate
batching.primitive_batchers[_tangent] = _batch
