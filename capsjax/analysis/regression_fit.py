"""Sets a regression's predictions against its targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis.drawing import colour, panels, short, styled
from capsjax.analysis.probe import labelled
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.runs.run import Run
from capsjax.tasks.regression import Regression

COLUMNS, MOST_TARGETS = 3, 12  # of panels that a page can show legibly


class RegressionFit(NamedTuple):
    targets: np.ndarray  # (examples, targets), in their own units
    predictions: np.ndarray
    mean: np.ndarray  # of each target in training


def regression_fit(run: Run, images: Any, labels: Any) -> RegressionFit:
    """Predicts each example's targets."""
    if not isinstance(run.task, Regression):
        raise NotApplicable("It needs a run that predicts numbers.")
    examples = labelled(run, images, labels, _checked_targets)
    return RegressionFit(examples.labels, examples.scores(), np.array(run.task.mean))


def _checked_targets(run: Run, labels: Any, count: int) -> np.ndarray:
    targets, shape = np.asarray(labels), (count, len(run.class_names))
    targets = targets[:, None] if targets.ndim == 1 else targets
    if targets.shape != shape or targets.dtype.kind not in "buif" or not np.isfinite(targets).all():
        raise CapsjaxError(
            f"The targets have shape {targets.shape}. Pass finite numbers of shape {shape}."
        )
    return targets


@styled
def plot_regression_fit(fit: RegressionFit, target_names: Sequence[str]) -> Figure:
    """Draws a panel for each of the first twelve targets."""
    count = min(len(target_names), MOST_TARGETS)
    rows, columns = -(-count // COLUMNS), min(count, COLUMNS)
    side = min(4.6, 10 / columns)
    figure, grid = panels(rows, columns, (side * columns, side * rows))
    opacity = float(np.clip(10 / len(fit.targets) ** 0.5, 0.1, 0.8))  # so that a crowd shows
    for index, axes in enumerate(grid.flat[:count]):
        true, said, mean = fit.targets[:, index], fit.predictions[:, index], fit.mean[index]
        axes.scatter(true, said, 10, colour(0), alpha=opacity, linewidths=0, rasterized=True)
        axes.axline((mean, mean), slope=1, color="black", lw=0.8, label="exactly right")
        axes.axhline(mean, color=colour(1), lw=0.8, ls="--", label="predicting the mean")
        ends = min(axes.axis()), max(axes.axis())
        axes.set(xlim=ends, ylim=ends, xlabel="true", ylabel="predicted", aspect=1)
        axes.set_title(f"{short(target_names[index], 24)}: MAE {abs(said - true).mean():.3g}")
    for axes in grid.flat[count:]:
        axes.set_axis_off()
    grid[0, 0].legend(loc="upper left")
    return figure
