"""Recognises an image after it has been compressed again or resized.

Both leave the signs of its coarse cosine waves as they were, but for the weakest waves. So a sketch
has one bit for each wave, and two images differ by the share of the one's strength that lies in
waves of the wrong sign. A sketch also has the image's colour and contrast.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from capsjax.data.preprocess import Preprocessing
from capsjax.data.standardising import COLOUR_CHANNELS

WAVES = 16  # along each side. Finer ones are what compression changes most.
SMALLEST_SIDE = 8  # below which an image has too few waves to tell it from others
# These were chosen on training images of MNIST, CIFAR-10 and BreastMNIST. JPEG at quality 50 and
# halving an image's size stay within them.
MOST_DIFFERENCE = 0.04
MOST_SHIFT, MOST_TINT = (
    4 / 255,
    12 / 255,
)  # of the mean, and of one channel's, which JPEG keeps less
LEAST_CONTRAST = 1 / 3  # of the other image's. Shrinking blurs it, and so takes much away
# All images of some kinds look alike, as ones do among digits. So the copies of an image, of which
# there may be twelve, must also be far nearer than the next image. NOISE is no difference.
CROWD, LEAD, NOISE = 12, 3, 0.001
BLOCK, FEWEST_COMPARED = 256, 1024  # images: those that are sought at once, and their crowd
Pairs = tuple[np.ndarray, np.ndarray]


class Sketches(NamedTuple):
    signs: np.ndarray  # (images, WAVES² / 8), packed
    tones: np.ndarray  # (images, 2 + channels): the contrast, the mean, and each channel's mean


class Waves(NamedTuple):
    """These are the images that are sought, of which more is known than a sketch."""

    strengths: np.ndarray  # (images, WAVES²), signed. Their sizes sum to 1.
    tones: np.ndarray

    def sketches(self) -> Sketches:
        return Sketches(np.packbits(self.strengths > 0, 1), self.tones)

    def take(self, rows: np.ndarray) -> "Waves":
        return Waves(self.strengths[rows], self.tones[rows])


def has_sketches(to: Preprocessing) -> bool:
    return (
        not to.depth
        and min(to.height, to.width) >= SMALLEST_SIDE
        and to.channels <= COLOUR_CHANNELS
    )


def waves_of(pieces: Iterable[np.ndarray], to: Preprocessing) -> Waves:
    """Takes prepared images."""
    down, across = (_cosines(side) for side in (to.height, to.width))
    found = [Waves(np.zeros((0, WAVES**2), "f2"), np.zeros((0, 2 + to.channels), "f"))]
    for piece in pieces:
        images = to.scaled(piece) / (4 if to.keeps_floats else 1)  # a deviation of about ¼ for all
        waves = (down @ images.mean(3) @ across.T).reshape(len(images), -1)
        waves[:, 0] = 0
        contrast = abs(waves).sum(1, keepdims=True)
        means = images.mean((1, 2))
        tones = np.hstack([contrast, means.mean(1, keepdims=True), means])
        found.append(Waves((waves / contrast.clip(1e-3)).astype("f2"), tones))
    return Waves(*map(np.concatenate, zip(*found, strict=True)))


def _cosines(side: int) -> np.ndarray:
    waves, places = np.ogrid[:WAVES, :side]
    return (np.cos(np.pi * waves * (places + 0.5) / side) * (waves < side) / side).astype("f")


def near_copies(sought: Waves, known: Sketches) -> Pairs:
    """Gives the rows of each pair of a sought image and a known one that it is a copy of.

    Only images of about the same brightness are compared, which saves most of the work.
    """
    levels, order = known.tones[:, 1], np.argsort(known.tones[:, 1], kind="stable")
    levels, pairs = levels[order], [(np.zeros(0, int), np.zeros(0, int))]
    by_level = np.argsort(sought.tones[:, 1], kind="stable")
    for start in range(0, len(by_level) * (len(order) > 1), BLOCK):
        own = sought.take(rows := by_level[start : start + BLOCK])
        first, last = np.searchsorted(levels, own.tones[[0, -1], 1] + (-MOST_SHIFT, MOST_SHIFT))
        spare = max(0, FEWEST_COMPARED - (last - first))
        others = order[max(0, first - spare) : last + spare]
        signs = 2 * np.unpackbits(known.signs[others], 1).astype("f") - 1
        agreement = own.strengths.astype("f") @ signs.T
        near = np.flatnonzero(agreement.max(1) > 1 - 2 * MOST_DIFFERENCE)
        differences, crowd = (1 - agreement[near]) / 2, min(CROWD, len(others) - 1)
        nearest = np.sort(np.partition(differences, crowd)[:, : crowd + 1])
        before, after = nearest[:, :-1], nearest[:, 1:]
        leads = (before < MOST_DIFFERENCE) & (after > LEAD * (before + NOISE))
        i, j = np.nonzero(differences <= np.where(leads, before, -1).max(1, keepdims=True))
        ours, theirs = own.tones[near[i]], known.tones[others[j]]
        contrasts = np.sort([ours[:, 0], theirs[:, 0]], 0)
        shifts = abs(ours - theirs)
        alike = (shifts[:, 1] < MOST_SHIFT) & (shifts[:, 2:] < MOST_TINT).all(1)
        alike &= contrasts[0] > LEAST_CONTRAST * contrasts[1]
        pairs.append((rows[near[i]][alike], others[j][alike]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return first, second
