"""SegCaps, from "Capsules for Object Segmentation" (LaLonde and Bagci 2018)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers import LocalCapsules, UpCapsules
from capsjax.layers.routed import Routing, as_capsules
from capsjax.models.base import Network
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, length, squash, widen

FIRST_CHANNELS, FIRST_KERNEL = 16, 5  # of the paper's one ordinary convolution
DECODER_WIDTHS = (64, 128)  # the paper's
# These two are the narrow network's, and were chosen on validation slices of brains.
GAIN = 0.4  # keeps the votes short, and so the couplings soft
SHARPNESS = 16  # of the softmax over a pixel's activations, which lets it be sure of the background
Layer = tuple[int, int]  # types of capsule, and the numbers in each


class Sizes(NamedTuple):
    """Each level halves or doubles the grid in its first layer, and keeps it in its second."""

    first_stride: int
    kernel: int
    up_kernel: int
    down: tuple[tuple[Layer, Layer], ...]
    up: tuple[tuple[Layer, Layer], ...]  # the last layer has a type for each class instead


PAPER = Sizes(
    first_stride=1,
    kernel=5,
    up_kernel=4,
    down=(((2, 16), (4, 16)), ((4, 32), (8, 32)), ((8, 64), (8, 32))),
    up=(((8, 32), (4, 32)), ((4, 16), (4, 16)), ((2, 16), (0, 16))),
)
NARROW = Sizes(
    first_stride=2,
    kernel=3,
    up_kernel=2,
    down=(((2, 16), (2, 16)), ((2, 32), (2, 32)), ((2, 48), (2, 48)), ((2, 64), (2, 64))),
    up=(((2, 48), (2, 48)), ((2, 32), (2, 32)), ((2, 16), (2, 16)), ((1, 16), (0, 8))),
)


class SegCaps(Network):
    """An encoder and a decoder of capsules, whose skip connections join types of capsule.

    Each pixel has a capsule for each class, whose activation is its score.

    Attributes:
      narrow: takes sizes that suit a CPU. It then works at half the image's size. To learn in
        few steps, it normalises its kernels, has BatchNorm and a ReLU between its layers, and
        scores by a softmax of the activations.
      full_size: keeps even the narrow network at the full size, as fine detail needs.
      levels: uses only this many of the upper levels, which may be enough for small objects.
      decoder: whether 1x1 layers redraw the pixels of every class but the first.
      backbone: its map becomes further capsules at the lowest level.
    """

    narrow: bool = False
    full_size: bool = False
    levels: int | None = None
    decoder: bool = True
    routing: Routing = "dynamic"

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        """`labels` are masks, which choose the capsules to redraw from."""
        sizes = NARROW if self.narrow else PAPER
        stride = 1 if self.full_size else sizes.first_stride
        first = self.convolution("conv1", FIRST_CHANNELS, FIRST_KERNEL, stride, "SAME")
        x = first(self.stem(images))
        x = self.batch_norm("norm1", train)(x) / FIRST_CHANNELS**0.5 if self.narrow else x
        capsules, skips = as_capsules(widen(nn.relu(x))[..., None, :]), []

        def layer(cls: type[LocalCapsules], name: str, children: Capsules, *shape: Any) -> Capsules:
            options: dict[str, Any] = {"normalise": True, "gain": GAIN} if self.narrow else {}
            parents = cls(*shape, name=name, routing=self.routing, **self.shared | options)(
                children
            )
            return rectified(self, f"{name}_norm", parents, train) if self.narrow else parents

        for level, (halving, keeping) in enumerate(upper_levels(sizes.down, self.levels), 1):
            skips.append(capsules)
            capsules = layer(LocalCapsules, f"down{level}", capsules, *halving, sizes.kernel, 2)
            capsules = layer(LocalCapsules, f"encode{level}", capsules, *keeping, sizes.kernel)
        if self.backbone is not None:
            capsules = _joined(self._pretrained(images, capsules.poses.shape, train), capsules)
        for level, (doubling, keeping) in enumerate(sizes.up[-len(skips) :], 1):
            capsules = layer(UpCapsules, f"up{level}", capsules, *doubling, sizes.up_kernel)
            capsules = _joined(capsules, skips.pop())
            if skips:
                capsules = layer(LocalCapsules, f"decode{level}", capsules, *keeping, sizes.kernel)
        last = LocalCapsules(
            self.num_classes,
            sizes.up[-1][1][1],
            1,
            name="classes",
            routing=self.routing,
            **self.shared,
        )
        poses, scores = (enlarged(x, images) for x in last(capsules))
        redrawn = self._redrawn(poses, scores, labels, images.shape[-1]) if self.decoder else None
        logits = SHARPNESS * scores if self.narrow else None
        scores = scores if logits is None else nn.softmax(logits)
        return Output(scores, poses, length(poses), redrawn, logits=logits)

    @nn.nowrap
    def _pretrained(self, images: Array, shape: tuple[int, ...], train: bool) -> Capsules:
        features = self.chosen_backbone(images, train)
        features = self.dense("primary", shape[-2] * shape[-1])(features)
        features = jax.image.resize(features, (*shape[:-2], features.shape[-1]), "bilinear")
        return as_capsules(squash(features.reshape(shape)))

    @nn.nowrap
    def _redrawn(self, poses: Array, scores: Array, labels: Array | None, channels: int) -> Array:
        labels = scores.argmax(-1) if labels is None else labels
        kept = jax.nn.one_hot(labels, self.num_classes)[..., 1:, None] * poses[..., 1:, :]
        x = kept.reshape(*kept.shape[:-2], -1)
        for index, width in enumerate(DECODER_WIDTHS):
            x = nn.relu(self.dense(f"decoder_{index}", width)(x))
        x = widen(self.dense("decoder_output", channels)(x))
        return nn.sigmoid(x) if self.bounded else x


def rectified(network: Network, name: str, capsules: Capsules, train: bool) -> Capsules:
    """Applies BatchNorm and a ReLU. The types share their next kernel, so this is also where each
    gets its own scale."""
    shape = capsules.poses.shape
    poses = network.batch_norm(name, train)(capsules.poses.reshape(*shape[:-2], -1))
    return capsules._replace(poses=widen(nn.relu(poses)).reshape(shape) / shape[-1] ** 0.5)


def upper_levels(levels: tuple[Any, ...], count: int | None) -> tuple[Any, ...]:
    if count is not None and (type(count) is not int or not 1 <= count <= len(levels)):
        raise CapsjaxError(f"levels is {count!r}. Choose from 1 to {len(levels)}.")
    return levels[:count]


def enlarged(maps: Array, images: Array) -> Array:
    """Brings maps of any last axes to the images' height and width, bilinearly."""
    return jax.image.resize(maps, (*images.shape[:-1], *maps.shape[images.ndim - 1 :]), "bilinear")


def _joined(grown: Capsules, skip: Capsules) -> Capsules:
    """Puts two sets of types on one grid. Doubling an odd side leaves a row to cut off."""
    grid = skip.activations.shape[1:-1]
    cut = (slice(None), *map(slice, grid))
    return jax.tree.map(lambda x, y: jnp.concatenate([x[cut], y], 1 + len(grid)), grown, skip)
