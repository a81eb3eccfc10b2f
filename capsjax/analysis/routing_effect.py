"""Asks whether routing helps, with the measurements of its critics."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import flax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import stats

from capsjax.analysis import probe
from capsjax.analysis.coupling import entropy
from capsjax.analysis.drawing import by_name, colour, panels, short, styled
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.runs.run import Run
from capsjax.tasks.intervals import wilson

DEAD_BELOW = 0.05  # a child this faint adds next to nothing to any parent
SIGNIFICANCE = 0.05  # the customary level, for the verdict on routing and the plot's intervals
# An axis of shares spans at least this share and this many images, so one image is a small step.
LEAST_SPAN, LEAST_SPAN_IN_IMAGES = 0.05, 20


class Iterations(NamedTuple):
    counts: np.ndarray
    accuracy: np.ndarray  # (counts,)
    changed: np.ndarray  # (counts,): the share of predictions that equal couplings do not give
    trained_with: int
    images: int


class Changes(NamedTuple):
    """Holds shares of the images, on going from equal couplings to the model's own."""

    changed: float
    mended: float  # from wrong to right
    broken: float  # from right to wrong
    accuracy: float
    accuracy_if_equal: float


class Activity(NamedTuple):
    """Describes the class capsules' children, with each array as (rows, columns, types)."""

    peak: np.ndarray
    mean: np.ndarray
    dead: np.ndarray  # whether the peak is below the threshold
    threshold: float


def accuracy_by_iterations(
    run: Run, images: Any, labels: Any, counts: Sequence[int] | None = None
) -> Iterations:
    """Tests the trained weights with each count of iterations, in every routed layer.

    The default counts are 1 to 5, and the one of training.
    """
    rule, own = probe.rule_name(run), getattr(probe.rule_of(run), "num_iterations", 0)
    if not own:
        raise NotApplicable(f"The rule {rule} makes one pass, so it has no iterations to vary.")
    counts = sorted({1, 2, 3, 4, 5, own}) if counts is None else [int(n) for n in counts]
    if min(counts, default=0) < 1:
        raise CapsjaxError(f"The counts are {counts}. Pass some whole numbers, each 1 or more.")
    _, images, labels, _ = probe.labelled(run, images, labels)
    equal = probe.predictions_of(run, images, equal=True)
    variants = [{} if count == own else {"num_iterations": count} for count in counts]
    try:
        predictions = [probe.predictions_of(run, images, **x) for x in variants]
    except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError):
        raise NotApplicable(f"The parameters of the rule {rule} fix its iterations.") from None
    matching = probe.classifier(run).matching
    right, same = (np.array([matching(x, other) for x in predictions]) for other in (labels, equal))
    return Iterations(np.array(counts), right.mean(1), np.mean(~same, 1), own, len(labels))


def routing_changes(run: Run, images: Any, labels: Any) -> Changes:
    """Compares the model with itself when every `links.softmax` gives equal couplings."""
    probe.rule_of(run)
    _, images, labels, _ = probe.labelled(run, images, labels)
    after, before = (probe.predictions_of(run, images, **x) for x in ({}, {"equal": True}))
    matching = probe.classifier(run).matching
    now, then, changed = matching(after, labels), matching(before, labels), ~matching(after, before)
    return Changes(*(float(x.mean()) for x in (changed, now > then, now < then, now, then)))


def mcnemar_p_value(mended: int, broken: int) -> float:
    """Gives the chance of so uneven a split, either way, if mending is as likely as breaking."""
    return float(stats.binomtest(mended, mended + broken).pvalue) if mended + broken else 1.0


def entropy_by_iteration(run: Run, images: Any) -> np.ndarray:
    """Gives the class layer's mean `entropy` over images and children: (iterations,)."""
    batches = (probe.couplings_of(run, output) for output in probe.internals(run, images))
    return np.mean([entropy(image).mean(-1) for batch in batches for image in batch], 0)


def capsule_activity(run: Run, images: Any, threshold: float = DEAD_BELOW) -> Activity:
    """A child is dead if no image raises its activation to `threshold`."""
    activations = np.concatenate([x.primary.activations for x in probe.internals(run, images)])
    peak = activations.max(0)
    return Activity(peak, activations.mean(0), peak < threshold, threshold)


@styled
def plot_accuracy_by_iterations(result: Iterations) -> Figure:
    """Draws each share with its 95% Wilson interval, on an axis too wide to magnify noise."""
    figure, (both,) = panels(1, 2, (10, 2.8))
    span = min(1, max(LEAST_SPAN, LEAST_SPAN_IN_IMAGES / result.images))
    titles = "Accuracy", "Predictions that routing changes"
    for axes, values, title in zip(both, (result.accuracy, result.changed), titles, strict=True):
        axes.plot(result.counts, values, "o", color=colour(0), clip_on=False)
        low, high = np.transpose([wilson(share, result.images) for share in values])
        axes.vlines(result.counts, low, high, color=colour(0), label="95% interval")
        axes.axvline(result.trained_with, color="grey", ls=":", label="as trained")
        axes.set(title=title, xlabel="iterations, with the same weights", xticks=result.counts)
        height = min(1, max(span, 1.2 * (high.max() - low.min())))
        bottom = np.clip((high.max() + low.min() - height) / 2, 0, 1 - height)
        axes.set_ylim(bottom - 0.001, bottom + height + 0.001)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*both[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


@styled
def plot_entropy_by_iteration(
    entropies: np.ndarray | Mapping[str, np.ndarray], num_classes: int
) -> Figure:
    """Draws one run, or several by name."""
    figure, ((axes,),) = panels(1, 1, (5, 2.8))
    most = np.log2(max(num_classes, 2))
    lines, names = [axes.axhline(most, color="grey", ls=":")], ["equal couplings"]
    for index, (name, bits) in enumerate(by_name(entropies).items()):
        counts = np.arange(1, len(bits) + 1)
        lines += axes.plot(counts, bits, "o-", color=colour(index), zorder=9 - index)
        names.append(f"{short(name, 30)} ends at {bits[-1]:.3f}".strip())
    axes.set(title="Mean entropy of a child's couplings", xlabel="iteration", ylabel="bits")
    span = max(most - axes.dataLim.ymin, 0.1 * most)
    axes.set_ylim(most - 1.1 * span, most + 0.1 * span)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(lines, names)
    return figure


@styled
def plot_capsule_activity(result: Activity) -> Figure:
    """Draws the children's activations, from the highest peak down."""
    figure, ((axes,),) = panels(1, 1, (5, 2.8))
    order = np.argsort(-result.peak, None)
    axes.stairs(result.peak.flat[order], fill=True, color=colour(0), alpha=0.3, label="highest")
    axes.stairs(result.mean.flat[order], fill=True, color=colour(0), label="mean")
    axes.axhline(result.threshold, color=colour(1), ls=":", label="dead below")
    axes.set_title(f"{result.dead.sum():,} of {result.dead.size:,} children are dead")
    axes.set(
        xlabel="children, the most active first",
        ylabel="activation",
        ylim=(0, 1.2),
        xlim=(0, len(order)),
    )
    axes.set_yticks(np.linspace(0, 1, 6))
    axes.legend(ncols=3, loc="upper right", borderaxespad=0, handlelength=1, columnspacing=1)
    return figure
