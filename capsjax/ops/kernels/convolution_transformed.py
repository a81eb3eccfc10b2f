"""Convolution by Toom-Cook's transform, which leaves one matrix product at each of a few points.

Inside this file maps are position-major, (rows, columns, batch, channels), so that a transform
along rows or columns is one matrix product with a long contiguous axis. Those matrices span the
whole map, so the method suits small maps alone.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
    rounds: int = 1,
    below: Below | None = None,
    keep: Keep | None = None,
) -> Array:
    """Takes and gives (batch, rows, columns, channels).

    The result is a sum over the points. To save memory, it may take them in several `rounds`, whose
    transformed arrays the backward pass then makes again.
    """
    batch, x = x.shape[0], x.transpose(1, 2, 0, 3)
    x = padded(x, pads, 0) if below is None else _lifted(x, below, pads)
    outputs = count_outputs(x.shape, kernel.shape, stride)
    down, across = map(transform, outputs, kernel.shape, both_axes(stride), tiles)

    def part(for_kernel: Any, for_image: Any, for_result: Any) -> Array:
        """Each argument has a row for each of some points along the map's rows."""

        def transformed_kernel() -> Array:
            return _on_both_axes(for_kernel, across.kernel, kernel).reshape(-1, *kernel.shape[2:])

        name = f"for {outputs} in {tiles} tiles"
        w = keep(name, transformed_kernel) if keep else transformed_kernel()
        maps = _on_both_axes(for_image, across.image, x).reshape(len(w), -1, w.shape[1])
        return _on_both_axes(for_result.T, across.out, _product(maps, w))

    # The tiles along a row share one product. Each row of tiles gets a copy of the kernel, since
    # to join those too, the far larger maps would have to be copied.
    matrices = down.kernel.repeat(tiles[0], 0), down.image, down.out.T
    if rounds == 1:
        y = part(*matrices)
    else:
        spare = (0, -len(down.image) % rounds), (0, 0)
        parts = [np.pad(m, spare).reshape(rounds, -1, m.shape[1]) for m in matrices]
        one = jax.eval_shape(part, *(m[0] for m in parts))
        add = jax.checkpoint(lambda y, some: (y + part(*some), None), prevent_cse=False)
        y = lax.scan(add, jnp.zeros_like(x, one.dtype, one.shape), parts)[0]
    return y.reshape(*outputs, batch, -1).transpose(2, 0, 1, 3)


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
    y = jnp.einsum("tn,tc->nc", x.reshape(len(lift), -1), lift, precision="highest")
    return jax.nn.relu(y).reshape(*x.shape[1:], bias.size)


def _on_both_axes(down: Any, across: np.ndarray, x: Array) -> Array:
    x = _product(jnp.asarray(down, x.dtype), x.reshape(down.shape[1], -1))
    if across.size == 1:  # as for a signal, where this matrix is the number 1
        return x
    across = np.broadcast_to(across, (len(down), *across.shape))
    return _product(jnp.asarray(across, x.dtype), x.reshape(len(down), across.shape[2], -1))


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
