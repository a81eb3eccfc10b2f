"""Loss and accuracy over training."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from capsjax.analysis.drawing import by_name, colour, name_runs, panels, styled
from capsjax.runs.folder import RunFolder
from capsjax.runs.run import Run


class Curves(NamedTuple):
    """One value for each logged step. Validation is NaN at the steps that had none."""

    steps: np.ndarray
    images_seen: np.ndarray
    loss: np.ndarray
    accuracy: np.ndarray
    validation_loss: np.ndarray
    validation_accuracy: np.ndarray


def training_curves(run: Run) -> Curves:
    """The run's log, up to its checkpoint."""
    lines = [line for line in RunFolder(run.path).metrics() if line["step"] <= run.last_step]
    steps = np.array([line["step"] for line in lines], int)
    values = (np.array([line.get(key, np.nan) for line in lines]) for key in Curves._fields[2:])
    return Curves(steps, steps * run.config.batch_size, *values)


@styled
def plot_training_curves(curves: Curves | Mapping[str, Curves]) -> Figure:
    """Of one run, or of several by name."""
    figure, ((losses, accuracies),) = panels(1, 2, (10, 3.2), sharex=True)
    runs = by_name(curves)
    for index, run in enumerate(runs.values()):
        for axes, key in ((losses, "loss"), (accuracies, "accuracy")):
            axes.plot(run.images_seen, getattr(run, key), color=colour(index), lw=1, alpha=0.55)
            validation = getattr(run, f"validation_{key}")
            kept = np.isfinite(validation)
            axes.plot(run.images_seen[kept], validation[kept], "o", color=colour(index), ms=4)
    losses.set(title="Loss", xlabel="images seen")
    accuracies.set(title="Accuracy", xlabel="images seen")
    accuracies.xaxis.set_major_formatter(EngFormatter(sep=""))
    accuracies.yaxis.set_major_formatter(PercentFormatter(1))
    if losses.dataLim.ymax > 8 * losses.dataLim.ymin > 0:
        losses.set_yscale("log")
        losses.yaxis.set_major_formatter("{x:g}")
        losses.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    keys = [Line2D([], [], color="grey", lw=1), Line2D([], [], color="grey", marker="o", ls="")]
    accuracies.legend(keys, ["training", "validation"], loc="lower right")
    name_runs(figure, runs)
    return figure
