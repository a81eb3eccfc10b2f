"""Shows whether a run's probabilities come true as often as they say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import colour, panels, short, styled
from capsjax.analysis.probe import classifier, labelled
from capsjax.runs.run import Run
from capsjax.tasks.intervals import wilson

# Probabilities go into this many bins of one width, or into half as many if there are few of them,
# since a share of under about 50 says little.
BINS, FEW = 10, 500


class Reliability(NamedTuple):
    """Has a number for each bin of probabilities that is not empty.

    Attributes:
      said, happened: the mean probability in the bin, and the share of it that came true.
      label: of two classes, the one whose probability it is. Otherwise it is None, and they are
        each example's highest probability, or if the run is multi-label, all of them.
    """

    said: np.ndarray
    happened: np.ndarray
    counts: np.ndarray
    label: int | None


def reliability(run: Run, images: Any, labels: Any) -> Reliability:
    """Sets `run.probabilities` against how often they come true."""
    examples = labelled(run, images, labels)
    return reliability_from(run, examples.scores(), examples.labels)


def reliability_from(run: Run, scores: np.ndarray, labels: np.ndarray) -> Reliability:
    task, said = classifier(run), run.validated(keep=False).platt.probabilities(scores)
    true, label = task.marks(labels), task.positive if task.is_binary else None
    if task.has_one_class:
        cells = np.arange(len(said)), said.argmax(1) if label is None else label
        said, true = said[cells], true[cells]
    counts = np.bincount(bins := _bins(said.ravel(), said.size))
    sums = (np.bincount(bins, x.ravel())[counts > 0] for x in (said, true))
    return Reliability._make([*(x / counts[counts > 0] for x in sums), counts[counts > 0], label])


def _bins(probabilities: Any, total: int) -> Any:
    count = BINS if total >= FEW else BINS // 2
    return np.multiply(probabilities, count).astype(int).clip(0, count - 1)


@styled
def plot_reliability(result: Reliability, class_names: Sequence[str]) -> Figure:
    """Draws each bin with its 95% Wilson interval, below its number of probabilities."""
    figure, ((axes,),) = panels(1, 1, (4.6, 4.4))
    axes.plot([0, 1], [0, 1], ":", color="grey", lw=1, label="exactly reliable")
    axes.plot(result.said, result.happened, "o", color=colour(0), ms=5, label="measured")
    for said, happened, count in zip(*result[:3], strict=True):
        low, high = wilson(happened, count)
        axes.vlines(said, low, high, color=colour(0), lw=1)
        middle = (_bins(said, result.counts.sum()) + 0.5) / (_bins(1, result.counts.sum()) + 1)
        axes.text(middle, 1.05, f"{count:,}", ha="center", size=8, color="dimgrey")
    of = "a class" if result.label is None else short(class_names[result.label], 20)
    axes.set(xlabel=f"probability given to {of}", ylabel="how often it was so")
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.03, 1.1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2)
    return figure
