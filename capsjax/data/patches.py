"""Trains on patches at the pictures' own scale, where shrinking would damage their masks."""

import hashlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capsjax.cache_folder import cache_folder
from capsjax.data import cache
from capsjax.data.examples import Identity, Originals, Stored
from capsjax.data.image_files import Header
from capsjax.data.mask_classes import Classes, indices_in
from capsjax.data.mask_files import IGNORED, resized
from capsjax.data.preprocess import Preprocessing, headers_of, in_parallel, prepare_one

SAMPLED_MASKS = 32  # which show well enough what shrinking does
LEAST_OVERLAP = 0.9  # the Dice of a class with its shrunken self. Less would cap every metric.
ON_OBJECTS = 0.5  # of the patches. The others lie anywhere, so that false alarms are learned too.
SPOTS = 1000  # pixels of each class in each mask, on which a patch may be put


def shrinking_damages(masks: np.ndarray, classes: Classes, sides: tuple[int, ...]) -> bool:
    overlaps: dict[int, list[float]] = {}
    for mask in masks[:: 1 + len(masks) // SAMPLED_MASKS]:
        whole = indices_in(mask, classes)
        again = resized(resized(whole, sides), whole.shape)
        given, kept, both = (
            np.bincount(x.ravel(), minlength=256) for x in (whole, again, whole[whole == again])
        )
        for index in np.flatnonzero(given[:IGNORED]).tolist():
            overlaps.setdefault(index, []).append(2 * both[index] / (given[index] + kept[index]))
    return any(np.mean(x) < LEAST_OVERLAP for x in overlaps.values())


def full_scale(header: Header, to: Preprocessing) -> tuple[int, ...]:
    """Gives the size at which a picture's pixels are as large as those that the network knows."""
    scales: Iterable[float] = [1] * len(header.sides)
    if to.spacing and header.spacing:
        scales = np.divide(header.spacing, to.spacing)
    elif to.given_sides and not to.windowed:
        scales = np.divide(to.sides, to.given_sides)
    return tuple(max(1, round(x * y)) for x, y in zip(header.sides, scales, strict=True))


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


def digest_of_masks(masks: Iterable[np.ndarray], classes: Classes) -> str:
    digest = hashlib.sha256()
    for mask in masks:
        digest.update(np.ascontiguousarray(indices_in(mask, classes)).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Patches:
    """The training pictures are loaded when the first patch is drawn."""

    originals: Originals
    preprocessing: Preprocessing
    classes: Classes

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

    @cached_property
    def _loaded(self) -> list[tuple[np.ndarray, np.ndarray, list[np.ndarray]]]:
        """Gives each picture, its mask, and some pixels of each object's class in that."""
        to, (pictures, masks) = self.preprocessing, self.originals
        sizes = [full_scale(header, to) for header in headers_of(pictures, to.decoding)]
        counts = [int(np.prod(x)) for x in sizes]
        flat_images = _storage(sum(counts) * to.channels, to.dtype)
        flat_masks, starts = _storage(sum(counts), np.dtype(np.uint8)), np.cumsum([0, *counts])
        objects = [
            i for i, x in enumerate(self.classes.class_names) if x != self.classes.background
        ]

        def load(row: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
            image = flat_images[starts[row] * to.channels : starts[row + 1] * to.channels]
            image, mask = image.reshape(*sizes[row], -1), flat_masks[starts[row] : starts[row + 1]]
            image[:] = prepare_one(pictures[row], to.at(sizes[row]))
            mask[:] = indices_in(masks[row], self.classes, sizes[row]).ravel()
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
