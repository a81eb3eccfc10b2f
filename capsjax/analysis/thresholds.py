"""Shows what each threshold on a class's score would give: ROC and precision-recall curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn import metrics

from capsjax.analysis.drawing import is_narrow, panels, short, styled
from capsjax.analysis.probe import classifier, labelled
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run

MOST_DRAWN = 10  # classes, as many as have colours that a reader can tell apart
# A plot spans this many times the largest gap between a curve and the perfect corner, which shows
# each curve's whole bend. Below the least span, a single example would be a large step.
SPAN_IN_GAPS, LEAST_SPAN = 3, 0.02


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
    """Gives a curve for each class that occurs, or if one is named as positive, for that."""
    return _measured(run, images, labels).roc


def precision_recall_curves(run: Run, images: Any, labels: Any) -> list[Curve]:
    """Gives a curve for each class that occurs, or if one is named as positive, for that."""
    return _measured(run, images, labels).precision_recall


def _measured(run: Run, images: Any, labels: Any) -> Curves:
    examples = labelled(run, images, labels)
    return curves_from(run, examples.scores(), examples.labels)


def curves_from(run: Run, scores: np.ndarray, labels: np.ndarray) -> Curves:
    task, found = classifier(run), Curves([], [])
    columns = task.marks(labels).T, task.marks(task.predict(scores)).T, task.rankings(scores).T
    for label, (true, said, ranking) in enumerate(zip(*columns, strict=True)):
        if true.all() or not true.any() or (task.positive_class and label != task.positive):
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
    """Draws the ten lowest at most, and zooms in if all of them are near the perfect corner."""
    figure = _plot(curves, class_names, "ROC", "AUC", best_x=0)
    figure.axes[0].plot([0, 1], [0, 1], ":", color="grey", lw=1)
    figure.axes[0].set(xlabel="false alarms (1 − specificity)", ylabel="sensitivity")
    return figure


@styled
def plot_precision_recall_curves(curves: list[Curve], class_names: Sequence[str]) -> Figure:
    """Draws the ten lowest at most, and zooms in if all of them are near the perfect corner."""
    figure = _plot(curves, class_names, "Precision-recall", "average precision", best_x=1)
    figure.axes[0].set(xlabel="recall (sensitivity)", ylabel="precision")
    return figure


def _plot(curves: list[Curve], names: Sequence[str], title: str, area: str, best_x: int) -> Figure:
    """A perfect model's curve would reach (`best_x`, 1)."""
    figure, ((axes,),) = panels(1, 1, (4.6, 4.1))
    lowest = sorted(curves, key=lambda x: x.area)[:MOST_DRAWN]
    lines, labels, style = [], [], "steps-post" if best_x else "default"
    for index, curve in enumerate(sorted(lowest, key=lambda x: x.label)):
        colour = mpl.colormaps["tab10"](index)
        lines += axes.plot(curve.x, curve.y, color=colour, lw=1.4, drawstyle=style)
        labels.append(f"{short(names[curve.label], 10 if is_narrow() else 16)}: {curve.area:.4f}")
        axes.plot(*curve.chosen, "o", color=colour, ms=5)
    if len(lowest) < len(curves):
        area += f", the lowest {len(lowest)} of {len(curves):,}"
    figure.set_figheight(figure.get_figheight() + 0.3 + 0.09 * len(lines))
    figure.legend(lines, labels, title=area, loc="outside lower center", ncols=2, fontsize=8)

    span = _span(lowest, best_x)
    ends = np.array([-0.02, 1.02]) * span
    axes.set(xlim=(1 - ends)[::-1] if best_x else ends, ylim=(1 - ends)[::-1])
    axes.set_title(f"{title}, zoomed in" if span < 1 else title)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def _span(curves: list[Curve], best_x: int) -> float:
    """Gives the side of the square around the perfect corner that holds every bend and dot."""
    bend = max(np.maximum(abs(x.x - best_x), 1 - x.y).min() for x in curves)
    dot = np.nanmax([(abs(x.chosen[0] - best_x), 1 - x.chosen[1]) for x in curves])
    span = float(max(SPAN_IN_GAPS * bend, 1.2 * dot, LEAST_SPAN))
    return span if span < 0.5 else 1  # a slight zoom would gain little, and might mislead
