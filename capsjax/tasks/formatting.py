"""Puts any task's labels and results into words and tables.

Each function serves every task as it stands. A task may register a version of its own.
"""

from functools import singledispatch
from itertools import zip_longest
from typing import Any

import numpy as np

from capsjax.data.examples import Identity
from capsjax.data.mask_files import IGNORED
from capsjax.errors import listing
from capsjax.tasks.base import Metrics, Statistics, Table, Task
from capsjax.tasks.classification import AUC, Classification, name_of, share
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.regression import Regression
from capsjax.tasks.segmentation import OVERLAPS, Segmentation


@singledispatch
def describe(task: Task, labels: np.ndarray) -> tuple[str, str]:
    """Gives a title and a line about the training labels, for the banner."""
    return "Targets", ", ".join(task.class_names)


@describe.register
def _(task: Classification, labels: np.ndarray) -> tuple[str, str]:
    sizes = zip(task.class_names, task.marks(labels).sum(0), strict=True)
    return "Classes", f"{task.num_outputs}: {listing(f'{name} ({n:,})' for name, n in sizes)}"


@describe.register
def _(task: MultiLabel, labels: np.ndarray) -> tuple[str, str]:
    title, line = describe.dispatch(Classification)(task, labels)
    return title, f"{line}; an image has {task.span}, and all must be right"


@describe.register
def _(task: Regression, labels: np.ndarray) -> tuple[str, str]:
    digits = 4 + task.shared_digits
    each = zip(task.class_names, labels.min(0), labels.max(0), task.mean, strict=True)
    spans = (
        f"{name} (from {low:.{digits + 2}g} to {high:.{digits + 2}g}, mean {mean:.{digits}g})"
        for name, low, high, mean in each
    )
    return "Regression", f"of {listing(spans)}"


@describe.register
def _(task: Segmentation, labels: np.ndarray) -> tuple[str, str]:
    counts = [np.bincount(mask.ravel(), minlength=IGNORED + 1) for mask in labels]
    shares = np.sum(counts, 0) / labels.size
    each = (f"{name} ({x:.1%})" for name, x in zip(task.class_names, shares, strict=False))
    ignored = f"; {shares[IGNORED]:.1%} of the pixels do not count" if shares[IGNORED] else ""
    ignored += f", as {task.ignored} is ignored" if task.ignored and ignored else ""
    background = "no class" if task.foreground.all() else task.background
    return (
        "Masks",
        f"{task.num_outputs} classes: {listing(each)}; {background} is the background{ignored}",
    )


@singledispatch
def convention(task: Task) -> str:
    """Says how the metrics are defined, where that is not plain."""
    return ""


@convention.register
def _(task: Classification) -> str:
    """Says which classes sensitivity, specificity and F1 are of."""
    if task.is_binary:
        return f"The positive class is {task.class_names[task.positive]!r}."
    return "AUC, sensitivity, specificity and F1 are means over the classes."


@convention.register
def _(task: Regression) -> str:
    return "Each metric is the mean of the targets' own." * (task.num_outputs > 1)


@convention.register
def _(task: Segmentation) -> str:
    background = f" All leave out the background, {task.background}." * (not task.foreground.all())
    return (
        "A class's metrics are means over the images that have it, truly or as predicted, and "
        "the overall ones are means over the classes. Pooled, they count all pixels. HD95 is the "
        "95th-percentile Hausdorff distance, in pixels, or for NIfTI files in millimetres."
        + background
    )


@singledispatch
def remarks(task: Task, summary: Metrics) -> str:
    """Gives any sentence that should follow a run's headline metric."""
    return ""


@remarks.register
def _(task: Classification, summary: Metrics) -> str:
    chance = summary.get("balanced_baseline")  # which a run of format 1 lacks
    return (
        (f"{convention(task)} " if "test_f1" in summary else "")
        + f"Majority-class baseline {summary['majority_baseline']:.2%}"
        + ("." if chance is None else f", and {chance:.2%} in balanced accuracy.")
    )


@remarks.register
def _(task: Regression, summary: Metrics) -> str:
    shown = (f"{x.title} {x.show(summary[f'mean_baseline_{x.name}'])}" for x in task.metrics)
    return f"{convention(task)} Predicting the training mean gives {', '.join(shown)}."


@remarks.register
def _(task: Segmentation, summary: Metrics) -> str:
    return convention(task)


@singledispatch
def assessment_tables(task: Task, measured: Metrics) -> list[tuple[str, Table]]:
    """Lays out the result of `assess` as tables, each under any caption."""
    table = [["", "model", "95% interval"]]
    for x in task.metrics:
        shown = x.show(measured[x.name]), x.show_range(measured[f"{x.name}_interval"])
        table.append([x.title[0].upper() + x.title[1:], *shown])
    tables, (noun, plural) = [(convention(task), table)], task.output_nouns
    if task.output_metrics and task.num_outputs > 1:
        rows = [[noun, *(x for y in task.output_metrics for x in (y.title, "95% interval"))]]
        for name, own in measured[plural].items():
            rows.append([name])
            for x in task.output_metrics:
                rows[-1] += x.show(own[x.name]), x.show_range(own[f"{x.name}_interval"])
        tables.append((f"Each {noun}", rows))
    return tables


@assessment_tables.register
def _(task: Classification, measured: Metrics) -> list[tuple[str, Table]]:
    ((_, overall),) = assessment_tables.dispatch(Task)(task, measured)
    baselines = [f"{measured[f'{x}_baseline']:.2%}" for x in ("majority", "balanced")]
    for row, cell in zip_longest(overall, ["majority-class baseline", *baselines]):
        row.append(cell or "")
    first = next(iter(measured["classes"].values()))
    each = [*map(share, ("precision", "recall", "specificity", "f1", "accuracy")), AUC]
    each = [x for x in each if x.name in first and not (x is AUC and task.is_binary)]
    rows = [["class", "images", *(x.title for x in each)]]
    for name, own in measured["classes"].items():
        rows.append([name, f"{own['examples']:,}", *(x.show(own[x.name]) for x in each)])
        rows.append(["", "", *(x.show_range(own[f"{x.name}_interval"]) for x in each)])
    tables = [(convention(task), overall), ("Each class, above its 95% intervals", rows)]
    if counts := measured["confusion_matrix"]:
        rows = [[name, *map(str, x)] for name, x in zip(task.class_names, counts, strict=True)]
        caption = "Confusion matrix: a row for each true class, a column for each prediction"
        tables.append((caption, [["", *task.class_names], *rows]))
    return tables


@assessment_tables.register
def _(task: MultiLabel, measured: Metrics) -> list[tuple[str, Table]]:
    (about, overall), *rest = assessment_tables.dispatch(Classification)(task, measured)
    caption = (
        "Accuracy needs all of an image's classes right, and label accuracy is the mean over "
        f"labels.\nBalanced accuracy is mean recall. {about}"
    )
    return [(caption, overall), *rest]


@assessment_tables.register
def _(task: Regression, measured: Metrics) -> list[tuple[str, Table]]:
    tables = assessment_tables.dispatch(Task)(task, measured)
    baselines = (x.show(measured[f"mean_baseline_{x.name}"]) for x in task.metrics)
    for row, cell in zip(tables[0][1], ["predicting the mean", *baselines], strict=True):
        row.append(cell)
    return tables


def how_groups_count(task: Task, combined: bool) -> str:
    if not combined:
        return "these are the means of the groups' own metrics"
    return (
        "each group's pixels count together"
        if task.labels_are_masks
        else "each group gets the mean of its predictions"
    )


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
    shown = task.metrics[: 1 if overall["combined"] and not task.labels_are_masks else None]
    own = [
        [name, f"{x['examples']:,}", *(y.show(x[y.name]) for y in shown)]
        for name, x in each.items()
    ]
    how = how_groups_count(task, overall["combined"])
    caption = f"With each of the {len(each):,} groups counted once, {how}."
    header = ["group", "examples", *(x.title for x in shown)]
    return [(caption, [["", "model", "95% interval"], *rows]), ("Each group", [header, *own])]


@singledispatch
def outcomes(task: Task, statistics: Statistics) -> dict[str, Any]:
    """Gives the columns that say how a model did on each example."""
    return {name: x for name, x in statistics.items() if x.ndim == 1}


@outcomes.register
def _(task: Classification, statistics: Statistics) -> dict[str, Any]:
    keys = {"label": "present", "prediction": "said"}
    named = {k: [name_of(x, task.class_names) for x in statistics[v]] for k, v in keys.items()}
    scores = zip(task.class_names, statistics["scores"].T, strict=True)
    return named | {f"score_{name}": x for name, x in scores}


@outcomes.register
def _(task: Segmentation, statistics: Statistics) -> dict[str, Any]:
    """An image that rightly has no object has no metrics."""
    return {
        x.name: np.where(np.isnan(statistics[x.name]), "", statistics[x.name].astype(str))
        for x in OVERLAPS
    }


@outcomes.register
def _(task: Regression, statistics: Statistics) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for index, name in enumerate(task.class_names):
        suffix = f"_{name}" * (task.num_outputs > 1)
        columns[f"label{suffix}"] = statistics["targets"][:, index]
        said = statistics["predictions"][:, index]
        columns[f"prediction{suffix}"] = [f"{x:.{7 + task.shared_digits}g}" for x in said]
    return columns


def outcome_table(task: Task, statistics: Statistics, identity: Identity) -> Table:
    """Gives a header, and a row for each example."""
    named = {"example": identity.ids, "group": identity.groups, **outcomes(task, statistics)}
    columns = {name: x for name, x in named.items() if x is not None}
    return [list(columns), *(list(map(str, x)) for x in zip(*columns.values(), strict=True))]


@singledispatch
def answers(task: Task, scores: np.ndarray) -> list[Metrics]:
    """Gives what `predict` prints for each example: any text, and then its "scores"."""
    return [{"scores": dict(zip(task.class_names, x, strict=True))} for x in scores.tolist()]


@answers.register
def _(task: Classification, scores: np.ndarray) -> list[Metrics]:
    pairs = zip(task.predict(scores), answers.dispatch(Task)(task, scores), strict=True)
    return [{"class": name_of(said, task.class_names), **answer} for said, answer in pairs]


@answers.register
def _(task: MultiLabel, scores: np.ndarray) -> list[Metrics]:
    names = np.array(task.class_names)
    pairs = zip(task.predict(scores), answers.dispatch(Classification)(task, scores), strict=True)
    return [{"class": x["class"], "classes": names[said].tolist(), **x} for said, x in pairs]


@answers.register
def _(task: Regression, scores: np.ndarray) -> list[Metrics]:
    return [{"values": answer["scores"]} for answer in answers.dispatch(Task)(task, scores)]
