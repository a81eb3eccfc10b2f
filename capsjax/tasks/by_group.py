"""Gives a task's metrics for each group, and with the group as the unit, such as the patient."""

from functools import singledispatch
from typing import Any

import numpy as np

from capsjax.tasks.base import OF_CLASS, Metrics, Statistics, Task
from capsjax.tasks.class_metrics import ratio
from capsjax.tasks.classification import Classification
from capsjax.tasks.intervals import plain, with_intervals
from capsjax.tasks.regression import Regression
from capsjax.tasks.segmentation import Segmentation


def by_group(
    task: Task, statistics: Statistics, labels: np.ndarray, groups: np.ndarray | None
) -> Metrics:
    """Gives "each_group", the metrics of each one's own examples, and "per_group".

    Those count each group once. If its examples share one label, it gets one prediction, the mean
    of theirs, and "combined" is true. Otherwise, they are the means of the groups' own metrics.
    """
    if groups is None:
        return {}
    names, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(group_of, kind="stable"), np.cumsum(sizes)[:-1])
    metrics = [x.name for x in task.metrics]
    combined = combine(task, statistics, labels, members)
    if combined is None:
        parts = ({name: x[rows] for name, x in statistics.items()} for rows in members)
    else:
        parts = (
            {name: x[row : row + 1] for name, x in combined.items()} for row in range(len(names))
        )
    ones = np.ones((1, sizes.max()))
    each = [task.estimates(x, ones[:, : len(next(iter(x.values())))]) for x in parts]
    own = {name: np.concatenate([x[name] for x in each]) for name in metrics}

    def estimate(weights: np.ndarray) -> dict[str, np.ndarray]:
        if combined is None:
            return {
                name: ratio(weights @ np.nan_to_num(x), weights @ ~np.isnan(x))
                for name, x in own.items()
            }
        return {
            name: x
            for name, x in task.estimates(combined, weights).items()
            if not name.startswith(OF_CLASS)
        }

    rows = zip(names.tolist(), sizes.tolist(), map(plain, each), strict=True)
    return {
        "per_group": {
            "combined": combined is not None,
            **with_intervals(estimate, len(names), None),
        },
        "each_group": {
            name: {"examples": size, **{key: x[key] for key in metrics}} for name, size, x in rows
        },
    }


@singledispatch
def combine(
    task: Task, statistics: Statistics, labels: np.ndarray, members: list[np.ndarray]
) -> Statistics | None:
    """Gives the statistics of each group as one example, if it can be taken for one."""
    return None


@combine.register(Classification)
@combine.register(Regression)
def _(task: Task, statistics: Statistics, labels: Any, members: list[Any]) -> Any:
    if any((labels[rows] != labels[rows[0]]).any() for rows in members):
        return None
    scores = statistics["scores" if "scores" in statistics else "predictions"]
    means = np.array([scores[rows].mean(0) for rows in members])
    found = task.statistics(means, labels[[rows[0] for rows in members]])
    return {name: np.asarray(x) for name, x in found.items()}


@combine.register
def _(
    task: Segmentation, statistics: Statistics, labels: np.ndarray, members: list[np.ndarray]
) -> Any:
    """The pixels of a group's images count together, as those of a volume's slices should."""

    def summed(values: Any) -> np.ndarray:
        totals: Any = [np.nansum(values[rows], 0) for rows in members]
        return np.array(totals)

    sums = {name: summed(x) for name, x in statistics.items()}
    for name in ("auc", "hd95"):  # which cannot be added up, and are means over the images
        sums[name] = ratio(sums[name], summed(~np.isnan(statistics[name])))
    return sums | task.of_each_image(sums)
