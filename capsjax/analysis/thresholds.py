"""Shows what each threshold on a class's score would give: ROC and precision-recall curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from sklearn import metrics

from capsjax.analysis.drawing import panels, short, styled
from capsjax.analysis.probe import checked_labels, classifier, scores_of
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run

MOST_DRAWN = 10  # classes, as many as have colours that a reader can tell apart


class Curve(NamedTuple):
    """Describes one class against the rest.

    Attributes:
      label: the index of the class.
      x, y: false and true positive rates, or recall and precision.
      area: the AUC, or the average precision.
      chosen: the x and y of the model's own predictions.
    """

    label: int
    x: np.ndarray
    y: np.ndarray
    area: float
    chosen: tuple[float, float]


class Curves(NamedTuple):
    roc: list[Curve]
    precision_recall: list[Curve]


def roc_curves(run: Run, images: Any, labels: Any) -> list[Curve]:
    """Gives a curve for each class that occurs, or of two classes, for the positive one."""
    return _measured(run, images, labels).roc


def precision_recall_curves(run: Run, images: Any, labels: Any) -> list[Curve]:
    """Gives a curve for each class that occurs, or of two classes, for the positive one."""
    return _measured(run, images, labels).precision_recall


def _measured(run: Run, images: Any, labels: Any) -> Curves:
    scores = scores_of(run, images)
    return curves_from(run, scores, checked_labels(run, labels, len(scores)))


def curves_from(run: Run, scores: np.ndarray, labels: np.ndarray) -> Curves:
    task, found = classifier(run), Curves([], [])
    columns = task.marks(labels).T, task.marks(task.predict(scores)).T, task.rankings(scores).T
    for label, (true, said, ranking) in enumerate(zip(*columns, strict=True)):
        if true.all() or not true.any() or (task.is_binary and label != task.positive):
            continue
        x, y, _ = metrics.roc_curve(true, ranking)
        recall = said[true].mean()
        found.roc.append(Curve(label, x, y, metrics.auc(x, y), (said[~true].mean(), recall)))
        y, x, _ = metrics.precision_recall_curve(true, ranking, drop_intermediate=True)
        area = metrics.average_precision_score(true, ranking)
        chosen = recall, true[said].mean() if said.any() else np.nan
        found.precision_recall.append(Curve(label, x, y, area, chosen))
    if not found.roc:
        raise NotApplicable("A curve needs images of a class, and images without it.")
    return found


@styled
def plot_roc_curves(curves: list[Curve], class_names: Sequence[str]) -> Figure:
    """Draws the ten lowest at most."""
    figure = _plot(curves, class_names, "AUC", "lower right", "default")
    figure.axes[0].plot([0, 1], [0, 1], ":", color="grey", lw=1)
    figure.axes[0].set(title="ROC", xlabel="1 − specificity", ylabel="sensitivity")
    return figure


@styled
def plot_precision_recall_curves(curves: list[Curve], class_names: Sequence[str]) -> Figure:
    """Draws the ten lowest at most."""
    figure = _plot(curves, class_names, "average precision", "lower left", "steps-post")
    figure.axes[0].set(title="Precision against recall", xlabel="recall", ylabel="precision")
    return figure


def _plot(curves: list[Curve], names: Sequence[str], area: str, corner: str, style: str) -> Figure:
    figure, ((axes,),) = panels(1, 1, (4.6, 4.4))
    lowest = sorted(curves, key=lambda x: x.area)[:MOST_DRAWN]
    lines, labels = [], []
    for index, curve in enumerate(sorted(lowest, key=lambda x: x.label)):
        colour = mpl.colormaps["tab10"](index)
        lines += axes.plot(curve.x, curve.y, color=colour, lw=1.4, drawstyle=style)
        labels.append(f"{short(names[curve.label], 20)}: {curve.area:.3f}")
        axes.plot(*curve.chosen, "o", color=colour, ms=5)
    if len(lowest) < len(curves):
        area += f", the lowest {len(lowest)} of {len(curves):,}"
    axes.legend(lines, labels, title=area, loc=corner)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return figure
