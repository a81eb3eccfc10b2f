"""Finds a classifier's classes in pictures that are larger than those it trained on."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from capsjax.runs.batches import batch_for
from capsjax.runs.sliding import window_starts

# A picture is cut into tiles of up to this many training images a side, which bounds the memory.
# Tiles overlap by more than one, so that every object lies whole in some tile.
TILE, OVERLAP = 5, 1.5
BATCH_AREA = 64  # in training images


class Located(NamedTuple):
    """`places` are in the pixels of each picture as given: rows from the top, and then columns."""

    scores: np.ndarray  # (pictures, classes)
    places: np.ndarray  # (pictures, classes, axes)


def locate(
    pictures: Iterable[tuple[np.ndarray, tuple[int, ...]]],
    known: tuple[int, ...],
    classes: int,
    apply: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]],
    count: int,
) -> Located:
    """Gives each class its best score in any tile.

    Args:
      pictures: `count` of them, each prepared at the scale of training, with its own size.
      known: the size of the training images.
      apply: gives the scores and places of some tiles, as one batch of the size that it is given.
    """
    found = Located(np.full((count, classes), -1, "f"), np.zeros((count, classes, len(known)), "f"))
    tiles = (
        (row, corner, np.divide(sides, image.shape[:-1]), tile)
        for row, (image, sides) in enumerate(pictures)
        for corner, tile in _tiles(image, known)
    )
    for shape, alike in itertools.groupby(tiles, lambda x: x[-1].shape):
        most, size = max(1, BATCH_AREA * math.prod(known) // math.prod(shape[:-1])), 0
        while batch := list(itertools.islice(alike, most)):
            size = size or batch_for(len(batch), most)
            results = apply(np.stack([x[-1] for x in batch]), size)
            for (row, corner, scale, _), scores, places in zip(batch, *results, strict=True):
                better = scores > found.scores[row]
                found.scores[row, better] = scores[better]
                found.places[row, better] = (places[better] + corner) * scale
    return found


def _tiles(image: np.ndarray, known: tuple[int, ...]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    sizes = tuple(np.minimum(image.shape[:-1], np.multiply(known, TILE)).tolist())
    starts = window_starts(image.shape[:-1], sizes, 1 - OVERLAP / TILE)
    for corner in map(np.array, itertools.product(*starts)):
        yield corner, image[tuple(map(slice, corner, corner + sizes))]
