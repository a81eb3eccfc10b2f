"""Trains on patches at the pictures' own scale, where shrinking would damage their masks."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from capsjax.cache_folder import cache_folder
from capsjax.data import cache
from capsjax.data.formats.images import Header
from capsjax.data.formats.masks import IGNORED
from capsjax.data.mask_values import MaskValues
from capsjax.data.pictures import Picture, title_of
from capsjax.data.preprocess import Preprocessing, headers_of, in_parallel, prepare_one
from capsjax.data.stored import Identity, Originals, Stored
from capsjax.errors import CapsjaxError, by
from capsjax.memory import require_memory

ON_OBJECTS = 0.5  # of the patches. The others lie anywhere, so that false alarms are learned too.
OTHER_UNITS = 8  # scans of one kind differ less in their spacing, and any two units differ more
SPOTS = 1000  # pixels of each class in each mask, on which a patch may be put


def full_scale(picture: Picture, header: Header, to: Preprocessing) -> tuple[int, ...]:
    """Gives the size at which a picture's pixels are as large as those that the network knows."""
    scales: Any = np.ones(len(header.sides))
    if to.spacing and header.spacing:
        scales = np.divide(header.spacing, to.spacing)
        if not 1 / OTHER_UNITS < np.cbrt(scales.prod()) < OTHER_UNITS:
            found, usual = (by(f"{x:g}" for x in own) for own in (header.spacing, to.spacing))
            raise CapsjaxError(
                f"{picture} has a voxel spacing of {found} mm, where the training scans have "
                f"{usual}. It is likely in other units, so correct its header."
            )
    elif to.given_sides and not to.windowed:
        scales = np.divide(to.sides, to.given_sides)
    sides = tuple(max(1, round(x * y)) for x, y in zip(header.sides, scales, strict=True))
    what = f"{title_of(picture)}, at {by(sides)},"
    require_memory(12 * to.channels * math.prod(sides), what, "Crop it, or check its spacing.")
    return sides


def cut_out(
    x: np.ndarray, corner: Iterable[int], sides: tuple[int, ...], is_mask: bool = False
) -> np.ndarray:
    """Pads a picture that is too small with its edge, and a mask with pixels that do not count."""
    patch = x[tuple(slice(at, at + side) for at, side in zip(corner, sides, strict=True))]
    pads = [(0, side - own) for side, own in zip(sides, patch.shape, strict=False)]
    if not any(after for _, after in pads):
        return patch
    return (
        np.pad(patch, pads, constant_values=IGNORED)
        if is_mask
        else np.pad(patch, [*pads, (0, 0)], "edge")
    )


@dataclass(frozen=True)
class Patches:
    """The training pictures are loaded when the first patch is drawn."""

    originals: Originals
    preprocessing: Preprocessing
    values: MaskValues

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> Stored:
        """Cuts one patch from each of these pictures."""
        images, masks, sides = [], [], np.array(self.preprocessing.sides)
        for image, mask, spots in (self._loaded[row] for row in rows):
            room = np.maximum(np.array(mask.shape) - sides, 0)
            spot = rng.integers(mask.shape)
            if spots and rng.random() < ON_OBJECTS:
                spot = np.array(
                    np.unravel_index(rng.choice(spots[rng.integers(len(spots))]), mask.shape)
                )
            corner = np.clip(spot - rng.integers(sides // 4, sides - sides // 4), 0, room)
            images.append(cut_out(image, corner, self.preprocessing.sides))
            masks.append(cut_out(mask, corner, self.preprocessing.sides, is_mask=True))
        order = np.arange(len(rows))
        return Stored(np.stack(images), order, np.stack(masks), order, Identity(rows))

    def sample(self, rows: np.ndarray) -> Stored:
        """Cuts a patch from each of these pictures, and loads no others."""
        few = replace(self, originals=self.originals.take(rows))
        return few.draw(np.arange(len(rows)), np.random.default_rng(0))

    @cached_property
    def _loaded(self) -> list[tuple[np.ndarray, np.ndarray, list[np.ndarray]]]:
        """Gives each picture, its mask, and some pixels of each object's class in that."""
        to, (pictures, masks) = self.preprocessing, self.originals
        sizes = [
            full_scale(pictures[n], x, to) for n, x in enumerate(headers_of(pictures, to.decoding))
        ]
        counts = [int(np.prod(x)) for x in sizes]
        flat_images = _storage(sum(counts) * to.channels, to.dtype)
        flat_masks, starts = _storage(sum(counts), np.dtype(np.uint8)), np.cumsum([0, *counts])
        objects = np.flatnonzero(self.values.foreground)

        def load(row: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
            image = flat_images[starts[row] * to.channels : starts[row + 1] * to.channels]
            image, mask = image.reshape(*sizes[row], -1), flat_masks[starts[row] : starts[row + 1]]
            image[:] = prepare_one(pictures[row], to.at(sizes[row]))
            mask[:] = self.values.indices(masks[row], sizes[row]).ravel()
            places = (np.flatnonzero(mask == index) for index in objects)
            spots = [x[:: 1 + len(x) // SPOTS].copy() for x in places if len(x)]
            return image, mask.reshape(sizes[row]), spots

        return list(in_parallel(load, np.arange(len(sizes)), "Loading", chunk=1))


def _storage(count: int, dtype: np.dtype) -> np.ndarray:
    """What is too large for memory goes into a file that has no name, and so ends with the run."""
    if count * dtype.itemsize <= cache.LARGEST_IN_MEMORY:
        return np.empty(count, dtype)
    folder = cache_folder("examples")
    cache.require_room(folder, count * dtype.itemsize)
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, dtype, "w+", shape=count)
