"""Turns any task's statistics of a split into its metrics, their intervals and its baselines."""

from functools import partial

import numpy as np

from capsjax.data.stored import Identity
from capsjax.errors import warn
from capsjax.tasks.base import OF_CLASS, Metrics, Statistics, Table, Task
from capsjax.tasks.by_group import by_group
from capsjax.tasks.intervals import plain, with_intervals


def statistics_on_host(task: Task, scores: np.ndarray, labels: np.ndarray) -> Statistics:
    return {name: np.asarray(x) for name, x in task.statistics(scores, labels).items()}


def metrics_of(task: Task, statistics: Statistics) -> Metrics:
    """Gives the metrics of a split. One that is undefined is None."""
    return plain(task.estimates(statistics, np.ones((1, _count(statistics)))))


def metrics_with_intervals(
    task: Task, statistics: Statistics, groups: np.ndarray | None
) -> Metrics:
    return with_intervals(partial(task.estimates, statistics), _count(statistics), groups)


def assess(
    task: Task, statistics: Statistics, labels: np.ndarray, groups: np.ndarray | None = None
) -> Metrics:
    """Gives all that `evaluate` reports. A metric that is undefined is None."""
    if answer := task.collapse(statistics):
        warn(f"Every prediction is {answer}. Check the images, or train for longer.")
    measured = metrics_with_intervals(task, statistics, groups)
    keys = [key for key in measured if key.startswith(OF_CLASS)]
    if each := {key.removeprefix(OF_CLASS): measured.pop(key) for key in keys}:
        measured[task.output_nouns[1]] = {
            name: {key: values[index] for key, values in each.items()}
            for index, name in enumerate(task.class_names)
        }
    resampled = {} if groups is None else {"groups": len(np.unique(groups))}
    measured |= task.baselines(statistics) | by_group(task, statistics, labels, groups)
    return task.assessed({"examples": len(labels), **resampled, **measured}, statistics, labels)


def outcome_table(task: Task, statistics: Statistics, identity: Identity) -> Table:
    """Gives a header, and a row for each example."""
    named = {"example": identity.ids, "group": identity.groups, **task.outcomes(statistics)}
    columns = {name: x for name, x in named.items() if x is not None}
    return [list(columns), *(list(map(str, x)) for x in zip(*columns.values(), strict=True))]


def _count(statistics: Statistics) -> int:
    return len(next(iter(statistics.values())))
