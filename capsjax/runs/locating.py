"""Finds a classifier's objects in pictures that are larger than those it trained on."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from capsjax.errors import CapsjaxError, argument
from capsjax.runs.batches import batch_for
from capsjax.runs.sliding import window_starts
from capsjax.tasks.multi_label import THRESHOLD

# A picture is cut into tiles of up to this many training images a side, which bounds the memory.
# Tiles overlap by more than one, so that every object lies whole in some tile.
TILE, OVERLAP = 5, 1.5
BATCH_AREA = 64  # in training images
FAINT = 0.01  # a window that scores less is dropped at once, unless it is its tile's best
APART = 0.5  # of a training image's side. Nearer sightings of a class are of one object.


class Located(NamedTuple):
    """`places` are in the pixels of each picture as given: rows from the top, and then columns."""

    scores: np.ndarray  # (pictures, classes)
    places: np.ndarray  # (pictures, classes, axes)


class Objects(NamedTuple):
    """Holds the objects in one picture, the highest score first."""

    classes: np.ndarray  # (objects,), of indices into `class_names`
    scores: np.ndarray  # (objects,)
    places: np.ndarray  # (objects, axes), as in `Located`


class Sightings(NamedTuple):
    """Holds what a network's windows saw in one picture, in which an object comes many times."""

    seen: Objects
    window: np.ndarray  # its sides, in the picture's own pixels


def sightings_in(
    pictures: Iterable[tuple[np.ndarray, tuple[int, ...]]],
    known: tuple[int, ...],
    apply: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]],
) -> Iterator[Sightings]:
    """Passes each picture through a network, a tile at a time.

    Args:
      pictures: each is prepared at the scale of training, and comes with its own size.
      known: the size of the training images.
      apply: takes some tiles as one batch of the size that it is given. It gives scores of shape
        (tiles, windows, classes), and their places.
    """

    def of_tiles() -> Iterator[tuple[int, np.ndarray, Objects]]:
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
                    kept = ~(scores < np.minimum(scores.max(0), FAINT))
                    places = ((places[kept] + corner) * scale).astype("f")
                    yield row, scale, Objects(kept.nonzero()[1], scores[kept], places)

    for _, tiles in itertools.groupby(of_tiles(), lambda x: x[0]):
        _, scales, each = zip(*tiles, strict=True)
        yield Sightings(_joined(each)[0], scales[0] * known)


def _tiles(image: np.ndarray, known: tuple[int, ...]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    sizes = tuple(np.minimum(image.shape[:-1], np.multiply(known, TILE)).tolist())
    starts = window_starts(image.shape[:-1], sizes, 1 - OVERLAP / TILE)
    for corner in map(np.array, itertools.product(*starts)):
        yield corner, image[tuple(map(slice, corner, corner + sizes))]


def _joined(parts: Sequence[Objects]) -> tuple[Objects, np.ndarray]:
    """Also says from which part each one is."""
    whole = Objects(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(-whole.scores, kind="stable")
    sources = np.repeat(np.arange(len(parts)), [len(x.scores) for x in parts])
    return Objects(*(x[order] for x in whole)), sources[order]


def best_of_each_class(networks: Sequence[Sightings]) -> tuple[np.ndarray, np.ndarray]:
    """Gives each class the mean of the networks' best scores, and the place of the very best."""

    def best(seen: Objects) -> Objects:
        return Objects(*(x[np.unique(seen.classes, return_index=True)[1]] for x in seen))

    each = [best(x.seen) for x in networks]
    return np.mean([x.scores for x in each], 0), best(_joined(each)[0]).places


def distinct_objects(
    networks: Sequence[Sightings], top: int | None, threshold: float | None
) -> Objects:
    """Takes the best sighting for an object, drops those of its class nearby, and goes on.

    Unless the `top` ones are asked for, it drops those of other classes there too, since a part of
    one object often looks like another.
    Of several networks, an object's score is the mean of each one's best sighting of it.
    """
    from scipy.spatial import KDTree  # late, since it is slow to load

    threshold = (0 if top else THRESHOLD) if threshold is None else threshold
    if not 0 <= threshold <= 1 or (top is not None and top < 1):
        raise CapsjaxError(
            f"{argument('top')} must be 1 or more, and {argument('threshold')} from 0 to 1."
        )
    seen, sources = _joined([x.seen for x in networks])
    tree = KDTree(seen.places / networks[0].window)
    is_left, rows, scores = np.ones(len(sources), bool), [], list[float]()
    for row in (x for x in range(len(sources)) if is_left[x]):
        enough = top and len(scores) >= top and sorted(scores)[-top] >= seen.scores[row]
        if enough or seen.scores[row] < threshold:
            break
        near = np.array(tree.query_ball_point(tree.data[row], APART))
        own = near[is_left[near] & (seen.classes[near] == seen.classes[row])]
        np.maximum.at(best := np.zeros(len(networks), "f"), sources[own], seen.scores[own])
        is_left[own] = False
        if best.mean() >= threshold:
            is_left[near] &= bool(top)
            rows.append(row)
            scores.append(best.mean())
    order = np.argsort(-np.array(scores), kind="stable")[:top]
    chosen = np.array(rows, int)[order]
    return Objects(seen.classes[chosen], np.array(scores, "f")[order], seen.places[chosen])
