"""A published network as a row of blocks, of which the first are frozen and the rest may learn."""

import math
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype
from jax import Array

from capsjax.errors import CapsjaxError, setting
from capsjax.layers.notes import note
from capsjax.ops.capsules import widen

FROZEN = "frozen"  # the Flax collection of the weights that training never changes
GIVEN = "given"  # and that in which a caller gives the frozen part's result, as "features"
# All three networks were trained on pixels standardised by ImageNet's mean and deviation.
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Weight = Callable[..., Array]  # gives the array of this name and these sizes


class Pretrained(nn.Module):
    """Maps grey or colour images in [0, 1] to a feature map.

    Each array has the name and the shape that it has in the published file. `init` gives zeros,
    and `capsjax.with_pretrained_weights` fills them in.

    Attributes:
      fine_tune: how many of the last blocks learn, or "all", which includes the stem.
      grid: if the map has more rows or columns than this, neighbouring ones are averaged.
      fast: False leaves the convolutions of blocks that learn to XLA's own gradients.
      dtype: of the products. The weights, the normalisations and the result stay in float32.
    """

    repository: ClassVar[str]  # on the Hugging Face hub
    revision: ClassVar[str]  # its commit there, so that the weights cannot change
    num_blocks: ClassVar[int]
    smallest_side: ClassVar[int] = 1
    pixel_work: ClassVar[int]  # multiply-adds for each pixel of an image, in one forward pass
    fine_tune: int | str = 0
    grid: int | None = None
    fast: bool | None = None
    dtype: Dtype = jnp.float32

    def stem(self, weight: Weight, pixels: Array) -> Array:
        raise NotImplementedError

    def block(self, weight: Weight, x: Array, index: int) -> Array:
        raise NotImplementedError

    def feature_map(self, weight: Weight, x: Array, size: tuple[int, ...]) -> Array:
        """Turns the last block's result into a map, for images of this height and width."""
        return x

    def __call__(self, images: Array) -> Array:
        if images.shape[3] not in (1, 3):
            raise CapsjaxError(
                f"A pretrained backbone takes grey or colour images, and these have "
                f"{images.shape[3]} channels. Convert them, or use a network without one."
            )
        if min(images.shape[1:3]) < self.smallest_side:
            raise CapsjaxError(
                f"Images of {images.shape[1]}x{images.shape[2]} are too small for this backbone. "
                f"Raise {setting('data.image_size')} to {self.smallest_side} or more."
            )
        note(self, self.pixel_work * math.prod(images.shape[1:3]))
        x: Array | None = self.get_variable(GIVEN, "features")
        stages = range(self.frozen_stages, self.num_blocks + 2)
        x = self.frozen_part(images) if x is None else x
        return self._through(stages, x, images.shape[1:3], "params")

    def frozen_part(self, images: Array) -> Array:
        """Computes all that no training changes, so that a trainer need do it only once."""
        return self._through(range(self.frozen_stages), images, images.shape[1:3], FROZEN)

    @property
    def frozen_stages(self) -> int:
        """The stages are the stem, each block, and the feature map."""
        if self.fine_tune == "all":
            return 0
        if self.fine_tune not in range(self.num_blocks + 1):
            raise CapsjaxError(
                f"Cannot fine-tune {self.fine_tune} blocks of a backbone that has "
                f"{self.num_blocks}. Lower {setting('model.fine_tune')}, or set it to all."
            )
        return self.num_blocks + 1 - int(self.fine_tune) if self.fine_tune else self.num_blocks + 2

    @nn.compact
    def _through(self, stages: range, x: Array, size: tuple[int, ...], collection: str) -> Array:
        def weight(name: str, *shape: int, learns: bool = True) -> Array:
            return self.variable(collection if learns else FROZEN, name, jnp.zeros, shape).value

        for stage in stages:
            if stage == 0:
                mean, deviation = np.array(IMAGENET, "f").reshape(2, 1, 1, 1, 3)
                x = self.stem(weight, (x - mean) / deviation)
            elif stage <= self.num_blocks:
                x = self.block(weight, x, stage - 1)
            else:
                x = pooled(self.feature_map(weight, widen(x), size), self.grid)
        return widen(x)


def pooled(features: Array, grid: int | None) -> Array:
    """Averages a map over `grid` equal strips each way. A position may count towards two."""
    if grid is None or max(features.shape[1:-1]) <= grid:
        return features

    def shares(side: int) -> np.ndarray:
        strips = min(side, grid)
        edges, starts = np.arange(strips + 1)[:, None] * side, np.arange(side) * strips
        overlaps = np.diff(edges.clip(starts, starts + strips), axis=0)
        return overlaps.astype(np.float32) / np.float32(side)

    # Each axis takes a product of two matrices, which LiteRT can convert at any size.
    for axis in range(1, features.ndim - 1):
        lines = jnp.moveaxis(features, axis, -1)
        averaged = lines.reshape(-1, lines.shape[-1]) @ shares(lines.shape[-1]).T
        features = jnp.moveaxis(averaged.reshape(*lines.shape[:-1], -1), -1, axis)
    return features
