"""A stack of convolutions with BatchNorm, under routed capsules or under a linear head."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers import PrimaryCapsules
from capsjax.layers.routed import Routing
from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, capsule_head, dense_head
from capsjax.models.output import Output
from capsjax.ops.pooling import max_pool
from capsjax.ops.windows import Size

ACTIVATIONS = {"relu": nn.relu, "silu": nn.silu}


class Blocks(Network):
    """The backbone of both networks. Each block is a convolution, BatchNorm and an activation.

    Attributes:
      block_channels, block_kernels, block_strides: one number for each block.
      pooled_blocks: those, counted from 1, that keep only the largest of each 2x2 of their outputs.
      block_activation: "relu", or "silu", which is a smooth curve of much the same shape.
      residual: each block that keeps the shape of its input adds that input to its output.
      padding: of the blocks, "VALID" or "SAME".
    """

    own_backbone: ClassVar[tuple[str, ...]] = (
        *("block_channels", "block_kernels", "block_strides", "block_activation"),
        *("pooled_blocks", "residual"),
    )
    pools_own_backbone = True

    block_channels: tuple[int, ...] = (32, 64, 128)
    block_kernels: tuple[Size, ...] = (5, 3, 3)
    block_strides: tuple[Size, ...] = (2, 1, 2)
    pooled_blocks: tuple[int, ...] = ()
    block_activation: str = "relu"
    residual: bool = False
    padding: str = "VALID"

    @nn.nowrap
    def _features(self, images: Array, train: bool) -> Array:
        if self.backbone is not None:
            return self.chosen_backbone(images, train)
        lists = self.block_channels, self.block_kernels, self.block_strides
        if len(set(map(len, lists))) > 1:
            raise CapsjaxError(
                f"block_channels, block_kernels and block_strides are {lists}. "
                "Give each of them one number for each block."
            )
        if max(self.pooled_blocks, default=0) > len(self.block_channels):
            raise CapsjaxError(
                f"pooled_blocks is {self.pooled_blocks}. "
                f"Choose among blocks 1 to {len(self.block_channels)}."
            )
        x = self.stem(images, self.padding, *zip(*lists[1:], strict=True))
        for index, block in enumerate(zip(*lists, strict=True), 1):
            y = self._convolved(f"conv{index}", x, *block)
            if index in self.pooled_blocks:
                y = max_pool(y)
            y = ACTIVATIONS[self.block_activation](self.batch_norm(f"norm{index}", train)(y))
            x = x + y if self.residual and x.shape == y.shape else y
        return self.coarsened(x, train)

    @nn.nowrap
    def _convolved(self, name: str, x: Array, channels: int, kernel: Size, stride: Size) -> Array:
        return self.convolution(name, channels, kernel, stride, self.padding)(x)


class WholeImage(Blocks):
    """The blocks under a head that gives one answer for the whole image.

    Attributes:
      average_mirror: outside training, the head gets the mean of the features of an image and of
        its mirror image. The network must have been trained on both.
    """

    own_backbone = *Blocks.own_backbone, "average_mirror"

    average_mirror: bool = False

    @nn.nowrap
    def _features(self, images: Array, train: bool) -> Array:
        if train or not self.average_mirror:
            return super()._features(images, train)
        mirrored = jnp.flip(images, 1 if self.signals or self.volumes else 2)  # as `augment` does
        features = super()._features(jnp.concatenate([images, mirrored]), train)
        return features.reshape(2, -1, *features.shape[1:]).mean(0)


class DeepCapsNet(WholeImage):
    """The blocks, and then the 2017 network's primary and class capsules.

    `CapsNet` describes the other arguments.

    Attributes:
      primary_types, primary_dim, primary_kernel, primary_stride: of PrimaryCaps, which never pads.
      normalise_primary: keeps PrimaryCaps from saturating, as `PrimaryCapsules` describes.
      share_weights: gives all positions of a primary type the same W in the class layer.
    """

    primary_types: int = 32
    primary_dim: int = 8
    primary_kernel: Size = 1
    primary_stride: Size = 1
    normalise_primary: bool = True
    share_weights: bool = False
    routing: Routing = "dynamic"
    class_dim: int = 16
    decoder: bool = True
    decoder_widths: tuple[int, ...] = DECODER_WIDTHS
    decoder_max_side: int | None = DECODER_MAX_SIDE

    @nn.compact
    def __call__(
        self,
        images: Array,
        labels: Array | None = None,
        *,
        train: bool = False,
        internals: bool = False,
    ) -> Output:
        primary = PrimaryCapsules(
            self.primary_types,
            self.primary_dim,
            *self.window(self.primary_kernel, self.primary_stride),
            normalise=self.normalise_primary,
            name="primary",
            **self.shared,
        )(self._features(images, train), train=train)
        return capsule_head(
            self, primary, images, labels, internals, share_weights=self.share_weights
        )


class DeepLinear(WholeImage):
    """One dense layer in place of `DeepCapsNet`'s capsules, to show what they add."""

    sigmoid: bool = False

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        return dense_head(self, self._features(images, train))
