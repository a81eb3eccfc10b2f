"""Scores whole pictures with a network of one size, in memory that does not grow with the classes.

Windows slide over a picture and overlap. Each pixel gets the mean of their scores, in which a
window counts less towards its edges, where it sees less. The result comes in slabs along the first
axis.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from capsjax.data.formats.images import Header
from capsjax.data.patches import cut_out, full_scale
from capsjax.data.pictures import Picture, title_of
from capsjax.data.preprocess import Preprocessing
from capsjax.data.resampling import resampled_slabs
from capsjax.errors import IN_SHELL, CapsjaxError, by

# The share of a window by which the next one moves on, by the number of axes. With a half, each
# voxel of a volume would be computed eight times.
STRIDES = {2: 0.5, 3: 0.75}
SPREAD = 1 / 8  # of a window's side: the deviation of the bell that weights it, as in nnU-Net
FAR = 1.5  # times the training pictures' size. Augmentation prepares a network for less.
Slabs = Iterator[np.ndarray]


class Whole(NamedTuple):
    """One picture, prepared at the size at which windows slide over it.

    Attributes:
      sides: the size at which its scores are wanted.
      mask: its true mask at the picture's size, if the network is to be told.
    """

    image: np.ndarray
    sides: tuple[int, ...]
    mask: np.ndarray | None = None


def working_size(
    picture: Picture, header: Header, to: Preprocessing, resize: bool | None
) -> tuple[int, ...]:
    """Says to which size a picture is brought. `resize` is as for `Run.predict`."""
    if len(header.sides) != len(to.sides):
        return to.sides  # at which preparing it says what is wrong
    if resize is None and not to.windowed and to.given_lengths and header.sides != to.sides:
        least, most = to.given_lengths
        if not least / FAR <= max(header.sides) <= most * FAR:
            flags = (
                ("--resize", "--no-resize") if IN_SHELL.get() else ("resize=True", "resize=False")
            )
            name = title_of(picture)
            raise CapsjaxError(
                f"{name} is {by(header.sides)}, and the run trained on about "
                f"{by(to.given_sides or ())}. If it shows the same view at another resolution, "
                f"pass {flags[0]}. If it shows more or less at the same scale, pass {flags[1]}."
            )
    if resize or (resize is None and not to.windowed):
        return to.given_sides if to.windowed and to.given_sides else to.sides
    return full_scale(picture, header, to)


def window_starts(
    sides: tuple[int, ...], window: tuple[int, ...], stride: float = 0
) -> list[list[int]]:
    """Spreads windows evenly along each axis. Each moves on by at most the share `stride`."""
    rooms = np.maximum(np.subtract(sides, window), 0)
    counts = 1 + np.ceil(rooms / ((stride or STRIDES[len(window)]) * np.array(window)))
    return [
        np.linspace(0, x, int(n)).round().astype(int).tolist()
        for x, n in zip(rooms, counts, strict=True)
    ]


def slide(
    pictures: Iterable[Whole],
    window: tuple[int, ...],
    score: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
    batch_size: int,
) -> Iterator[Slabs]:
    """Gives the scores of each picture, which must be read to their end before the next.

    Args:
      score: takes up to `batch_size` windows, which may be of several pictures, and any masks.
    """
    waiting: deque[Whole] = deque()

    def windows() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        for whole in pictures:
            waiting.append(whole._replace(image=np.broadcast_to(0, whole.image.shape), mask=None))
            for corner in itertools.product(*window_starts(whole.image.shape[:-1], window)):
                mask = (
                    None if whole.mask is None else cut_out(whole.mask, corner, window, True).copy()
                )
                yield cut_out(whole.image, corner, window).copy(), mask

    def scored(source: Iterator) -> Iterator[np.ndarray]:
        while batch := list(itertools.islice(source, batch_size)):
            images, masks = zip(*batch, strict=True)
            yield from score(np.stack(images), None if masks[0] is None else np.stack(masks))

    results = scored(windows())
    for first in results:
        image, sides, _ = waiting.popleft()
        slabs = _blended(itertools.chain([first], results), image.shape[:-1], window)
        yield resampled_slabs(slabs, image.shape[:-1], sides)


def _blended(
    scores: Iterator[np.ndarray], sides: tuple[int, ...], window: tuple[int, ...]
) -> Slabs:
    starts, bells = window_starts(sides, window), []
    for side, size, own in zip(sides, window, starts, strict=True):
        bell = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / (SPREAD * size)) ** 2)[:side]
        total = np.zeros(side)
        for at in own:
            total[at : at + size] += bell
        bells.append({at: (bell / total[at : at + size]).astype(np.float32) for at in own})
    slab = None
    for top, following in zip(starts[0], [*starts[0][1:], sides[0]], strict=True):
        for corner in itertools.product([top], *starts[1:]):
            weights = reduce(
                np.multiply.outer, (x[at] for x, at in zip(bells, corner, strict=True))
            )
            part = next(scores)[tuple(map(slice, weights.shape))]
            if slab is None:
                slab = np.zeros((len(weights), *sides[1:], part.shape[-1]), np.float32)
            place = (slice(at, at + size) for at, size in zip(corner[1:], window[1:], strict=True))
            slab[:, *place] += part * weights[..., None]
        assert slab is not None
        done = following - top
        yield slab[:done].copy()
        slab[:-done], slab[-done:] = slab[done:], 0
