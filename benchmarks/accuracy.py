"""Plots the accuracy of finished runs against their training time."""

import argparse
from collections.abc import Callable
from pathlib import Path

from matplotlib.axis import Axis
from matplotlib.figure import Figure

from capsjax.errors import CapsjaxError
from capsjax.runs.folder import RunFolder


def label_ticks(axis: Axis, text: Callable[[float], str]) -> None:
    """Names the ticks at 1, 2, 3 and 5 of each decade."""
    axis.set_major_formatter(lambda x, _: text(x))
    axis.set_minor_formatter(lambda x, _: text(x) if f"{x:e}"[0] in "235" else "")


def plot(runs: list[Path]) -> Figure:
    """Errors go on a log scale, so that 99.5% and 99.7% lie apart."""
    figure = Figure((8, 4.2), layout="constrained")
    axes = figure.subplots()
    for path in runs:
        folder = RunFolder(path)
        if not (summary := folder.summary()):
            raise CapsjaxError(f"{path} is not a finished run. Train it to its end first.")
        lines = [line for line in folder.metrics() if "validation_accuracy" in line]
        minutes = [line["seconds"] / 60 for line in lines]
        errors = [1 - line["validation_accuracy"] for line in lines]
        (curve,) = axes.plot(minutes, errors, ".-", lw=1, alpha=0.6)
        end = summary["train_seconds"] / 60, 1 - summary["test_accuracy"]
        label = f"{path.name}: {summary['test_accuracy']:.2%}"
        axes.plot(*end, "*", color=curve.get_color(), ms=13, label=label)
    axes.set(xscale="log", yscale="log", xlabel="minutes of training", ylabel="accuracy")
    axes.invert_yaxis()
    label_ticks(axes.xaxis, "{:g}".format)
    label_ticks(axes.yaxis, lambda error: f"{1 - error:.1%}")
    axes.grid(which="both", alpha=0.2)
    legend = figure.legend(loc="outside right center", title="lines: validation\nstars: test")
    for entry in legend.get_texts():
        entry.set_parse_math(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", type=Path)
    parser.add_argument("--output", metavar="FILE", type=Path, default="accuracy.png")
    arguments = parser.parse_args()
    try:
        plot(arguments.runs).savefig(arguments.output, dpi=120)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"Wrote {arguments.output}.")


if __name__ == "__main__":
    main()
