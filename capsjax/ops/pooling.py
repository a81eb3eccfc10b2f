"""Max-pooling, for the networks that have ordinary convolutions."""

import jax.numpy as jnp
from jax import Array, lax

from capsjax.ops.kernels.own_gradient import with_own_gradient
from capsjax.ops.kernels.sharding import on_each_device


@on_each_device
def max_pool(x: Array) -> Array:
    """Halves each side that is longer than 1, and drops an odd last row or column.

    `nn.max_pool` does the same, but its gradient is slow on a CPU. Here the first of the largest
    numbers in each block gets the gradient, in one pass over the map.
    """
    if x.ndim == 5:  # within each slice, and then across the slices
        planes = max_pool(x.reshape(-1, *x.shape[2:]))
        pooled = max_pool(planes.reshape(*x.shape[:2], 1, -1))
        return pooled.reshape(*pooled.shape[:2], *planes.shape[1:])
    down, across = (min(side, 2) for side in x.shape[1:3])
    rows, columns = x.shape[1] // down, x.shape[2] // across
    blocks = x[:, : rows * down, : columns * across].reshape(-1, down, columns, across, x.shape[3])
    pooled = with_own_gradient(lambda x: _largest(x)[0], _forward, _backward, blocks)
    return pooled.reshape(-1, rows, columns, x.shape[3])


def _largest(blocks: Array) -> tuple[Array, Array]:
    """Gives each block's maximum, and its place in the block."""
    _, down, _, across, _ = blocks.shape
    top, place = blocks[:, 0, :, 0], jnp.zeros_like(blocks[:, 0, :, 0], jnp.int8)
    for index in range(1, down * across):
        other = blocks[:, index // across, :, index % across]
        top, place = jnp.where(other > top, other, top), jnp.where(other > top, index, place)
    return top, place


def _forward(blocks: Array) -> tuple[Array, tuple[Array, Array]]:
    top, place = _largest(blocks)
    _, down, _, across, _ = blocks.shape
    places = jnp.arange(down * across, dtype=jnp.int8).reshape(1, down, 1, across, 1)
    return top, (lax.optimization_barrier(place), places)


def _backward(saved: tuple[Array, Array], g: Array) -> tuple[Array]:
    place, places = saved
    return (jnp.where(place[:, None, :, None] == places, g[:, None, :, None], 0),)
