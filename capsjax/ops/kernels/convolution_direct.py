"""Convolutions that make every multiplication, for layers that would not repay a transform.

XLA's forward pass is quick on a CPU. Its gradients are not, and a strided one can take a hundred
times as long, so they are written out here. Maps are (batch, rows, columns, channels).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.capsules import widen
from capsjax.ops.kernels.own_gradient import with_own_gradient
from capsjax.ops.kernels.sharding import Bilinear
from capsjax.ops.windows import Size, both_axes

Kernel = Float[Array, "rows columns inputs outputs"]
Below = tuple[Float[Array, "_ _ _ _"], Float[Array, " inputs"], Size]  # kernel, bias and stride
Pads = tuple[tuple[int, int], ...]  # before and after, for rows and for columns. Below 0 crops.
Method = Callable[[Array, Array, Size, Pads], Array]  # takes the input, kernel, stride and margins

# The kernel's gradient takes a block of images at a time: enough to make a long product, and yet
# few enough to stay in cache. Within these bounds, as many images as channels was quickest.
LEAST_IMAGES, MOST_IMAGES, BLOCK_POSITIONS = 8, 32, 2048
WIDE = 32 * 64  # inputs times outputs, from which each phase repays a convolution of its own


def count_outputs(sides: Sequence[int], window: Sequence[int], stride: Size) -> tuple[int, int]:
    down, across = both_axes(stride)
    return (sides[0] - window[0]) // down + 1, (sides[1] - window[1]) // across + 1


def exact_pads(sides: Sequence[int], window: Sequence[int], stride: Size, pads: Any) -> Pads:
    """Gives margins with the same outputs as `pads`, which leave no row or column unread."""
    if isinstance(pads, str):
        pads = lax.padtype_to_pads(sides, window[:2], both_axes(stride), pads)
    axes = zip(sides, window[:2], both_axes(stride), pads, strict=True)
    return tuple((a, b - (side + a + b - taps) % step) for side, taps, step, (a, b) in axes)


def padded(x: Array, pads: Pads, axis: int = 1) -> Array:
    """Adds margins of 0, or crops. Rows are along `axis`."""
    margins = [(0, 0)] * axis + list(pads) + [(0, 0)] * (x.ndim - axis - len(pads))
    return lax.pad(x, np.zeros((), x.dtype), [(*pad, 0) for pad in margins])


def convolve(x: Array, kernel: Array, stride: Size, pads: Any, dilation: Size = 1) -> Array:
    steps, gaps = both_axes(stride), both_axes(dilation)
    if x.shape[2] == kernel.shape[1] == 1 < x.shape[1]:  # a CPU works along rows: lay a signal down
        turned = steps[::-1], pads if isinstance(pads, str) else pads[::-1], gaps[::-1]
        return convolve(x.swapaxes(1, 2), kernel.swapaxes(0, 1), *turned).swapaxes(1, 2)
    return lax.conv_general_dilated(x, kernel, steps, pads, None, gaps, ("NHWC", "HWIO", "NHWC"))


def through(below: Below | None, method: Method, x: Array) -> Array:
    """Passes `x` through any layer below, which is a valid convolution and a ReLU."""
    if below is None:
        return x
    kernel, bias, stride = below
    x = method(x, kernel, stride, exact_pads(x.shape[1:3], kernel.shape, stride, "VALID"))
    return jax.nn.relu(x + bias[None, None, None])


def slices(x: Array, taps: int, stride: int, axis: int) -> list[Array]:
    """Gives what each tap sees along one axis."""
    span = (x.shape[axis] - taps) // stride * stride + 1
    return [lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(taps)]


def shifts(x: Array, window: Sequence[int], stride: Size, axis: int = 1) -> Array:
    """Stacks what each tap of a kernel sees, along two new first axes. Rows are along `axis`."""
    x = jnp.stack(slices(x, window[1], both_axes(stride)[1], axis + 1))
    return jnp.stack(slices(x, window[0], both_axes(stride)[0], axis + 1))


def by_taps(x: Array, kernel: Kernel, stride: Size, pads: Pads) -> Array:
    """Takes one product for each tap. With few outputs, this lets the cores share the work."""
    x = shifts(padded(x, pads), kernel.shape, stride)
    kernel = kernel.reshape(-1, *kernel.shape[2:])
    # XLA would join the sum to the products, which then take half as long again.
    y = lax.optimization_barrier(x.reshape(len(kernel), -1, x.shape[-1]) @ kernel)
    return y.sum(0).reshape(*x.shape[2:5], -1)


def by_patches(x: Array, kernel: Kernel, stride: Size, pads: Pads) -> Array:
    """Takes one product with all the patches. Its gradients never reorder the larger result.

    The patches are made from one plane for each channel, so that whole rows are copied.
    """
    planes = lax.optimization_barrier(padded(x, pads).transpose(3, 0, 1, 2))
    patches, weights = shifts(planes, kernel.shape, stride, 2), kernel.reshape(-1, kernel.shape[3])
    y = jnp.einsum("tn,tc->nc", patches.reshape(len(weights), -1), weights)
    return y.reshape(*patches.shape[3:], -1)


def by_passes(x: Array, kernel: Kernel, stride: Size, pads: Pads) -> Array:
    """Makes each gradient a convolution of its own, in the one layout that a CPU runs quickly.

    Autodiff names other layouts, which XLA mends only outside loops.
    """
    plain = partial(convolve, stride=stride, pads=pads)

    def backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
        x, kernel = saved
        if x.shape[3] <= 3 and max(both_axes(stride)) > 1:  # XLA is quick at an image's channels
            (for_x,) = jax.vjp(lambda x: plain(x, kernel), x)[1](g)
        else:
            for_x = spread(g, kernel.mT, stride, (pads[0][0], pads[1][0]), x.shape[1:3], convolve)
        return for_x, _kernel_gradient(x, g, stride, pads).astype(kernel.dtype)

    return with_own_gradient(plain, None, backward, x, kernel)


def _kernel_gradient(x: Array, g: Array, stride: Size, pads: Pads) -> Array:
    """Convolves the input by its output's gradient, with the batch in the place of the channels."""

    def of_block(x: Array, g: Array) -> Array:
        x, g = x.transpose(3, 1, 2, 0), g.transpose(1, 2, 0, 3)
        if x.shape[1] < g.shape[0] or x.shape[2] < g.shape[1]:
            # XLA would swap the two, and then run a naive loop that takes fifty times as long.
            return widen(convolve(lax.optimization_barrier(padded(x, pads)), g, 1, "VALID", stride))
        return widen(convolve(x, g, 1, pads, stride))

    def in_blocks(*arrays: Array) -> Array:
        size = next((n for n in range(most, 2 * most) if batch % n == 0), most)
        x, g = (padded(y, ((0, -batch % size),), 0).reshape(-1, size, *y.shape[1:]) for y in arrays)
        one = jax.eval_shape(of_block, x[0], g[0])
        start = jnp.zeros_like(g, one.dtype, one.shape)
        return lax.scan(lambda total, block: (total + of_block(*block), None), start, (x, g))[0]

    batch, filling = x.shape[0], BLOCK_POSITIONS // (g.shape[1] * g.shape[2])
    most = max(LEAST_IMAGES, min(MOST_IMAGES, x.shape[3]), filling)
    if not isinstance(batch, int) or batch <= 2 * most:  # an export's batch is a symbol
        return of_block(x, g).transpose(1, 2, 0, 3)
    return Bilinear(in_blocks, of_block)(x, g).transpose(1, 2, 0, 3)


def spread(
    x: Array,
    kernel: Array,
    stride: Size,
    corner: Sequence[int],
    sides: Sequence[int],
    method: Method,
) -> Array:
    """Adds up a copy of the kernel for each position of `x`, with the copies a stride apart.

    This is a transposed convolution, of which it gives the `sides` that start at `corner`. Each
    phase of the result meets only some taps. So one unstrided convolution, by `method`, makes all
    the phases side by side, as channels, and they are then interleaved.
    """
    down, across = strides = both_axes(stride)
    rows, columns = taps = -(-kernel.shape[0] // down), -(-kernel.shape[1] // across)  # of a phase
    spare = (0, rows * down - kernel.shape[0]), (0, columns * across - kernel.shape[1])
    phases = jnp.pad(kernel, (*spare, (0, 0), (0, 0)))
    phases = jnp.flip(phases.reshape(rows, down, columns, across, x.shape[3], -1), (0, 2))
    phases = phases.transpose(0, 2, 4, 1, 3, 5).reshape(rows, columns, x.shape[3], -1)
    pads = tuple(
        (count - 1 - start // step, -(-(start + side) // step) - have)
        for count, start, side, step, have in zip(
            taps, corner, sides, strides, x.shape[1:3], strict=True
        )
    )

    def one_phase(kernel: Array, *phase: int) -> Array:
        """Leaves out a first row or column of taps that is only padding."""
        i, j = (int(taps[n] > 1 and phase[n] + spare[n][1] >= strides[n]) for n in (0, 1))
        (top, bottom), (left, right) = pads
        return method(x, kernel[i:, j:], 1, ((top - i, bottom), (left - j, right)))

    if kernel[0, 0].size >= WIDE and spare != ((0, 0), (0, 0)):
        parts = zip(jnp.split(phases, down * across, 3), np.ndindex(strides), strict=True)
        y = jnp.concatenate([one_phase(part, *phase) for part, phase in parts], 3)
    else:
        y = method(x, phases, 1, pads)
    y = y.reshape(*y.shape[:3], down, -1).swapaxes(2, 3)
    y = y.reshape(y.shape[0], y.shape[1] * down, y.shape[3] * across, -1)
    top, left = corner[0] % down, corner[1] % across
    return y[:, top : top + sides[0], left : left + sides[1]]
