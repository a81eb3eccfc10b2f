"""Changes the size of an array of any number of axes, whole or a slab at a time."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

SLAB_VALUES = 2**23  # which take 32 MB


def _weights(old: int, new: int) -> Any:
    """Gives the sparse (new, old) of linear interpolation, which averages where it shrinks."""
    from scipy import sparse  # late, since it is slow to load

    centres, reach = (np.arange(new)[:, None] + 0.5) * old / new - 0.5, max(1, old / new)
    columns = np.ceil(centres - reach).astype(int) + np.arange(int(2 * reach) + 1)
    shares = (1 - abs(columns - centres) / reach).clip(0) * ((columns >= 0) & (columns < old))
    rows, taps = np.nonzero(shares)
    shares = (shares / shares.sum(1, keepdims=True)).astype(np.float32)
    return sparse.csr_array((shares[rows, taps], (rows, columns[rows, taps])), (new, old))


def _along(weights: Any, x: np.ndarray, axis: int) -> np.ndarray:
    lines = np.moveaxis(x, axis, 0)
    return np.moveaxis(
        (weights @ lines.reshape(len(lines), -1)).reshape(-1, *lines.shape[1:]), 0, axis
    )


def resampled(x: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Takes floats, (*sides, channels)."""
    for axis, side in enumerate(sides):
        x = x if x.shape[axis] == side else _along(_weights(x.shape[axis], side), x, axis)
    return x


def resampled_slabs(
    slabs: Iterable[np.ndarray], old: tuple[int, ...], new: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Does the same for an array that comes, and goes, in runs of its first axis."""
    if old == new:
        yield from slabs
        return
    down = _weights(old[0], new[0])
    firsts, lasts = down.indices[down.indptr[:-1]], down.indices[down.indptr[1:] - 1]
    held: list[np.ndarray] = []
    start = done = 0
    for slab in slabs:
        rows = np.concatenate([*held, slab])
        end, step = start + len(rows), max(1, SLAB_VALUES // (prod(new[1:]) * slab.shape[-1]))
        ready = int(np.searchsorted(lasts, end))
        for first in range(done, ready, step):
            part = _along(down[first : min(first + step, ready), start:end], rows, 0)
            yield resampled(part, (len(part), *new[1:]))
        kept = min(end, firsts[ready]) if ready < new[0] else end
        held, start, done = [rows[kept - start :]], kept, ready
