"""Decides whether pictures are kept as bytes or as floats, and measures how they are scaled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from capsjax.data.formats.images import Decoding
from capsjax.data.pictures import COLOUR_CHANNELS, Chosen, Picture, Pictures, sample_of, whole_of
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.groups import tells
from capsjax.data.preprocess import (
    HUGE,
    MARKERS,
    Preprocessing,
    headers_of,
    in_parallel,
    is_marker,
    may_be_bytes,
)
from capsjax.data.shapes import leaves_unit_range
from capsjax.errors import CapsjaxError, listing, setting

# Rounding to a byte adds a deviation of 0.29 levels. That is under a tenth of one of 4 levels.
FAINT = 4 / 255
SAMPLED_PICTURES, SAMPLED_VALUES = 500, 2**22  # enough to see the usual range, in 32 MB
STRAYS = 3  # values at either end of a channel, or pixels of an image, that the usual range omits
FAR = 32  # spans of the usual range: a float so far off would dwarf all the others
FAR_IN_BYTES = 3  # and a pixel so far off would leave the others under 64 levels of a byte
UNLIKE_SCANS = 3  # if volumes' values differ by this factor, their units may be arbitrary
HOUNSFIELD = -100  # below which fat and air lie in CT, and nothing does in MRI


def decide_scaling(
    train: list[Pictures],
    others: list[Pictures],
    kinds: np.ndarray,
    to: Preprocessing,
    found: Findings,
) -> Preprocessing:
    """Measures the pictures of `train`, whose labels `kinds` numbers. The others must only fit."""
    how, keys = to.decoding, found.keys
    to = replace(to, value_range=None, mean=None, deviation=None, lowest=None, highest=None)
    arrays = [x for x in map(whole_of, train + others) if isinstance(x, np.ndarray) and x.size]
    of_files = [x for x in train + others if not isinstance(whole_of(x), np.ndarray)]
    headers = [x for own in of_files for x in headers_of(own, how)]
    are_spectra = any(x.channels > COLOUR_CHANNELS and x.deep for x in headers)
    are_spectra |= any(x.shape[-1] > COLOUR_CHANNELS and x.dtype != np.uint8 for x in arrays)
    are_floats = any(map(leaves_unit_range, arrays)) or any(map(_is_faint, arrays[:1]))
    pictures: Pictures = _joined(train)
    if keys.scaling == "each" or (to.depth and headers and _have_own_units(pictures, how, found)):
        if not to.depth:
            raise CapsjaxError(f"{setting('data.scaling', 'each')} is for volumes. Leave it out.")
        found.decide("scaling", "their values differ too much to be in the same units")
        mean, deviation = (0,) * to.channels, (1,) * to.channels
        return replace(to, mean=mean, deviation=deviation, each_standardised=True)
    if to.depth or to.signal_length or are_spectra or are_floats:
        found.decide("scaling", "bytes would lose some of the values")
        return replace(to, **_statistics(pictures, kinds, to.channels, how, found, others))
    if to.channels == 3 and not (keys.channels or to.pages) and _are_grey(train + others, how):
        to = replace(to, channels=1)
    found.decide("scaling", "the values are bytes, or floats from 0 to 1")
    are_wide = any(x.dtype.kind in "ui" and x.dtype != np.uint8 for x in arrays)
    if are_wide or any(x.deep for x in headers):
        return replace(to, value_range=_range_of([pictures, *others], kinds, how, found))
    return to


def _range_of(
    blocks: list[Pictures], kinds: np.ndarray, how: Decoding, found: Findings
) -> tuple[float, float] | None:
    """Measures the pictures of over 8 bits in the first block that has any, from training on."""
    for own in blocks:
        if len(rows := np.flatnonzero([x.deep for x in headers_of(own, how)])):
            found.decide("scaling", "that is the range of the training images")
            labels = kinds[rows] if own is blocks[0] else None
            measured = _statistics(Chosen(own, rows), labels, None, how, found)
            (low,), (high,) = measured["lowest"], measured["highest"]
            is_whole = not measured["clips"] and "no data" not in found.reasons["scaling"]
            if not (is_whole and may_be_bytes(own[rows[0]]) and low >= 0 and 1 < high <= 255):
                return low, high if high > low else low + 1
            found.decide("scaling", "the values are whole numbers that fit in bytes")
            break
    return None


def _joined(blocks: list[Pictures]) -> Pictures:
    return blocks[0] if len(blocks) == 1 else [x for own in blocks for x in own]


def _are_grey(blocks: list[Pictures], how: Decoding) -> bool:
    def is_grey(picture: Picture) -> bool:
        return bool(((x := how.pixels(picture))[..., :3] == x[..., :1]).all())

    firsts = (is_grey(x[0]) for x in blocks)  # which settle it at once for most colour images
    return all(firsts) and all(all(in_parallel(is_grey, x, "Scanning")) for x in blocks)


def _is_faint(array: np.ndarray) -> bool:
    """Tells whether floats in [0, 1] vary so little in some channel that bytes would flatten it."""
    if array.dtype.kind in "bui":
        return False
    sample = np.asarray(array[:: 1 + len(array) // SAMPLED_PICTURES], np.float64)
    were_bytes = (abs(sample - np.rint(sample * 255) / 255) < 1e-6).all((0, 1, 2))
    varies = np.ptp(sample, (0, 1, 2)) > 0
    return bool((varies & ~were_bytes & (np.median(sample.std((1, 2)), 0) < FAINT)).any())


def _have_own_units(volumes: Pictures, how: Decoding, found: Findings) -> bool:
    """Standardising each volume takes away its level, which in CT is what the scan measures."""
    if found.keys.scaling:
        return False
    each = (how.pixels(x)[::2, ::2, ::2] for x in sample_of(volumes, 64))
    ends = (np.nanpercentile(np.where(np.isin(x, MARKERS), 0, x), [1, 99]) for x in each)
    lows, highs = np.transpose(list(ends))
    is_ct = lows.min() < HOUNSFIELD and highs.max() < 2**12  # which has 12 bits
    if is_ct or any(x.max() <= UNLIKE_SCANS * x.min() for x in (highs - lows, highs)):
        return False
    if found.task != "segmentation":
        found.ask(
            f"The volumes' bright values run from {highs.min():.4g} to {highs.max():.4g}. If their "
            f"units are arbitrary, as in MRI, set {setting('data.scaling', 'each')}. If the level "
            f"is a measurement, as in CT, set {setting('data.scaling', 'shared')}."
        )
    return True


def _usual_range(sample: list[np.ndarray], of_images: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gives each channel's range without markers and stray values, or an image's stray pixels."""
    ends = []
    for channel in range(sample[0].shape[1]):
        each = [x[(abs(x) < HUGE) & ~np.isin(x, MARKERS)] for x in (y[:, channel] for y in sample)]
        each = [np.sort(x)[STRAYS - 1 : 1 - STRAYS] for x in each] if of_images else each
        values = np.unique(np.concatenate(each))
        skipped = STRAYS if len(values) > 4 * STRAYS and not of_images else 0
        ends.append(values[[skipped, -1 - skipped]] if len(values) else np.zeros(2))
    low, high = np.transpose(ends)
    return low, high


def _statistics(
    pictures: Pictures,
    kinds: np.ndarray | None,
    channels: int | None,
    how: Decoding,
    found: Findings,
    others: Sequence[Pictures] = (),
) -> dict[str, Any]:
    """Measures each channel, or if `channels` is None, all together. "No data" does not count.

    The `others` are only searched for values that lie far off.
    """

    def values(picture: Picture) -> np.ndarray:
        pixels = how.pixels(picture)
        if channels and pixels.shape[-1] != channels:
            cause = f"{picture} has {pixels.shape[-1]} channels, and others have {channels}"
            raise CapsjaxError(f"{cause}. Save them alike.")
        return pixels.reshape(-1, channels or 1)

    choice, chosen = found.keys.scaling, sample_of(pictures, SAMPLED_PICTURES)
    markers, marked = set[float](), list[bool]()
    # An odd stride does not fall in step with the channels or the width of most images.
    whole = map(values, chosen)
    sample = [x[:: x.size * len(chosen) // SAMPLED_VALUES | 1].astype(float) for x in whole]
    low, high = _usual_range(sample, not channels)
    span = np.where(high > low, high - low, np.inf)

    def pieces() -> Iterator[np.ndarray]:
        step = max(1, SAMPLED_VALUES // values(pictures[0]).size)
        for start in range(0, len(pictures), step):
            each = [values(pictures[n]) for n in range(start, min(start + step, len(pictures)))]
            piece = np.concatenate(each, dtype=np.float64)
            is_out = is_marker(piece, low, high) & (choice != "full")
            if choice == "clip":
                is_out |= abs(piece - piece.clip(low, high)) > span
            markers.update(np.unique(piece[is_out])[:10].tolist())
            starts = np.cumsum([0, *map(len, each)])[:-1]
            marked.extend(np.logical_or.reduceat(is_out.any(1), starts))
            yield np.where(is_out, np.nan, piece)

    measured = _moments(pieces())
    ends = np.array([measured["lowest"], measured["highest"]])
    for x in (values(x) for own in others for x in sample_of(own, SAMPLED_PICTURES)):
        x = np.where(is_marker(x, low, high), np.nan, x)
        ends = np.array([np.fmin(ends[0], np.fmin.reduce(x)), np.fmax(ends[1], np.fmax.reduce(x))])
    is_far = abs(ends - ends.clip(low, high)) > (FAR if channels else FAR_IN_BYTES) * span
    far = np.unique(ends[is_far]).tolist()
    # A value that saturates most pictures, or those of one class, may be what they are about.
    is_telling = kinds is not None and any(marked) and tells(np.array(marked, int), kinds)
    if is_telling or (max(markers, default=0) > high.max() and np.mean(marked) > 0.5):
        far += sorted(markers)
    if far and choice not in ("full", "clip"):
        found.ask(
            f"Nearly all values lie from {low.min():g} to {high.max():g}, but some are "
            f"{listing((f'{x:g}' for x in far), 3)}. If those are faults or stand for no data, set "
            f"{setting('data.scaling', 'clip')}. If they are measurements, set "
            f"{setting('data.scaling', 'full')}."
        )
    elif markers:
        named = listing((f"{x:g}" for x in sorted(markers)), 3)
        found.add("scaling", f"{named} count as no data, and go to the nearer end")
    if any(np.isnan(x).any() for x in sample) and not found.keys.signals:
        found.add("scaling", "NaN counts as 0, or as the nearest value to that")
    return measured | {"clips": choice == "clip"}


def _moments(pieces: Iterator[np.ndarray]) -> dict[str, Any]:
    """Takes pieces of (values, channels). NaN does not count. A constant's deviation is 1."""
    origin: Any = None
    sums, ends = np.zeros((3, 1)), []
    for piece in pieces:
        origin = np.nan_to_num(piece[0]) if origin is None else origin  # nearby, to keep precision
        ends += [np.fmin.reduce(piece), np.fmax.reduce(piece)]
        known = ~np.isnan(piece)
        piece = np.where(known, piece - origin, 0)
        sums = sums + np.array([known.sum(0), piece.sum(0), np.square(piece).sum(0)])
    count, total, squares = sums
    mean = total / count.clip(1)
    deviation = np.sqrt(np.maximum(squares / count.clip(1) - mean**2, 0))
    measured = {
        "mean": origin + mean,
        "deviation": np.where(deviation > np.finfo(np.float32).tiny, deviation, 1),
        "lowest": np.nan_to_num(np.fmin.reduce(ends)),
        "highest": np.nan_to_num(np.fmax.reduce(ends)),
    }
    return {name: tuple(x.tolist()) for name, x in measured.items()}
