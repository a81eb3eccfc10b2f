"""Compares one whole prediction with its mask, at the mask's own size."""

from collections.abc import Iterable

import numpy as np

from capsjax.data.formats.masks import IGNORED

# The AUC counts scores in this many steps of their logit, which gives it to about four decimals.
STEPS, LARGEST_LOGIT = 4096, 16
PERCENTILE = 95


def compare(
    slabs: Iterable[np.ndarray],
    mask: np.ndarray,
    foreground: np.ndarray,
    spacing: tuple[float, ...] | None,
) -> dict[str, np.ndarray]:
    """Gives a number for each class under each name. One that is undefined is NaN.

    Args:
      slabs: the scores, (rows, ..., classes), in runs of their first axis.
    """
    count, start = len(foreground), 0
    said, tallies = np.empty(mask.shape, np.uint8), np.zeros((count, 2, STEPS))
    confusions = np.zeros((count, count), int)
    for slab in slabs:
        own, rows = mask[start : start + len(slab)], slice(start, start := start + len(slab))
        said[rows] = slab.argmax(-1)
        counted = own != IGNORED
        true, scores = own[counted].astype(int), slab[counted]
        confusions += np.bincount(true * count + said[rows][counted], minlength=count**2).reshape(
            count, count
        )
        totals = scores.sum(1)
        for index in np.flatnonzero(foreground):
            ratios = scores[:, index].clip(1e-30) / (totals - scores[:, index]).clip(1e-30)
            steps = (
                ((np.log(ratios) / LARGEST_LOGIT + 1) * STEPS / 2).clip(0, STEPS - 1).astype(int)
            )
            tallies[index] += np.bincount(
                steps + STEPS * (true == index), minlength=2 * STEPS
            ).reshape(2, -1)
    said[mask == IGNORED] = IGNORED
    absent, present = tallies.swapaxes(0, 1)
    pairs = present.sum(1) * absent.sum(1)
    in_order = np.sum(present * (absent.cumsum(1) - absent / 2), 1)
    measured = {
        "present": confusions.sum(1),
        "said": confusions.sum(0),
        "found": confusions.diagonal(),
    }
    occurs = foreground & (measured["present"] + measured["said"] > 0)
    distances = [
        hausdorff(mask == i, said == i, spacing) if x else np.nan for i, x in enumerate(occurs)
    ]
    return measured | {
        "auc": in_order / np.where(pairs > 0, pairs, np.nan),
        "hd95": np.array(distances),
    }


def hausdorff(true: np.ndarray, said: np.ndarray, spacing: tuple[float, ...] | None) -> float:
    """Gives the larger of two 95th percentiles: of the distances from each outline to the other.

    If one is empty, it gives the picture's diagonal, so that a miss never improves the mean.
    """
    from scipy import ndimage, spatial  # late, since they are slow to load

    steps = np.array(spacing or [1] * true.ndim, float)
    if not (true.any() and said.any()):
        return float(np.linalg.norm(steps * true.shape))
    (box,) = ndimage.find_objects((true | said).view(np.uint8))
    outlines = [np.argwhere(x[box] & ~ndimage.binary_erosion(x[box])) * steps for x in (true, said)]
    directed = (spatial.KDTree(x).query(y)[0] for x, y in (outlines, outlines[::-1]))
    return float(max(np.percentile(x, PERCENTILE) for x in directed))
