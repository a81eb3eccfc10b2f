"""Convolution as matrix products, since XLA's CPU gradient of a large strided one is very slow.

Inside this file maps are position-major, (rows, columns, batch, channels), so that a transform
along rows or columns is one matrix product with a long contiguous axis.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.kernels.fast_or_plain import nominal_batch, varying_together
from capsjax.ops.kernels.toom_cook import MAX_POINTS, MAX_TAPS, transform

Images = Float[Array, "batch _height _width _channels"]  # only the batch is the same in and out
Kernel = Float[Array, "rows columns inputs outputs"]
Below = tuple[Float[Array, "_ _ _ _"], Float[Array, " inputs"], int]  # kernel, bias and stride

# Transforming the kernel for one point costs as much as this many rows of a product.
KERNEL_ROWS = 64


def convolve_plain(
    x: Images, kernel: Kernel, *, stride: int, padding: str, below: Below | None = None
) -> Images:
    """Convolves `x` with XLA. `below` first passes it through a valid convolution and a ReLU."""
    if below is not None:
        x = convolve_plain(x, below[0], stride=below[2], padding="VALID")
        x = jax.nn.relu(x + below[1][None, None, None])
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve_fast(
    x: Images, kernel: Kernel, *, stride: int, padding: str, below: Below | None = None
) -> Images:
    """Equals `convolve_plain`, by a method that suits the shapes. Derivatives are reverse-mode."""
    x, lift = x.transpose(1, 2, 0, 3), None
    if below is not None:
        # `below` is a product, patches @ lift. Its bias meets a constant 1, so padding stays 0.
        x = _patches(x, below[0].shape[:2], below[2])
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=1)
        lift = jnp.concatenate([below[0].reshape(-1, below[1].size), below[1][None]])
    pads = lax.padtype_to_pads(x.shape[:2], kernel.shape[:2], (stride, stride), padding)
    x = jnp.pad(x, (*pads, (0, 0), (0, 0)))
    rows, columns = _outputs(x, kernel.shape, stride)
    method: Callable[..., Array]
    if most_points := _best_transform(x, kernel, stride):
        method = partial(_by_transform, most_points=most_points)
    elif rows * columns * nominal_batch(x.shape[2]) <= kernel.shape[3] <= kernel.shape[2]:
        method = _by_taps
    else:
        method = _by_patches
    return method(x, kernel, stride=stride, lift=lift).transpose(2, 0, 1, 3)


def _outputs(x: Array, window: tuple[int, ...], stride: int) -> tuple[int, int]:
    return (x.shape[0] - window[0]) // stride + 1, (x.shape[1] - window[1]) // stride + 1


def _best_transform(x: Array, kernel: Kernel, stride: int) -> int | None:
    """Finds the cheapest limit on the points along a tile's side, or None if patches cost less.

    Large tiles need fewer products, and small ones a smaller transformed kernel. Either needs
    float32 or better, and enough channels to repay the image's transform.
    """
    if x.dtype.itemsize < 4 or min(kernel.shape[:2]) <= stride or min(kernel.shape[2:]) < 16:
        return None
    outputs, batch = _outputs(x, kernel.shape, stride), nominal_batch(x.shape[2])
    whole = [-(-side // stride) for side in kernel.shape[:2]]
    taps = [min(count, MAX_TAPS) for count in whole]
    pieces = stride**2 * math.prod(-(-count // MAX_TAPS) for count in whole)

    costs: dict[int | None, int] = {None: math.prod((*outputs, *kernel.shape[:2], batch))}
    for most in range(MAX_POINTS, max(taps), -1):
        down, across = (transform(*side, most) for side in zip(outputs, taps, strict=True))
        rows = down.tiles * across.tiles * batch + KERNEL_ROWS
        costs[most] = pieces * down.points * across.points * rows
    return min(costs, key=costs.__getitem__)


def _lifted(x: Array, lift: Array | None) -> Array:
    """Computes the output of the convolution `below` from its patches, if there is one."""
    if lift is None:
        return x
    return jax.nn.relu(_product(x.reshape(-1, x.shape[-1]), lift)).reshape(*x.shape[:-1], -1)


def _phases(x: Array, stride: int, sizes: tuple[int, int]) -> Array:
    """Splits the first two axes by remainder: (stride, stride, *sizes, ...), padded with 0."""
    change = [(0, stride * size - have, 0) for size, have in zip(sizes, x.shape[:2], strict=True)]
    x = lax.pad(x, jnp.zeros((), x.dtype), [*change, (0, 0, 0), (0, 0, 0)])
    return x.reshape(sizes[0], stride, sizes[1], stride, *x.shape[2:]).transpose(1, 3, 0, 2, 4, 5)


def _shifts(x: Array, window: tuple[int, ...], stride: int) -> Array:
    """Stacks what each tap of the kernel sees: (*window[:2], rows, columns, batch, channels)."""
    rows, columns = _outputs(x, window, stride)
    sizes = rows + (window[0] - 1) // stride, columns + (window[1] - 1) // stride
    x = _phases(x, stride, sizes)
    x = jnp.stack([x[i % stride, :, i // stride :][:, :rows] for i in range(window[0])])
    taps = [x[:, j % stride, :, j // stride :][:, :, :columns] for j in range(window[1])]
    return jnp.stack(taps, 1)


def _patches(x: Array, window: tuple[int, ...], stride: int) -> Array:
    """Flattens each window in a kernel's order, which gives (rows, columns, batch, numbers)."""
    x = _shifts(x, window, stride).transpose(2, 3, 4, 0, 1, 5)
    return x.reshape(*x.shape[:3], -1)


def _by_patches(x: Array, kernel: Kernel, *, stride: int, lift: Array | None) -> Array:
    x = _patches(_lifted(x, lift), kernel.shape, stride)
    y = _product(x.reshape(-1, x.shape[-1]), kernel.reshape(-1, kernel.shape[-1]))
    return y.reshape(*x.shape[:-1], -1)


def _by_taps(x: Array, kernel: Kernel, *, stride: int, lift: Array | None) -> Array:
    """Takes one product for each tap. With few outputs, this lets the cores share the work."""
    x = _shifts(_lifted(x, lift), kernel.shape, stride)
    kernel = kernel.reshape(-1, *kernel.shape[2:])
    y = _product(x.reshape(len(kernel), -1, x.shape[-1]), kernel)
    return y.sum(0).reshape(*x.shape[2:5], -1)


def _by_transform(
    x: Array, kernel: Kernel, *, stride: int, lift: Array | None, most_points: int
) -> Array:
    """A strided convolution is a sum of unstrided ones, one for each phase. Toom-Cook's
    transform turns each into one matrix product over channels at every point."""
    outputs = _outputs(x, kernel.shape, stride)
    for axis in (0, 1):
        if kernel.shape[axis] > (cut := MAX_TAPS * stride):
            near, far = jnp.split(kernel, [cut], axis)
            x_near = lax.slice_in_dim(x, 0, x.shape[axis] - far.shape[axis], axis=axis)
            x_far = lax.slice_in_dim(x, cut, None, axis=axis)
            piece = partial(_by_transform, stride=stride, lift=lift, most_points=most_points)
            return piece(x_near, near) + piece(x_far, far)

    taps = -(-kernel.shape[0] // stride), -(-kernel.shape[1] // stride)
    down, across = (transform(*side, most_points) for side in zip(outputs, taps, strict=True))
    points, batch = down.points * across.points, x.shape[2]

    @jax.checkpoint  # recomputing a phase is cheaper than the memory to keep it
    def one_phase(x: Array, w: Array) -> Array:
        x = _on_both_axes(down.image, across.image, _lifted(x, lift))
        x = x.reshape(down.points, down.tiles, across.points, -1).swapaxes(1, 2)
        w = _apply(np.kron(down.kernel, across.kernel), w.reshape(taps[0] * taps[1], -1))
        return _product(
            x.reshape(points, -1, kernel.shape[2]), w.reshape(points, *kernel.shape[2:])
        )

    xs = _phases(x, stride, (down.image.shape[1], across.image.shape[1]))
    ws = _phases(kernel, stride, taps)
    if stride == 1:
        y = one_phase(xs[0, 0], ws[0, 0])
    else:
        xs, ws = varying_together(*(a.reshape(stride**2, *a.shape[2:]) for a in (xs, ws)))
        y = jnp.zeros_like(xs, shape=(points, down.tiles * across.tiles * batch, kernel.shape[3]))
        y = lax.scan(lambda y, phase: (y + one_phase(*phase), None), y, (xs, ws))[0]
    y = y.reshape(down.points, across.points, down.tiles, -1).swapaxes(1, 2)
    return _on_both_axes(down.out, across.out, y).reshape(*outputs, batch, -1)


def _on_both_axes(down: np.ndarray, across: np.ndarray, x: Array) -> Array:
    x = _apply(down, x.reshape(down.shape[1], -1)).reshape(len(down), across.shape[1], -1)
    return _apply(np.broadcast_to(across, (len(down), *across.shape)), x)


def _apply(matrix: np.ndarray, x: Array) -> Array:
    return _product(jnp.asarray(matrix, x.dtype), x)


def _product(a: Array, b: Array) -> Array:
    return _matmul(*varying_together(a, b))


@jax.custom_vjp
def _matmul(a: Array, b: Array) -> Array:
    """Computes `a @ b` at full precision, with a gradient that uses XLA's fastest kernel."""
    return jnp.matmul(a, b, precision="highest")


def _matmul_backward(saved: Any, g: Array) -> tuple[Array, Array]:
    a, b = saved
    # Without the barrier XLA folds the transpose into the product and takes a slower kernel.
    return _matmul(g, b.mT), _matmul(lax.optimization_barrier(a.mT), g)


_matmul.defvjp(lambda a, b: (_matmul(a, b), (a, b)), _matmul_backward)
