"""Recognises a picture after it has been compressed again, resized, mirrored or turned.

Compressing and resizing leave the signs of its coarse cosine waves as they were, but for the
weakest waves. Mirroring and turning only swap and negate waves. So a sketch has one bit for each
wave, and two pictures differ by the share of the one's strength that lies in waves of the wrong
sign, in the position that fits best. A sketch also has the picture's colour and contrast.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from capsjax.data.pictures import COLOUR_CHANNELS
from capsjax.data.preprocess import Preprocessing, in_parallel
from capsjax.data.stored import Stored

# Along each axis of a signal, an image and a volume. Finer waves are what compression changes most.
WAVES = {"signals": (256, 1), "images": (16, 16), "volumes": (6, 6, 6)}
SMALLEST_SIDE = 8  # below which an image has too few waves to tell it from others
# These were chosen on training images of MNIST, CIFAR-10 and BreastMNIST. JPEG at quality 50 and
# halving an image's size stay within them. The noisy frames of a video need the looser limit.
MOST_DIFFERENCE, MOST_IN_A_SET = 0.04, 0.1
MOST_SHIFT, MOST_TINT = 4 / 255, 12 / 255  # of the mean, and of a channel's, which JPEG keeps less
LEAST_CONTRAST = 1 / 3  # of the other image's. Shrinking blurs it, and so takes much away
# All images of some kinds look alike, as ones do among digits. So an image's copies must also be
# far nearer than the next image. Chance seldom leaves any gap after many. NOISE is no difference.
LEAD, LEAD_OF_MANY, NOISE = 3, 1.5, 0.001
TURNED = 2  # times a difference counts after a turn, since among many turns one may fit by chance
FEW = 12  # look-alikes. More may be all that a fixed camera sees, and share a label by chance
# Past ALL_PAIRS, pictures are halved again and again by their coarse features, down to a LEAF.
# Halving may part two copies, so that is done in several WAYS. It also hides the next image, so if
# only a few seem to be copies, those are then compared with all.
ALL_PAIRS, LEAF, WAYS, BLOCK = 4096**2, 384, 4, 192
Pairs = tuple[np.ndarray, np.ndarray]


class Sketches(NamedTuple):
    signs: np.ndarray  # (pictures, waves / 8), packed
    tones: np.ndarray  # (pictures, 2 + channels): the contrast, the mean, and each channel's mean
    coarse: np.ndarray  # (pictures, few): sizes of the longest waves, which no turn changes
    strengths: np.ndarray  # (pictures, waves), whose sizes sum to 1. Only sought pictures need them


def seeks_copies(to: Preprocessing) -> bool:
    """Two signals or two spectra may well be alike in all their coarse waves, and no copies."""
    return min(to.sides) >= SMALLEST_SIDE and to.channels <= COLOUR_CHANNELS


def sketches_of(blocks: list[Stored], to: Preprocessing, sought: bool = True) -> Sketches:
    shape, count = WAVES[to.noun], sum(len(x.rows) for x in blocks)
    cosines = [_cosines(*pair) for pair in zip(shape, to.sides, strict=True)]
    places = np.sort(np.indices(shape).reshape(len(shape), -1), 0).T
    longest = np.unique(places[places.max(1) < 4], axis=0)[1:]
    rings = (places[:, None] == longest[None]).all(2).astype("f")
    widths = len(places) // 8, 2 + to.channels, len(longest), len(places) if sought else 0
    found = Sketches(*(np.zeros((count, n), x) for n, x in zip(widths, "Bffe", strict=True)))
    step = max(1, 2**19 // math.prod(to.shape))  # pictures that fit a processor's cache
    runs: Any = [(x, x.rows[n : n + step]) for x in blocks for n in range(0, len(x.rows), step)]

    def transformed(run: tuple[Stored, np.ndarray]) -> np.ndarray:
        x = to.scaled(np.asarray(run[0].images[run[1]]))
        for axis, own in enumerate(cosines, 1):
            lines = own @ x.reshape(*x.shape[: axis + 1], -1)
            x = lines.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
        return x.reshape(len(x), -1, to.channels) / (4 if to.keeps_floats else 1)  # to vary by ¼

    start = 0
    with threadpool_limits(1):  # since every core has its own run
        for x in in_parallel(transformed, runs, "Sketching", 1):
            waves = x @ np.full(to.channels, 1 / to.channels, x.dtype)
            rows = slice(start, start := start + len(x))
            means, waves[:, 0] = waves[:, :1].copy(), 0
            contrast = abs(waves).sum(1, keepdims=True)
            strengths = (waves / contrast.clip(1e-3)).astype("e")
            found.signs[rows] = np.packbits(strengths > 0, 1)
            found.coarse[rows] = abs(waves) @ rings
            found.tones[rows] = np.hstack([contrast, means, x[:, 0]])
            found.strengths[rows] = strengths[:, : widths[3]]
    return found


def _cosines(count: int, side: int) -> np.ndarray:
    waves, places = np.ogrid[:count, :side]
    return (np.cos(np.pi * waves * (places + 0.5) / side) * (waves < side) / side).astype("f")


@cache
def _turns(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the order and the signs of the waves, after each way to mirror and turn a picture."""
    shape = WAVES["volumes" if size == math.prod(WAVES["volumes"]) else "images"]
    axes, places = range(len(shape)), np.indices(shape).reshape(len(shape), -1)
    orders = [
        np.arange(size).reshape(shape).transpose(x).ravel() for x in itertools.permutations(axes)
    ]
    signs = [(-1.0) ** (np.array(x) @ places) for x in itertools.product((0, 1), repeat=len(shape))]
    return np.array(orders), np.array(signs, "f")


def differences(strengths: np.ndarray, signs: np.ndarray, turning: bool = True) -> np.ndarray:
    """Gives (sought, known), from 0 for a copy to about ½ for unrelated pictures."""
    orders, flips = (x if turning else x[:1] for x in _turns(strengths.shape[1]))
    known, own = 2 * np.unpackbits(signs, 1).T.astype("f") - 1, strengths.astype("f")
    best = (first := own @ known).copy()
    for order, flip in list(itertools.product(orders, flips))[1:]:
        np.maximum(best, (own[:, order] * flip) @ known, out=best)
    return np.minimum(1 - first, TURNED * (1 - best)) / 2


def _leaves(sought: Sketches, known: Sketches) -> Iterator[Pairs]:
    """Gives rows of sought pictures, and the rows of the known ones to compare them with."""
    width, rng = 1 + known.coarse.shape[1], np.random.default_rng(0)
    ours, theirs = (np.c_[x.tones[:, 1], x.coarse][:, :width] for x in (sought, known))
    waiting = [(np.arange(len(ours)), np.arange(len(theirs)))] * WAYS
    while waiting:
        rows, others = waiting.pop()
        if len(others) <= LEAF or not len(rows):
            yield rows, others
            continue
        way = np.subtract(*theirs[rng.choice(others, 2, replace=False)])
        along, half = theirs[others] @ way, len(others) // 2
        order = np.argpartition(along, half)
        is_low = ours[rows] @ way < along[order[half]]
        waiting += [(rows[is_low], others[order[:half]]), (rows[~is_low], others[order[half:]])]


def near_copies(sought: Sketches, known: Sketches, kinds: np.ndarray) -> Pairs:
    """Gives rows of sought pictures, each beside that of a known one of which it is a copy.

    `kinds` numbers the known pictures' labels. A picture gets a few of its copies at most.
    """

    def search(leaves: Iterable[Pairs]) -> np.ndarray:
        jobs: Any = [(x[n : n + BLOCK], y) for x, y in leaves for n in range(0, len(x), BLOCK)]
        with threadpool_limits(1):  # since every core has its own job
            found = in_parallel(lambda x: _copies(sought, known, kinds, *x), jobs, "Comparing", 1)
            return np.concatenate([np.zeros((4, 0), np.int32), *found], 1)

    rows, everything = np.arange(len(sought.signs)), np.arange(len(kinds))
    if len(rows) * len(kinds) > ALL_PAIRS:
        found = search(_leaves(sought, known))
        rows = np.unique(found[0, (found[3] > 0) | (found[2] > FEW)])
    if len(rows) * len(kinds) <= ALL_PAIRS * (1 if len(rows) == len(sought.signs) else 4):
        found = search([(rows, everything)] if len(kinds) > 1 else [])
    first, second, count, agree = found
    by_chance = 2 * np.sum(agree[count > FEW]) < np.sum(count > FEW)
    kept = (agree > 0) & ~(by_chance & (count > FEW))
    return first[kept], second[kept]


def _copies(
    sought: Sketches, known: Sketches, kinds: np.ndarray, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Gives pairs of rows, the number of each pair's look-alikes, and whether those are copies.

    Look-alikes whose labels differ are no copies, though one stray label does not clear them.
    """
    gaps, itself = differences(sought.strengths[rows], known.signs[others]), sought is known
    rows, gaps = (x[(gaps < MOST_IN_A_SET).sum(1) > itself] for x in (rows, gaps))
    alike, nearest = _look_alikes(gaps, itself)
    again = (alike.sum(1) <= FEW) & (alike != nearest).any(1)  # in case the larger set is no copies
    rows, gaps, alike = (
        np.concatenate([x, y[again]]) for x, y in ((rows, rows), (gaps, gaps), (alike, nearest))
    )
    rows, gaps, alike = (x[alike.sum(1) > itself] for x in (rows, gaps, alike))
    if not len(rows):
        return np.zeros((4, 0), np.int32)
    others, gaps, alike = (x[..., alike.any(0)] for x in (others, gaps, alike))
    by_pattern = alike.sum(1)
    alike &= _have_one_tone(sought.tones[rows][:, None], known.tones[others][None])
    ends = np.where(alike, gaps, -1).argmax(1), np.where(alike, others, len(kinds)).argmin(1)
    count, own = alike.sum(1), [kinds[others[x]] for x in ends]
    votes = [(alike & (kinds[others][None] == x[:, None])).sum(1) for x in own]
    most, sizes = np.maximum(*votes), np.bincount(kinds)[np.where(votes[0] > votes[1], *own)]
    agree = (most >= count - (count > 3)) | (2 * most > count * (1 + sizes / len(kinds)))
    agree &= (count > itself) & ((by_pattern <= FEW / 2) | (2 * count > by_pattern))
    agree &= ~is_whole_class(most, sizes)
    return np.hstack([np.array([rows, others[x], count, agree], np.int32) for x in ends])


def is_whole_class(count: np.ndarray, size: np.ndarray) -> np.ndarray:
    """What most of a class looks like is no copy, and could not be kept to one split anyway."""
    return (count > 3) & (2 * count > size)


def _look_alikes(gaps: np.ndarray, has_itself: bool) -> Pairs:
    """Marks in each row the largest and the smallest set of pictures that lead the next by far."""
    before = np.sort(gaps, 1)
    after = np.c_[before[:, 1:], before[:, -1] < MOST_IN_A_SET]
    others = (np.arange(gaps.shape[1]) + 1 - has_itself).clip(1)
    limits = np.where(others > 1, MOST_IN_A_SET, MOST_DIFFERENCE)
    lead = np.where(others > FEW / 2, LEAD_OF_MANY, LEAD)
    leads = (before < limits[None]) & (after > lead[None] * (before + NOISE))
    leads[:, : int(has_itself)] = False
    largest = np.where(leads, before, -1).max(1, keepdims=True)
    return gaps <= largest, gaps <= np.where(leads, before, largest).min(1, keepdims=True)


def _have_one_tone(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    contrasts = ours[..., 0], theirs[..., 0]
    alike = np.minimum(*contrasts) > LEAST_CONTRAST * np.maximum(*contrasts)
    for n in range(1, ours.shape[-1]):
        alike &= abs(ours[..., n] - theirs[..., n]) < (MOST_TINT if n > 1 else MOST_SHIFT)
    return alike
