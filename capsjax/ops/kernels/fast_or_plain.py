"""What the fast paths share: the choice between a path and its plain twin, and a few helpers."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def choose(
    fast: bool | None, quick: Callable[..., Any], plain: Callable[..., Any], *args: Any
) -> Any:
    """Calls `quick` if `fast`, `plain` if not, and for None `quick` on a CPU only.

    None is settled when the program is lowered, so an export gets its target's path.
    """
    if fast is None:
        return lax.platform_dependent(*args, cpu=quick, default=plain)
    return (quick if fast else plain)(*args)


def fused_sum(terms: Array, axis: int) -> Array:
    """Sums along a short axis, spelt so that XLA compiles one loop for the sum and its terms.

    It hands `jnp.sum` to a library, which may first write the terms out. This has no derivative.
    """
    return lax.reduce(terms, np.zeros((), terms.dtype), lambda a, b: a - (-b), (axis,))


def nominal_batch(size: Any) -> int:
    """Returns the batch size to plan for. An export's symbolic size counts as a large batch."""
    return size if isinstance(size, int) else 128  # the batch of the paper's network


def varying_together(*arrays: Array) -> list[Array]:
    """Marks each array as varying over every `shard_map` axis that any of them does.

    A `custom_vjp` must return cotangents typed as its inputs, and a weight's cotangent varies
    with the data. Adding zero, which XLA removes, lets JAX insert the sum over devices.
    """
    zero = sum(jnp.zeros_like(array, shape=(), dtype=jnp.int32) for array in arrays)
    return [array + jnp.asarray(zero).astype(array.dtype) for array in arrays]
