"""Gives a task's metrics for each group, and with the group as the unit, such as the patient."""

import numpy as np

from capsjax.tasks.base import OF_CLASS, Metrics, Statistics, Table, Task
from capsjax.tasks.class_metrics import ratio
from capsjax.tasks.intervals import plain, with_intervals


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
    combined = task.of_groups(statistics, labels, members)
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


def how_groups_count(task: Task, combined: bool) -> str:
    return task.groups_count if combined else "these are the means of the groups' own metrics"


def group_tables(task: Task, measured: Metrics) -> list[tuple[str, Table]]:
    """Lays out the result of `by_group`. The last table has a row for each group."""
    if "per_group" not in measured:
        return []
    overall, each = measured["per_group"], measured["each_group"]
    rows = [
        [x.title, x.show(overall[x.name]), x.show_range(overall[f"{x.name}_interval"])]
        for x in task.metrics
    ]
    # One prediction has no more than its error, or whether it is right.
    is_one_answer = overall["combined"] and task.groups_count == Task.groups_count
    shown = task.metrics[: 1 if is_one_answer else None]
    own = [
        [name, f"{x['examples']:,}", *(y.show(x[y.name]) for y in shown)]
        for name, x in each.items()
    ]
    how = how_groups_count(task, overall["combined"])
    caption = f"With each of the {len(each):,} groups counted once, {how}."
    header = ["group", "examples", *(x.title for x in shown)]
    return [(caption, [["", "model", "95% interval"], *rows]), ("Each group", [header, *own])]
