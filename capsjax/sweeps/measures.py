"""What a sweep measures and draws from its finished runs: robustness, and curves with bands."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from capsjax.analysis.attacks import robustness
from capsjax.analysis.drawing import log_scale, panels, short, styled
from capsjax.analysis.probe import counting_seen, load_test_images
from capsjax.errors import CapsjaxError, listing, log
from capsjax.runs.folder import ROBUSTNESS, RunFolder
from capsjax.runs.held_out import FOLD
from capsjax.runs.novelty import has_novelty
from capsjax.runs.run import Run
from capsjax.sweeps.results import Result, Row
from capsjax.tasks.base import Metric, Task

ATTACKED = 500  # test images of each run, on which an accuracy is known to about four points
# For each kind of metric under attack: the field of `Robustness`, the attack, and its title.
UNDER_ATTACK = {
    "fgsm": ("accuracy", "fgsm", "FGSM accuracy"),
    "pgd": ("accuracy", "pgd", "PGD accuracy"),
    "caught": ("caught", "pgd", "PGD caught"),
    "unnoticed": ("unnoticed", "adaptive", "unnoticed attacks"),
}
LINES = ("-", "--", ":", "-.")  # so that curves differ in print without colour too


def metrics_named(names: Sequence[str], task: Task) -> list[Metric]:
    """Each name is one of the task's metrics, or a kind of attack with its ε, as in pgd@0.1."""
    own, found = [x.name for x in task.metrics], []
    kinds = UNDER_ATTACK if has_novelty(task) else {}
    for name in names:
        kind, _, size = name.partition("@")
        if kind in kinds and size.replace(".", "", 1).isdecimal():
            title = f"{kinds[kind][2]}, ε = {size}"
            found.append(Metric(name, kind != "unnoticed", is_share=True, spelling=title))
        elif called := task.metrics_called(name):
            found += called
        else:
            choices = listing([*own, *(f"{x}@0.1" for x in kinds)], 20)
            raise CapsjaxError(f"There is no metric {name!r} for this data. Choose from {choices}.")
    return list(dict.fromkeys(found))


def with_robustness(row: Row, metrics: Sequence[Metric], arrays: Any) -> Row:
    """Adds those of the metrics that need an attack to each run's summary."""
    names = [x.name for x in metrics if x.name.partition("@")[0] in UNDER_ATTACK]

    def measured(result: Result) -> Result:
        own = {f"test_{name}": _attacked(RunFolder(result.folder), name, arrays) for name in names}
        return result._replace(summary=result.summary | own)

    return row._replace(results=[measured(x) if x.summary else x for x in row.results])


def _attacked(folder: RunFolder, name: str, arrays: Any) -> float | None:
    """Attacks take long, so the run's folder keeps their results until it trains again."""
    known, size = folder.robustness(), name.partition("@")[2]
    if name not in known:
        log.info(f"Attacking {folder.path.name} at ε = {size}.")
        run = counting_seen(Run(folder.path))  # since these examples have passed the gate
        images, labels = load_test_images(run, arrays, FOLD if run.config.data.folds else None)
        rows = np.random.default_rng(0).permutation(len(labels))[:ATTACKED]
        result = robustness(run, images[rows], labels[rows], [float(size)])
        for kind, (field, attack, _) in UNDER_ATTACK.items():
            share = float(getattr(result, field)[attack][0])
            known[f"{kind}@{size}"] = None if math.isnan(share) else share
        folder.write(ROBUSTNESS, known)
    return known[name]


@styled
def curves_as_files(rows: Sequence[Row], metric: Metric) -> dict[str, bytes]:
    """Gives the contents by suffix. They have no date, so the same runs give the same bytes."""
    figure, pdf, png = plot_curves(rows, metric), io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(png, format="png", dpi=130)
    return {".pdf": pdf.getvalue(), ".png": png.getvalue()}


@styled
def plot_curves(rows: Sequence[Row], metric: Metric) -> Figure:
    """Draws each variant's mean over its runs, in a band of one standard deviation either way."""
    figure, (both,) = panels(1, 2, (6.5, 2.6 + 0.2 * math.ceil(len(rows) / 2)), sharex=True)
    rows, lines = [x for x in rows if x.seeds], []
    for index, row in enumerate(rows):
        logs = [_by_examples_seen(RunFolder(x.folder)) for x in row.results if x.summary]
        for axes, key in zip(both, ("loss", f"validation_{metric.name}"), strict=True):
            seen, mean, deviation = band([{x: y[key] for x, y in z if key in y} for z in logs])
            style = {"color": f"C{index}", "ls": LINES[index % len(LINES)]}
            (line,) = axes.plot(seen, mean, lw=1.2, marker="." if len(seen) < 20 else "", **style)
            axes.fill_between(seen, mean - deviation, mean + deviation, fc=f"C{index}", alpha=0.2)
        lines.append(line)
    both[0].set(xlabel="examples seen", ylabel="training loss")
    both[1].set(xlabel="examples seen", ylabel=f"validation {metric.title}")
    both[1].xaxis.set_major_formatter(EngFormatter(sep=""))
    if both[0].dataLim.ymin > 0:
        log_scale(both[0])
    if metric.is_share:
        both[1].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(lines, [short(x.name, 48) for x in rows], loc="outside upper center", ncols=2)
    return figure


def _by_examples_seen(folder: RunFolder) -> list[tuple[int, dict[str, float]]]:
    size = folder.config().batch_size
    return [(int(line["step"]) * size, line) for line in folder.metrics()]


def band(curves: Sequence[dict[int, float]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives the places, means and standard deviations of curves, as far as they all go.

    Folds may log at other places than each other, and are then interpolated.
    """
    places = np.array(list(min(curves, key=max)))
    values = np.array([np.interp(places, list(x), list(x.values())) for x in curves])
    return places, values.mean(0), values.std(0, ddof=len(curves) > 1)
