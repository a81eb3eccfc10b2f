"""A convolution with a fast path for each platform."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array, lax

from capsjax.errors import CapsjaxError, by
from capsjax.layers.notes import note
from capsjax.ops.kernels.convolution import convolve
from capsjax.ops.kernels.fast_or_plain import known_platform
from capsjax.ops.windows import Size, both_axes, each_axis

# In this Flax collection, a trained network keeps what it computes from its weights alone.
PREPARED = "prepared"


class Deferred(NamedTuple):
    """relu(convolution(images) + bias), left for the next layer to compute.

    Conv1's output is the network's largest array. This way it is made in the order that
    PrimaryCaps reads, and need not be copied.
    """

    images: Array
    kernel: Array
    bias: Array
    stride: Size


class Convolution(nn.Module):
    """This is `nn.Conv` along one, two or three axes. `scale` applies before the bias."""

    features: int
    kernel_size: Size
    stride: Size = 1
    padding: str = "VALID"
    scale: float = 1.0
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros

    def __call__(self, x: Array | Deferred) -> Array:
        below = None
        if isinstance(x, Deferred):
            below, x = (x.kernel, x.bias, x.stride), x.images
        if x.ndim not in (3, 4, 5):
            raise CapsjaxError(
                f"The input has shape {x.shape}. Pass (batch, height, width, channels), or one "
                "axis fewer for signals, or one more for volumes."
            )
        check_window(x.shape[1:-1], self.kernel_size, self.padding)
        kernel, bias = self.weights(x.shape[-1] if below is None else below[1].size, x.ndim - 2)
        y = convolve(
            x.astype(self.dtype),
            kernel,
            stride=self.stride,
            padding=self.padding.upper(),
            fast=self.fast,
            below=below,
            keep=self._keep if self._is_prepared else None,
        )
        note(self, math.prod(y.shape[1:-1]) * kernel.size)
        return y * self.scale + bias[(None,) * (y.ndim - 1)]

    @property
    def _is_prepared(self) -> bool:
        """Whether the caller passed the collection, or asked for it by name."""
        asked = self.is_mutable_collection(PREPARED) and not self.is_mutable_collection("params")
        return known_platform.value == "cpu" and (asked or PREPARED in self.variables)

    @nn.nowrap
    def _keep(self, name: str, compute: Callable[[], Array]) -> Array:
        if self.is_mutable_collection(PREPARED):
            self.put_variable(PREPARED, name, compute())
        return self.get_variable(PREPARED, name)

    def deferred_relu(self, x: Array) -> Array | Deferred:
        """Stands for `relu(self(x))` as the input of another convolution."""
        if x.ndim != 4:
            return nn.relu(self(x))
        kernel, bias = self.weights(x.shape[-1])
        pads = lax.padtype_to_pads(
            x.shape[1:3], kernel.shape[:2], both_axes(self.stride), self.padding.upper()
        )
        note(self, math.prod(x.shape[1:3]) * kernel.size // math.prod(both_axes(self.stride)))
        x = jnp.pad(x.astype(self.dtype), ((0, 0), *pads, (0, 0)))
        return Deferred(x, kernel * self.scale, bias, self.stride)

    @nn.compact
    def weights(self, inputs: int, axes: int = 2) -> tuple[Array, Array]:
        shape = (*each_axis(self.kernel_size, axes), inputs, self.features)
        kernel = self.param("kernel", self.kernel_init, shape, self.param_dtype)
        bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return kernel.astype(self.dtype), bias.astype(self.dtype)


def check_window(sides: tuple[int, ...], kernel_size: Size, padding: str) -> None:
    if padding.upper() not in ("VALID", "SAME"):
        raise CapsjaxError(f"padding is {padding!r}. Pass 'VALID' or 'SAME'.")
    sizes = each_axis(kernel_size, len(sides))
    if padding.upper() == "VALID" and any(x < y for x, y in zip(sides, sizes, strict=True)):
        raise CapsjaxError(
            f"The {by(sides)} input is too small: the smallest size is {by(sizes)}. "
            "Lower the kernel's size, or set padding to SAME."
        )
