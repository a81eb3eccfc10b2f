"""Draws where a run found each object in a larger picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from capsjax.analysis.drawing import as_rgb, panels, short, styled
from capsjax.runs.locating import Located

LARGEST_SIDE = 800  # of a picture in the plot
HEIGHT, WIDEST = 2.6, 10  # in inches, of one picture
LABEL = 0.08, 0.35  # about the height and width of a label, as shares of a picture's height
MARK = "#ffd23f"  # with a black edge, it shows on dark and light alike


@styled
def plot_objects(
    images: Sequence[np.ndarray], located: Any, class_names: Sequence[str], top: int | None = None
) -> Figure:
    """Marks in a few images what `Run.objects` or `Run.locate` found, or the `top` of those."""
    if isinstance(located, Located):
        located = [(np.arange(len(class_names)), *x) for x in zip(*located, strict=True)]
    widths = [min(WIDEST, HEIGHT * x.shape[1] / len(x)) for x in images]
    figure, (row,) = panels(1, len(images), (sum(widths) + 0.3, HEIGHT + 0.2), width_ratios=widths)
    edge = [withStroke(linewidth=2.5, foreground="black")]
    for axes, image, (classes, scores, places) in zip(row, images, located, strict=True):
        extent = 0, image.shape[1], len(image), 0
        axes.imshow(as_rgb(image, LARGEST_SIDE), extent=extent, interpolation="nearest")
        order, gaps = np.argsort(-scores, kind="stable")[:top], np.multiply(LABEL, len(image))
        for count, index in enumerate(order):
            place, name = places[index, ::-1], short(class_names[classes[index]], 20)
            is_crowded = (abs(places[order[:count]] - places[index]) < gaps).all(1).sum() % 2
            axes.plot(*place, "+", color=MARK, ms=11, mew=1.5, path_effects=edge)
            style = {"ha": "center", "color": MARK, "size": 11, "path_effects": edge}
            text, offset = f"{name}: {scores[index]:.2f}", (0, -18 if is_crowded else 10)
            axes.annotate(text, place, offset, textcoords="offset points", **style)
        axes.axis("off")
    return figure
