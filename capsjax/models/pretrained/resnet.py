"""Residual networks (He, Zhang, Ren and Sun 2016), with timm's ImageNet weights."""

from typing import ClassVar

import flax.linen as nn
from jax import Array, lax

from capsjax.models.pretrained.base import Pretrained, Weight
from capsjax.ops.capsules import widen
from capsjax.ops.kernels.convolution import convolve

EPSILON = 1e-5  # PyTorch's for BatchNorm, with which the weights were trained


class ResNet(Pretrained):
    """Four groups of residual blocks. Each group after the first halves the map's sides."""

    depths: ClassVar[tuple[int, ...]]  # blocks in each group

    def branch(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        """Gives the channels, kernel size and stride of each convolution in a block."""
        raise NotImplementedError

    def stem(self, weight: Weight, pixels: Array) -> Array:
        x = nn.relu(self._layer(weight, pixels, "conv1", "bn1", 64, 7, 2))
        return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))

    def block(self, weight: Weight, x: Array, index: int) -> Array:
        places = [(group, n) for group, depth in enumerate(self.depths) for n in range(depth)]
        group, place = places[index]
        name, stride, y = f"layer{group + 1}.{place}", 2 if group and not place else 1, x
        for n, sizes in enumerate(self.branch(64 << group, stride), 1):
            y = nn.relu(y) if n > 1 else y
            y = self._layer(weight, y, f"{name}.conv{n}", f"{name}.bn{n}", *sizes)
        if y.shape[3] != x.shape[3]:
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            x = self._layer(weight, x, *names, y.shape[3], 1, stride)
        return nn.relu(x.astype(y.dtype) + y)

    @nn.nowrap
    def _layer(
        self, weight: Weight, x: Array, name: str, norm: str, channels: int, size: int, stride: int
    ) -> Array:
        """Convolves, and applies BatchNorm with ImageNet's statistics, since batches are small."""
        kernel = weight(f"{name}.weight", channels, x.shape[3], size, size).transpose(2, 3, 1, 0)
        mean, variance = (
            weight(f"{norm}.running_{k}", channels, learns=False) for k in ("mean", "var")
        )
        gain = weight(f"{norm}.weight", channels) * lax.rsqrt(variance + EPSILON)
        offset = weight(f"{norm}.bias", channels) - mean * gain
        margin = (size // 2,) * 2  # the same on both sides, which "SAME" is not under a stride
        fast = self.fast if self.fine_tune else False  # the fast path gains in the gradients
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        x = convolve(x, kernel, stride=stride, padding=(margin, margin), fast=fast)
        return (widen(x) * gain[None, None, None] + offset[None, None, None]).astype(self.dtype)


class ResNet18(ResNet):
    repository = "timm/resnet18.a1_in1k"
    revision = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    depths, num_blocks = (2, 2, 2, 2), 8
    pixel_work = 36_000

    def branch(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        return [(width, 3, stride), (width, 3, 1)]


class ResNet50(ResNet):
    repository = "timm/resnet50.a1_in1k"
    revision = "767268603ca0cb0bfe326fa87277f19c419566ef"
    depths, num_blocks = (3, 4, 6, 3), 16
    pixel_work = 82_000

    def branch(self, width: int, stride: int) -> list[tuple[int, int, int]]:
        return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
