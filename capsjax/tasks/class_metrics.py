"""Each class's metrics against the rest, for many weightings of the examples at once.

`weights` is (draws, examples), other arguments are (examples, classes), and results are
(draws, classes). A metric that is undefined, such as the recall of an absent class, is NaN.
"""

import numpy as np

from capsjax.tasks.intervals import Estimates


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def mean_over(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Averages each draw over the classes that are `counted`, and whose metric is defined."""
    counted = counted & ~np.isnan(values)
    return ratio(np.sum(values, 1, where=counted), counted.sum(1))


def counted_metrics(weights: np.ndarray, present: np.ndarray, said: np.ndarray) -> Estimates:
    """Gives the metrics that depend on the predictions alone."""
    true, claimed, found = (weights @ x.astype(float) for x in (present, said, present & said))
    absent = weights.sum(1, keepdims=True) - true
    return {
        "precision": ratio(found, claimed),
        "precision_trials": claimed,
        "recall": ratio(found, true),
        "recall_trials": true,
        "specificity": ratio(absent - (claimed - found), absent),
        "specificity_trials": absent,
        "f1": ratio(2 * found, true + claimed),
    }


def areas(weights: np.ndarray, present: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Gives the area under the ROC curve: the share of (positive, negative) pairs that the scores
    put in order, with a tie as half. scikit-learn's would sort the scores again for each draw.
    """
    from scipy import sparse  # late, since it is slow to load

    columns, results = np.ascontiguousarray(weights.T), []
    for positive, score in zip(present.T, scores.T, strict=True):
        # Each score of a positive example has an odd rung, and the gaps between have even ones.
        levels = np.unique(score[positive])
        rungs = np.searchsorted(levels, score, "left") + np.searchsorted(levels, score, "right")
        size = 2 * len(levels) + 1
        places = rungs + size * positive, np.arange(len(score))
        tally = sparse.csr_array((np.ones(len(score)), places), shape=(2 * size, len(score)))
        negatives, positives = np.split(tally @ columns, 2)
        in_order = np.sum(positives * (negatives.cumsum(0) - negatives / 2), 0)
        results.append(ratio(in_order, positives.sum(0) * negatives.sum(0)))
    return np.transpose(results)
