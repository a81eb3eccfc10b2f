"""Decides which pictures are kept as floats, and measures the channels by which they are scaled."""

from collections.abc import Iterable
from typing import Any

import numpy as np

COLOUR_CHANNELS = 4  # as in RGBA. Images with more are measurements, such as spectra.
ROUNDING = 1e-3  # by which floats that are meant to lie in [0, 1] may stray from it
# Rounding to a byte adds a deviation of 0.29 levels. That is under a tenth of one of 4 levels.
FAINT = 4 / 255
SAMPLED = 200  # pictures, which show well enough how much a usual one varies


def leaves_unit_range(array: np.ndarray) -> bool:
    if array.dtype.kind in "bui" or not array.size:
        return False
    return float(array.min()) < -ROUNDING or float(array.max()) > 1 + ROUNDING


def is_faint(array: np.ndarray) -> bool:
    """Tells whether floats in [0, 1] vary so little in some channel that bytes would flatten it."""
    if array.dtype.kind in "bui" or not array.size:
        return False
    sample = np.asarray(array[:: 1 + len(array) // SAMPLED], np.float64)
    were_bytes = (abs(sample - np.rint(sample * 255) / 255) < 1e-6).all((0, 1, 2))
    varies = np.ptp(sample, (0, 1, 2)) > 0
    return bool((varies & ~were_bytes & (np.median(sample.std((1, 2)), 0) < FAINT)).any())


def channel_statistics(pieces: Iterable[np.ndarray]) -> dict[str, tuple[float, ...]]:
    """Measures each channel of pieces that are (values, channels). NaN does not count.

    A constant channel has a deviation of 1.
    """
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


def standardised(x: np.ndarray) -> np.ndarray:
    """Gives each channel of one picture a mean of 0 and a variance of 1."""
    result = np.empty(x.shape, np.float32)
    for channel in range(x.shape[-1]):
        own = np.subtract(
            x[..., channel], np.float32(x[..., channel].mean(dtype=float)), result[..., channel]
        )
        own /= np.sqrt(sum(np.square(plane, dtype=float).sum() for plane in own) / own.size) or 1
    return result
