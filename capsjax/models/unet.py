"""A U-Net (Ronneberger, Fischer and Brox 2015): the control for SegCaps."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.models.base import Network
from capsjax.models.output import Output
from capsjax.models.segcaps import (
    FIRST_CHANNELS,
    FIRST_KERNEL,
    NARROW,
    PAPER,
    enlarged,
    upper_levels,
)
from capsjax.ops.capsules import widen

# The channels at each level below the first. They give as many parameters as SegCaps has.
PAPER_WIDTHS, NARROW_WIDTHS = (64, 128, 228), (24, 40, 64, 92)


class UNet(Network):
    """It has SegCaps's first layer and levels, with BatchNorm and a ReLU after each convolution.

    Attributes:
      narrow: matches the narrow SegCaps, and not the paper's.
      full_size, levels: as for `SegCaps`.
      backbone: its map joins the lowest level.
    """

    narrow: bool = False
    full_size: bool = False
    levels: int | None = None

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        def block(name: str, x: Array, channels: int, size: int = 3, stride: int = 1) -> Array:
            x = self.convolution(name, channels, size, stride, "SAME")(x)
            return nn.relu(self.batch_norm(f"{name}_norm", train)(x))

        sizes, widths = (NARROW, NARROW_WIDTHS) if self.narrow else (PAPER, PAPER_WIDTHS)
        stride = 1 if self.full_size else sizes.first_stride
        x = block("conv1", self.stem(images), FIRST_CHANNELS, FIRST_KERNEL, stride)
        skips = []
        for level, width in enumerate(upper_levels(widths, self.levels), 1):
            skips.append(x)
            x = block(f"encode{level}", block(f"down{level}", x, width, stride=2), width)
        if self.backbone is not None:
            features = block("primary", self.chosen_backbone(images, train), x.shape[-1], 1)
            x = jnp.concatenate([jax.image.resize(features, x.shape, "bilinear"), x], -1)
        for level, skip in enumerate(reversed(skips), 1):
            x = doubled(block(f"up{level}", x, skip.shape[-1], 1), skip)
            x = block(f"decode{level}", jnp.concatenate([x, skip], -1), skip.shape[-1])
        logits = enlarged(widen(self.dense("classes", self.num_classes)(x)), images)
        return Output(nn.softmax(logits), logits=logits)


def doubled(x: Array, skip: Array) -> Array:
    """Repeats each position along each axis, up to the size of the map that it is to join."""
    for axis, side in enumerate(skip.shape[1:-1], 1):
        x = jax.lax.slice_in_dim(x.repeat(2, axis), 0, side, axis=axis)
    return x
