"""A convolution and a transposed one, each by the path that suits the platform.

They take one, two or three spatial axes. All become convolutions of two axes: a signal is one pixel
wide, and a volume's slices are a batch whose channels hold all the slices under the kernel.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.kernels import convolution_direct as direct
from capsjax.ops.kernels.convolution_accelerator import convolve_on_accelerator
from capsjax.ops.kernels.convolution_cpu import convolve_on_cpu
from capsjax.ops.kernels.convolution_direct import Below, Pads
from capsjax.ops.kernels.convolution_transformed import Keep
from capsjax.ops.kernels.fast_or_plain import choose
from capsjax.ops.kernels.sharding import on_each_device
from capsjax.ops.windows import Size, each_axis

Images = Float[Array, "batch ..."]  # only the batch is the same in and out


@on_each_device
def convolve(
    x: Images,
    kernel: Array,
    *,
    stride: Size,
    padding: str | Pads,
    fast: bool | None = None,
    below: Below | None = None,
    keep: Keep | None = None,
) -> Images:
    """Convolves `x`. `below` first passes it through a valid convolution and a ReLU.

    `keep` may store the transformed kernel for later calls.
    """
    if x.ndim != 4:
        return _by_two_axes(x, kernel, each_axis(stride, x.ndim - 2), str(padding), fast)
    sides = x.shape[1:3]
    if below is not None:
        sides = direct.count_outputs(sides, below[0].shape, below[2])
    pads = direct.exact_pads(sides, kernel.shape, stride, padding)

    def plain(x: Array, kernel: Array) -> Array:
        return direct.convolve(direct.through(below, direct.convolve, x), kernel, stride, padding)

    def accelerator(x: Array, kernel: Array) -> Array:
        x = direct.through(below, convolve_on_accelerator, x)
        return convolve_on_accelerator(x, kernel, stride, pads)

    cpu = partial(convolve_on_cpu, stride=stride, pads=pads, below=below, keep=keep)
    with jax.named_scope("convolve"):  # by which benchmarks/h100.py finds its products
        return choose(fast, x, kernel, plain=plain, cpu=cpu, accelerator=accelerator)


def _by_two_axes(
    x: Images, kernel: Array, strides: tuple[int, ...], padding: str, fast: bool | None
) -> Images:
    plane = partial(convolve, padding=padding, fast=fast)
    if x.ndim == 3:
        return plane(x[:, :, None], kernel[:, None], stride=(*strides, 1))[:, :, 0]
    (pads,) = lax.padtype_to_pads(x.shape[1:2], kernel.shape[:1], strides[:1], padding)
    x = jnp.pad(x, [(0, 0), pads, (0, 0), (0, 0), (0, 0)])
    span = x.shape[1] - len(kernel) + 1
    slices = [x[:, tap : tap + span : strides[0]] for tap in range(len(kernel))]
    return _over_slices(partial(plane, stride=strides[1:]), slices, list(kernel))


def _over_slices(plane: Callable[..., Array], slices: list[Array], kernels: list[Array]) -> Array:
    """Adds up what each of a kernel's planes makes of the slices under it."""
    x = jnp.concatenate(slices, -1)
    y = plane(x.reshape(-1, *x.shape[2:]), jnp.concatenate(kernels, 2))
    return y.reshape(*x.shape[:2], *y.shape[1:])


def _transposed_volume(
    x: Images, kernel: Array, strides: tuple[int, ...], fast: bool | None
) -> Images:
    """Each of the `step` new slices that follow an old one has its own planes of the kernel."""
    taps, step, depth = len(kernel), strides[0], x.shape[1]
    before = taps - 1 if step >= taps else math.ceil((taps + step - 2) / 2)  # as in `lax`
    padded = jnp.pad(x, [(0, 0), (taps, taps), (0, 0), (0, 0), (0, 0)])
    plane, phases = partial(convolve_transposed, stride=strides[1:], fast=fast), []
    for phase in range(step):
        own = [tap for tap in range(taps) if (phase + tap - before) % step == 0]
        starts = [taps + (phase + tap - before) // step for tap in own] or [0]
        planes = [kernel[tap] for tap in own] or [jnp.zeros_like(kernel[0])]
        y = _over_slices(plane, [padded[:, at : at + depth] for at in starts], planes)
        phases.append(y.reshape(-1, 1, *y.shape[2:]))
    return jnp.concatenate(phases, 1).reshape(-1, depth * step, *phases[0].shape[2:])


@on_each_device
def convolve_transposed(
    x: Images, kernel: Array, *, stride: Size, fast: bool | None = None
) -> Images:
    """Makes a map `stride` times as large, as `flax.linen.ConvTranspose` does with SAME padding.

    The plain path mostly multiplies zeros.
    """
    strides = each_axis(stride, x.ndim - 2)
    if x.ndim == 3:
        return convolve_transposed(x[:, :, None], kernel[:, None], stride=(*strides, 1), fast=fast)[
            :, :, 0
        ]
    if x.ndim == 5:
        return _transposed_volume(x, kernel, strides, fast)
    if fast is not None and not fast:
        return lax.conv_transpose(x, kernel, strides, "SAME")
    corner = [max(taps - step, 0) // 2 for taps, step in zip(kernel.shape, strides, strict=False)]
    sides = x.shape[1] * strides[0], x.shape[2] * strides[1]

    def method(x: Array, kernel: Array, stride: Size, pads: Pads) -> Array:
        return convolve(x, kernel, stride=stride, padding=pads)

    return direct.spread(x, jnp.flip(kernel, (0, 1)), stride, corner, sides, method)
