"""Sets of different lengths are padded to one length, and a mask marks the real children."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from capsjax.errors import CapsjaxError


def checked_mask(mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Gives booleans with the axes of `shape`. An axis of size 1 stands for all along it."""
    mask = jnp.asarray(mask)
    if jnp.issubdtype(mask.dtype, jnp.inexact):  # in which some libraries mark a real child by 0
        raise CapsjaxError(
            f"The mask is {mask.dtype}. Pass booleans that are True where a child is real, "
            "such as mask > 0."
        )
    sides = (*[1] * (len(shape) - 1), *mask.shape) if mask.ndim == 1 else mask.shape
    if len(sides) != len(shape) or any(x not in (1, y) for x, y in zip(sides, shape, strict=True)):
        raise CapsjaxError(
            f"The mask has shape {mask.shape}. Pass one boolean for each child, here {shape}."
        )
    return mask.astype(bool).reshape(sides)


def masked(x: Array, mask: Array | None) -> Array:
    """Puts 0 in the place of the padding. The mask's axes are the first ones of `x`.

    It selects and does not multiply, so even a NaN reaches neither a result nor a gradient.
    """
    if mask is None:
        return x
    return jnp.where(mask[..., *[None] * (jnp.ndim(x) - mask.ndim)], x, 0)
