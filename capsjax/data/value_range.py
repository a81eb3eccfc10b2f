"""Finds the range of deep pixels and of floats, in spite of hot pixels and no-data values."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from capsjax.errors import warn

SAMPLED_PICTURES, SAMPLED_PIXELS = 500, 2**15  # enough to see the usual range, in 130 MB at most
MARKERS = 3  # values at either end that may stand for "no data"
MARKER_GAP = 32  # spans of the other values: so far off, it would leave them under 8 levels of 256
# Programs write these for "no data", so they count as that from one span away.
USUAL_MARKERS = (-99999, -32768, -32767, -9999, -999, -99, 9999, 32767, 65535, 99999)
SAMPLED_VALUES = 2**22  # of floats, which take 32 MB
HOT_PIXELS = 2  # in each image's sample. Anything smaller than this is no object


def usable_range(low: float, high: float, sample: Iterable[np.ndarray]) -> tuple[float, float]:
    """Gives (low, high), less either end that would take most of the range from other pixels."""
    # An odd stride does not fall in step with the channels or the width of most images.
    images = [x.ravel()[:: x.size // SAMPLED_PIXELS | 1].astype(np.float64) for x in sample]
    values = np.unique(np.concatenate(images))
    if len(values) > 4 * MARKERS:
        first, last = values[MARKERS], values[-1 - MARKERS]
        images = [x[abs(x - x.clip(first, last)) < MARKER_GAP * (last - first)] for x in images]
    ends = [np.sort(x)[[HOT_PIXELS, -1 - HOT_PIXELS]] for x in images if len(x) > 2 * HOT_PIXELS]
    if not ends or not (span := np.ptp(ends)):
        return low, high
    usual_low, usual_high = float(np.min(ends)), float(np.max(ends))
    kept = (
        low if usual_low - low < span else usual_low,
        high if high - usual_high < span else usual_high,
    )
    if kept != (low, high):
        warn(
            f"Pixels run from {low:g} to {high:g}, but the extremes look like hot pixels or "
            f"no-data values. Scaling from {kept[0]:g} to {kept[1]:g}, and clipping the rest."
        )
    return kept


def usual_ends(sample: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives each channel's range in `count` pictures, less the values that may mean "no data"."""
    rows = [x.reshape(-1, x.shape[-1])[:: x.size * count // SAMPLED_VALUES | 1] for x in sample]
    ends = []
    for channel in np.concatenate(rows, dtype=np.float64).T:
        values = np.setdiff1d(channel[~np.isnan(channel)], USUAL_MARKERS)
        values = values[abs(values) < 1e30]  # which leaves out float32's own limits
        skipped = MARKERS * (len(values) > 4 * MARKERS)
        ends.append(values[[skipped, -1 - skipped]] if len(values) else np.zeros(2))
    low, high = np.transpose(ends)
    return low, high


def is_no_data(x: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Marks the values of (..., channels) that are too far outside their channel's usual range."""
    low, high = (np.reshape(end, (*[1] * (x.ndim - 1), -1)) for end in (low, high))
    gap, span = abs(x - np.clip(x, low, high)), np.where(high > low, high - low, np.inf)
    if not (is_far := gap > span).any():
        return is_far
    return (gap > MARKER_GAP * span) | (is_far & np.isin(x, USUAL_MARKERS))
