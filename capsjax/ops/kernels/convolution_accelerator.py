"""Restates a convolution so that XLA hands its gradients to a GPU's library as they are.

XLA gives up on those kernels in two cases, and instead runs a forward convolution that multiplies
mostly zeros. One is a last row or column that no window reads. The other is a kernel with more
taps than the layer has output positions. The paper's PrimaryCaps is both.

That library is also slow on inputs of very few channels, such as the images of a first layer.
"""

import math

import jax.numpy as jnp
from jax import Array

from capsjax.ops.kernels import convolution_direct as direct
from capsjax.ops.kernels.convolution_direct import Kernel, Pads
from capsjax.ops.windows import Size, both_axes

MOST_WASTE = 1.3  # of a folded kernel's size over its own: 9x9 becomes 10x10, but 3x3 not 4x4
MOST_COPIES = 9  # of the input, in its patches, which admits any 3x3 kernel
FEW_CHANNELS = 4  # A GPU's matrix units take at least so many at a time.
TILE = 16  # They also want the length of a product's sums to be a multiple of this.


def convolve_on_accelerator(x: Array, kernel: Kernel, stride: Size, pads: Pads) -> Array:
    strides, window = both_axes(stride), kernel.shape[:2]
    sides = [side + sum(pad) for side, pad in zip(x.shape[1:3], pads, strict=True)]
    positions, taps = math.prod(direct.count_outputs(sides, window, stride)), math.prod(window)
    channels, features = kernel.shape[2:]
    if channels < FEW_CHANNELS and taps * channels <= features:  # patches no larger than the output
        return _by_patches(direct.padded(x, pads), kernel, stride)
    if taps > positions:
        spare = [-size % step for size, step in zip(window, strides, strict=True)]
        grown = (window[0] + spare[0]) * (window[1] + spare[1])
        if grown <= min(MOST_WASTE * taps, positions * math.prod(strides)):
            x = direct.padded(x, tuple((a, b + n) for (a, b), n in zip(pads, spare, strict=True)))
            kernel = jnp.pad(kernel, ((0, spare[0]), (0, spare[1]), (0, 0), (0, 0)))
            return direct.convolve(_folded(x, stride, 1), _folded(kernel, stride, 0), 1, "VALID")
        if positions * taps <= MOST_COPIES * math.prod(sides):
            return _by_patches(direct.padded(x, pads), kernel, stride)
    x = direct.padded(x, tuple((min(a, 0), min(b, 0)) for a, b in pads))
    return direct.convolve(x, kernel, stride, [(max(a, 0), max(b, 0)) for a, b in pads])


def _folded(x: Array, stride: Size, axis: int) -> Array:
    """Moves each block of one stride's rows and columns into the channels. Rows are along `axis`.

    Done to both the input and the kernel, this leaves an unstrided convolution with fewer taps.
    """
    (down, across), (rows, columns, channels) = both_axes(stride), x.shape[axis : axis + 3]
    ahead, behind = x.shape[:axis], x.shape[axis + 3 :]
    x = x.reshape(*ahead, rows // down, down, columns // across, across * channels, *behind)
    x = x.swapaxes(axis + 1, axis + 2)
    return x.reshape(*ahead, rows // down, columns // across, down * across * channels, *behind)


def _by_patches(x: Array, kernel: Array, stride: Size) -> Array:
    for axis in (2, 1):
        taps = direct.slices(x, kernel.shape[axis - 1], both_axes(stride)[axis - 1], axis)
        x = jnp.concatenate(taps, -1)
    spare = (0, -x.shape[3] % TILE)
    kernel = jnp.pad(kernel.reshape(-1, kernel.shape[3]), (spare, (0, 0)))
    return jnp.pad(x, ((0, 0), (0, 0), (0, 0), spare)) @ kernel
