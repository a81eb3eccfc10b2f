"""Finds the range by which to scale deep pixels, in spite of hot pixels and no-data values."""

from collections.abc import Iterable

import numpy as np

from capsjax.errors import warn

SAMPLED_PICTURES, SAMPLED_PIXELS = 500, 2**15  # enough to see the usual range, in 130 MB at most
MARKERS = 3  # values at either end that may stand for "no data"
MARKER_GAP = 32  # spans of the other values: so far off, it would leave them under 8 levels of 256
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
