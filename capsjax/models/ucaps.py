"""A network in the manner of 3D-UCaps (Nguyen, Hua and Le 2021), and its ordinary control.

Both have convolutions at the full size, and then an encoder that halves the size at each level. For
masks, a decoder of convolutions follows. For any other task, a head takes the lowest level.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.layers import LocalCapsules, PrimaryCapsules
from capsjax.layers.routed import Routing, as_capsules
from capsjax.models.backbones import Backbone
from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, capsule_head, dense_head
from capsjax.models.output import Output
from capsjax.models.pretrained.base import pooled
from capsjax.models.segcaps import GAIN, rectified, upper_levels
from capsjax.models.unet import doubled
from capsjax.ops.capsules import widen

# A volume has so many voxels that a CPU affords few channels at the full size, and no capsules.
FIRST_WIDTH, SECOND_WIDTH = 8, 16
LEVELS = ((2, 24), (2, 40))  # below those two: types of capsule, and the numbers in each
CONTROL_WIDTHS = (40, 60)  # which give the control about as many parameters
UP_WIDTHS = (8, 16, 32)  # of the decoder, from the top
HEAD_GRID = 2  # strips along each axis, so that a head can tell left from right


class UShape(Network):
    """What the two networks share.

    Attributes:
      segments: whether the labels are masks.
      levels: uses only this many of the levels below the first two.
    """

    segments: bool = False
    levels: int | None = None

    @classmethod
    def unused_fields(cls, backbone: Backbone) -> Mapping[str, str]:
        return {**super().unused_fields(None), "backbone": "on this model"}

    @nn.nowrap
    def _block(
        self, name: str, x: Array, width: int, train: bool, size: int = 3, stride: int = 1
    ) -> Array:
        x = self.convolution(name, width, size, stride, "SAME")(x)
        return nn.relu(self.batch_norm(f"{name}_norm", train)(x))

    @nn.nowrap
    def _upper_maps(self, images: Array, train: bool) -> list[Array]:
        first = self._block("conv1", self.stem(images), FIRST_WIDTH, train)
        second = self._block("conv2", first, SECOND_WIDTH, train, stride=2)
        return [first, self._block("conv3", second, SECOND_WIDTH, train)]

    @nn.nowrap
    def _masks(self, maps: list[Array], train: bool) -> Output:
        *skips, x = maps
        for level, skip in reversed(list(enumerate(skips))):
            x = doubled(self._block(f"up{level}", x, UP_WIDTHS[level], train, size=1), skip)
            x = jnp.concatenate([x, skip.astype(x.dtype)], -1)
            x = self._block(f"decode{level}", x, UP_WIDTHS[level], train)
        logits = widen(self.dense("classes", self.num_classes)(x))
        return Output(nn.softmax(logits), logits=logits)


class UCaps(UShape):
    """Its encoder is of `LocalCapsules`. `CapsNet` describes the arguments."""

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
        maps = self._upper_maps(images, train)
        capsules = as_capsules(widen(maps[-1])[..., None, :] / SECOND_WIDTH**0.5)
        options: Any = {"routing": self.routing, "normalise": True, "gain": GAIN, **self.shared}
        for level, (types, dim) in enumerate(upper_levels(LEVELS, self.levels), 1):
            for name, stride in ((f"down{level}", 2), (f"encode{level}", 1)):
                layer = LocalCapsules(types, dim, *self.window(3, stride), name=name, **options)
                capsules = rectified(self, f"{name}_norm", layer(capsules), train)
            maps.append(capsules.poses.reshape(*capsules.poses.shape[:-2], -1) * dim**0.5)
        if self.segments:
            return self._masks(maps, train)
        primary = PrimaryCapsules(8, 8, 1, 1, normalise=True, name="primary", **self.shared)
        children = primary(pooled(maps[-1], HEAD_GRID), train=train)
        return capsule_head(self, children, images, labels, internals)


class UConv(UShape):
    """Its encoder is of convolutions, and its head is one dense layer."""

    sigmoid: bool = False

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        maps = self._upper_maps(images, train)
        for level, width in enumerate(upper_levels(CONTROL_WIDTHS, self.levels), 1):
            x = self._block(f"down{level}", maps[-1], width, train, stride=2)
            maps.append(self._block(f"encode{level}", x, width, train))
        if self.segments:
            return self._masks(maps, train)
        return dense_head(self, pooled(maps[-1], HEAD_GRID))
