"""Convolution by Toom-Cook's transform, which leaves one matrix product at each of a few points.

Inside this file maps are position-major, (rows, columns, batch, channels), so that a transform
along rows or columns is one matrix product with a long contiguous axis. Those matrices span the
whole map, so the method suits small maps alone.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.ops.kernels.convolution_direct import (
    Below,
    Kernel,
    Pads,
    count_outputs,
    padded,
    shifts,
)
from capsjax.ops.kernels.sharding import product
from capsjax.ops.kernels.toom_cook import MAX_POINTS, MAX_TAPS, count_points, transform
from capsjax.ops.windows import Size, both_axes

Keep = Callable[[str, Callable[[], Array]], Array]  # gives a named array, made now or earlier


class Tiling(NamedTuple):
    """Each field has one number for the rows and one for the columns."""

    tiles: tuple[int, ...]
    points: tuple[int, ...]  # in each tile


def tilings(outputs: Sequence[int], window: Sequence[int], stride: Size) -> list[Tiling]:
    """Lists the ways to cover the outputs with equal tiles, up to the largest accurate ones.

    Large tiles need fewer products, and small ones a smaller transformed kernel.
    """
    along_each = []
    for count, taps, step in zip(outputs, window[:2], both_axes(stride), strict=True):
        largest = MAX_POINTS + 1 - min(-(-taps // step), MAX_TAPS)
        choices = sorted({-(-count // size) for size in range(1, largest + 1)})
        along_each.append([(n, count_points(-(-count // n), taps, step)) for n in choices])
    return [Tiling(*zip(*pair, strict=True)) for pair in itertools.product(*along_each)]


def convolve(
    x: Array,
    kernel: Kernel,
    stride: Size,
    pads: Pads,
    tiles: tuple[int, ...],
    by_rows: bool = False,
    below: Below | None = None,
    keep: Keep | None = None,
) -> Array:
    """Takes and gives (batch, rows, columns, channels).

    `by_rows` takes one row of points at a time. The largest arrays then stay in the cache, and the
    backward pass makes them again.
    """
    x = x.transpose(1, 2, 0, 3)
    x = padded(x, pads, 0) if below is None else _lifted(x, below, pads)
    outputs = count_outputs(x.shape, kernel.shape, stride)
    down, across = map(transform, outputs, kernel.shape, both_axes(stride), tiles)

    def transformed_kernel(rows: Array) -> Array:
        return _across(across.kernel, rows).reshape(-1, *kernel.shape[2:])

    def products(w: Array, rows: Array) -> Array:
        maps = _across(across.image, rows)
        y = product("p...i", "pio", "p...o")(maps.reshape(len(w), -1, *maps.shape[2:]), w)
        return _across(across.out, y.reshape(*maps.shape[:3], -1))

    @partial(jax.checkpoint, prevent_cse=False)
    def one_row(row: tuple[Array, Array]) -> Array:
        return products(transformed_kernel(row[0][None]), row[1][None])[0]

    # The tiles along a row share one product. Each row of tiles gets a copy of the kernel, since
    # to join those too, the far larger maps would have to be copied.
    kernel_rows = partial(_down, down.kernel.repeat(tiles[0], 0), kernel)
    if by_rows:
        y = lax.map(one_row, (kernel_rows(), _down(down.image, x)))
    else:
        name, make = f"for {outputs} in {tiles} tiles", lambda: transformed_kernel(kernel_rows())
        y = products(keep(name, make) if keep else make(), _down(down.image, x))
    return _down(down.out, y).transpose(2, 0, 1, 3)


def _lifted(x: Array, below: Below, pads: Pads) -> Array:
    """Computes `below` as a product of patches, whose large result is position-major at once."""
    kernel, bias, stride = below
    # Rows and columns that are cropped need no patches. The bias meets a constant 1, so that
    # padding stays 0.
    crops = tuple((0, min(b, 0) * n) for (_, b), n in zip(pads, both_axes(stride), strict=True))
    x = jnp.moveaxis(shifts(padded(x, crops, 0), kernel.shape, stride, axis=0), -1, 2)
    rows = [row.reshape(-1, *row.shape[2:]) for row in x]  # XLA joins a mere pair slowly
    x = jnp.concatenate([*rows, jnp.ones_like(rows[0][:1])])
    x = padded(x, tuple((a, max(b, 0)) for a, b in pads))
    lift = jnp.concatenate([kernel.reshape(-1, bias.size), bias[None]])
    return jax.nn.relu(product("t...", "to", "...o")(x, lift))


def _down(matrix: np.ndarray, x: Array) -> Array:
    """Transforms the first axis."""
    return product("pr", "r...", "p...")(jnp.asarray(matrix, x.dtype), x)


def _across(matrix: np.ndarray, x: Array) -> Array:
    """Transforms the second axis."""
    if matrix.size == 1:  # as for a signal, where this matrix is the number 1
        return x
    each = np.broadcast_to(matrix, (len(x), *matrix.shape))
    return product("rpc", "rc...", "rp...")(jnp.asarray(each, x.dtype), x)
