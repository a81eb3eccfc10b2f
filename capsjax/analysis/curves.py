"""The loss and the headline metric over training."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from capsjax.analysis.drawing import by_name, colour, log_scale, name_runs, panels, styled
from capsjax.runs.folder import RunFolder
from capsjax.runs.run import Run
from capsjax.tasks.base import Metric

RING: Any = {"marker": "o", "ms": 11, "mfc": "none", "mec": "black", "ls": ""}


class Curves(NamedTuple):
    """One value for each logged step. Validation is NaN at the steps that had none."""

    steps: np.ndarray
    images_seen: np.ndarray
    loss: np.ndarray
    values: np.ndarray
    validation_loss: np.ndarray
    validation_values: np.ndarray
    metric: Metric  # of which those are the values, such as accuracy

    @property
    def best(self) -> int | None:
        """This is the row of the best validation, or the last of those that tie."""
        merits = self.validation_values * (1 if self.metric.higher_is_better else -1)
        rows = np.flatnonzero(np.isfinite(merits))[::-1]
        return int(rows[merits[rows].argmax()]) if len(rows) else None


def training_curves(run: Run) -> Curves:
    """The run's log, up to its checkpoint."""
    lines = [line for line in RunFolder(run.path).metrics() if line["step"] <= run.last_step]
    steps, metric = np.array([line["step"] for line in lines], int), run.task.headline
    keys = (split + key for split in ("", "validation_") for key in ("loss", metric.name))
    values = (np.array([line.get(key, np.nan) for line in lines]) for key in keys)
    return Curves._make([steps, steps * run.config.batch_size, *values, metric])


@styled
def plot_training_curves(curves: Any) -> Figure:
    """Takes the curves of one run, or a mapping from names to those of several."""
    figure, ((losses, metrics),) = panels(1, 2, (10, 3.2), sharex=True)
    runs = by_name(curves)
    for index, run in enumerate(runs.values()):
        metric = run.metric
        for axes, training, validation in zip((losses, metrics), run[2:4], run[4:6], strict=True):
            axes.plot(run.images_seen, training, color=colour(index), lw=1, alpha=0.55)
            kept = np.isfinite(validation)
            axes.plot(run.images_seen[kept], validation[kept], "o", color=colour(index), ms=4)
        if (best := run.best) is not None:
            metrics.plot(run.images_seen[best], run.validation_values[best], **RING)
    losses.set(title="Loss", xlabel="examples seen")
    metrics.set(title=metric.heading, xlabel="examples seen")
    metrics.xaxis.set_major_formatter(EngFormatter(sep=""))
    if metric.is_share:
        metrics.yaxis.set_major_formatter(PercentFormatter(1))
    if losses.dataLim.ymax > 8 * losses.dataLim.ymin > 0:
        log_scale(losses)
    keys = [Line2D([], [], color="grey", lw=1), Line2D([], [], color="grey", marker="o", ls="")]
    keys += [Line2D([], [], **RING)]
    names = ["training", "validation", "best validation"] if metrics.lines[2:] else ["training"]
    metrics.legend(keys[: len(names)], names, loc="best")
    name_runs(figure, runs)
    return figure
