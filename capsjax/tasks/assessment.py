"""Turns any task's statistics of a split into its metrics, their intervals and its baselines."""

from functools import partial, singledispatch

import numpy as np

from capsjax.errors import listing, warn
from capsjax.tasks.base import OF_CLASS, Metrics, Statistics, Task
from capsjax.tasks.by_group import by_group
from capsjax.tasks.classification import Classification, name_of
from capsjax.tasks.intervals import plain, with_intervals
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.regression import Regression
from capsjax.tasks.segmentation import Segmentation

CONSTANT = 1e-3  # predictions that vary by less than this share of the targets tell nothing apart


def statistics_on_host(task: Task, scores: np.ndarray, labels: np.ndarray) -> Statistics:
    return {name: np.asarray(x) for name, x in task.statistics(scores, labels).items()}


def metrics_of(task: Task, statistics: Statistics) -> Metrics:
    """Gives the metrics of a split. One that is undefined is None."""
    return plain(task.estimates(statistics, np.ones((1, _count(statistics)))))


def metrics_with_intervals(
    task: Task, statistics: Statistics, groups: np.ndarray | None
) -> Metrics:
    return with_intervals(partial(task.estimates, statistics), _count(statistics), groups)


@singledispatch
def collapse(task: Task, statistics: Statistics) -> str | None:
    """If a model gives every example the same answer, says which, as in "the one class 'a'"."""
    return None


@collapse.register
def _(task: Classification, statistics: Statistics) -> str | None:
    said, present = statistics["said"], statistics["present"]
    if (said == said[0]).all() and not (present == present[0]).all():
        return f"the one class {name_of(said[0], task.class_names)!r}"
    return None


@collapse.register
def _(task: Regression, statistics: Statistics) -> str | None:
    said, true = (np.ptp(statistics[key], 0) for key in ("predictions", "targets"))
    first = listing(f"{x:.4g}" for x in statistics["predictions"][0])
    return f"about {first}" if (said < CONSTANT * true).all() else None


@collapse.register
def _(task: Segmentation, statistics: Statistics) -> str | None:
    said, present = (statistics[key].any(0) for key in ("said", "present"))
    if said.sum() == 1 < present.sum():
        return f"the one class {task.class_names[said.argmax()]!r}"
    return None


@singledispatch
def assess(
    task: Task, statistics: Statistics, labels: np.ndarray, groups: np.ndarray | None = None
) -> Metrics:
    """Gives all that `evaluate` reports. A metric that is undefined is None."""
    if answer := collapse(task, statistics):
        warn(f"Every prediction is {answer}. Check the images, or train for longer.")
    measured = metrics_with_intervals(task, statistics, groups)
    keys = [key for key in measured if key.startswith(OF_CLASS)]
    if each := {key.removeprefix(OF_CLASS): measured.pop(key) for key in keys}:
        measured[task.output_nouns[1]] = {
            name: {key: values[index] for key, values in each.items()}
            for index, name in enumerate(task.class_names)
        }
    resampled = {} if groups is None else {"groups": len(np.unique(groups))}
    measured |= task.baselines(labels) | by_group(task, statistics, labels, groups)
    return {"examples": len(labels), **resampled, **measured}


@assess.register
def _(
    task: Classification,
    statistics: Statistics,
    labels: np.ndarray,
    groups: np.ndarray | None = None,
) -> Metrics:
    measured = assess.dispatch(Task)(task, statistics, labels, groups)
    for name, count in zip(task.class_names, task.marks(labels).sum(0).tolist(), strict=True):
        measured["classes"][name] = {"examples": count, **measured["classes"][name]}
    if task.is_binary:
        measured["positive_class"] = task.class_names[task.positive]
    return {**measured, "confusion_matrix": confusions(task, statistics["scores"], labels)}


@assess.register
def _(
    task: MultiLabel, statistics: Statistics, labels: np.ndarray, groups: np.ndarray | None = None
) -> Metrics:
    counts = labels.sum(1)
    if beyond := np.sum(counts != counts.clip(*task.label_counts)):
        warn(
            f"The run predicts {task.span} classes for each image, as in its training, so it "
            f"cannot match the {beyond:,} of {len(labels):,} images that have another number. "
            "Go by each class's metrics, or train on such images."
        )
    return assess.dispatch(Classification)(task, statistics, labels, groups)


def confusions(
    task: Classification, scores: np.ndarray, labels: np.ndarray
) -> list[list[int]] | None:
    """Counts images, with a row for each true class and a column for each prediction."""
    if isinstance(task, MultiLabel):
        return None
    from sklearn.metrics import confusion_matrix  # late, since it is slow to load

    classes = np.arange(task.num_outputs)
    return confusion_matrix(labels, task.predict(scores), labels=classes).tolist()


def _count(statistics: Statistics) -> int:
    return len(next(iter(statistics.values())))
