"""Keeps the fast paths working when the batch is sharded, which is to say divided among devices.

Under explicit axes, an array's type says how it is divided, and `on_each_device` runs a fast path
on each share. Under automatic axes the compiler divides the work, and nothing shows that while a
function is traced. It gathers the batch if a reshape splits that, or joins it to an axis before it,
and it cannot finish a `total` over the batch. So a fast path does those only inside a `Bilinear`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from capsjax.ops.kernels.own_gradient import varying_together


def on_each_device(function: Callable[..., Array]) -> Callable[..., Array]:
    """Has each device call `function` on its own examples, which its first argument holds.

    Each device gets the whole of any other arrays, such as weights.
    """

    @wraps(function)
    def call(x: Array, *args: Any, **options: Any) -> Array:
        leaves, tree = jax.tree.flatten((x, args, options))
        arrays = {n: y for n, y in enumerate(leaves) if isinstance(y, Array)}
        meshes = [jax.typeof(y).sharding.mesh for y in arrays.values() if any(_spec(y))]
        if not meshes:
            return function(x, *args, **options)

        def on_one(own: dict[int, Array]) -> Array:
            x, args, options = jax.tree.unflatten(tree, (dict(enumerate(leaves)) | own).values())
            return function(x, *args, **options)

        batch = PartitionSpec(_spec(x)[0])
        specs = {n: PartitionSpec() if n else batch for n in arrays}
        arrays = jax.reshard(arrays, {n: NamedSharding(meshes[0], specs[n]) for n in arrays})
        return jax.shard_map(on_one, mesh=meshes[0], in_specs=(specs,), out_specs=batch)(arrays)

    return call


def _spec(x: Array) -> PartitionSpec:
    return jax.typeof(x).sharding.spec


class Bilinear(NamedTuple):
    """A function that is linear in each of two arrays, as a product is, in two equal forms.

    The second is for a program that the compiler divides. The function may be an einsum of `axes`.
    """

    undivided: Callable[[Array, Array], Array]
    divided: Callable[[Array, Array], Array]
    axes: tuple[str, ...] = ()

    def __call__(self, a: Array, b: Array) -> Array:
        return _bilinear.bind(*varying_together(a, b), forms=self)


@cache  # so that JAX meets the same functions again, and traces each shape once
def product(*axes: str) -> Bilinear:
    """Gives the einsum with these axes of its two operands and its result, at full precision.

    `...` stands for axes that include the batch. A CPU is 1.5 times as fast if they are joined.
    """
    apart = jax.jit(partial(jnp.einsum, "{},{}->{}".format(*axes), precision="highest"))

    def join(x: Array, names: str) -> Array:
        ahead, several, behind = names.partition("...")
        return lax.collapse(x, len(ahead), x.ndim - len(behind)) if several else x

    def joined(a: Array, b: Array) -> Array:
        return apart(*map(join, (a, b), axes)).reshape(apart.eval_shape(a, b).shape)

    return Bilinear(joined, apart, axes)


def _lower(context: Any, *operands: Any, forms: Bilinear) -> Any:
    devices = getattr(context.module_context.axis_context, "num_devices", 1)  # none in `shard_map`
    is_divided = devices > 1 or jax.sharding.get_abstract_mesh().auto_axes
    form = forms.divided if is_divided else forms.undivided
    return mlir.lower_fun(form, multiple_results=False)(context, *operands)


def _transpose(side: int, g: Array, *operands: Any, forms: Bilinear) -> Array:
    """Gives the gradient of one operand. That of an einsum swaps the operand with the result."""

    def placed(x: Any, pair: Sequence[Any]) -> tuple[Any, Any]:
        return (pair[0], x) if side else (x, pair[1])

    def pull(form: Callable[..., Array], *pair: Array) -> Array:
        return jax.linear_transpose(lambda x: form(*placed(x, pair)), aval)(pair[side])[0]

    aval, axes = operands[side].aval, forms.axes
    if axes:
        transposed = product(*placed(axes[2], axes), axes[side])
    else:
        transposed = Bilinear(partial(pull, forms.undivided), partial(pull, forms.divided))
    return _bilinear.bind(*placed(g, operands), forms=transposed)


def _batch(operands: Any, axes: Any, forms: Bilinear) -> tuple[Array, int]:
    undivided, divided = (jax.vmap(form, tuple(axes)) for form in forms[:2])
    return Bilinear(undivided, divided)(*operands), 0


_bilinear = Primitive("capsjax_bilinear")
_bilinear.def_impl(lambda a, b, forms: forms.divided(a, b))
_bilinear.def_abstract_eval(lambda a, b, forms: jax.make_jaxpr(forms.divided)(a, b).out_avals[0])
mlir.register_lowering(_bilinear, _lower)
ad.defbilinear(_bilinear, partial(_transpose, 0), partial(_transpose, 1))
batching.primitive_batchers[_bilinear] = _batch
