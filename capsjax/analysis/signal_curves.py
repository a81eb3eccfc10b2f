"""Draws signals as they are, in their own units."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis.drawing import COLOURS, LONG_SIGNAL, colour, is_narrow, panels, styled

COLUMNS = 3  # which leaves each curve wide enough to read


@styled
def plot_signals(signals: np.ndarray, titles: Sequence[str]) -> Figure:
    """Takes (examples, time[, channels]) or what `run.pixels` gives, and draws up to 4 channels."""
    signals = np.reshape(signals, (*np.shape(signals)[:2], -1))[..., : len(COLOURS)]
    rows = -(-len(signals) // COLUMNS)
    figure, grid = panels(rows, COLUMNS, (10, 0.3 + 1.4 * rows), sharex=True, sharey=True)
    for axes, signal, title in zip(grid.flat, signals, titles, strict=False):
        for index, series in enumerate(signal.T):
            style = {"color": colour(index), "rasterized": len(series) > LONG_SIGNAL}
            axes.plot(series, lw=0.8, label=f"channel {index}", **style)
        axes.set_title(title, fontsize=8)
    for axes in grid.flat[len(signals) :]:
        axes.set_axis_off()
    if signals.shape[2] > 1:
        figure.legend(
            *grid[0, 0].get_legend_handles_labels(),
            loc="outside upper center",
            ncols=2 if is_narrow() else 4,
        )
    figure.supxlabel("time, in samples", fontsize=9)
    return figure
