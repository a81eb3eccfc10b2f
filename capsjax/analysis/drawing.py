"""What the figures share. None of them touches pyplot or changes a matplotlib setting."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from capsjax.data.standardising import leaves_unit_range

P = ParamSpec("P")
T = TypeVar("T")

COLOURS = ("#1f6fb2", "#d9622b", "#3c9463", "#8a5fbf")  # of the runs in one plot
LARGEST_SIDE = 64  # of a picture inside a figure, which bounds the report's size
CELL = 0.88  # the share of its cell that a curve fills, which leaves a gap between two
LONG_SIGNAL = 1000  # a longer curve is drawn as pixels, which bounds the report's size
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser's fonts have every script
    "text.parse_math": False,  # a class may be named $5
}


def styled(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with mpl.rc_context(_STYLE):
            return function(*args, **kwargs)

    return wrapper


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Any, Any]:
    """A figure, and its axes as (rows, columns)."""
    figure = Figure(size, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def by_name(results: Any) -> Mapping[str, Any]:
    """One result, or a mapping from each run's name to its result."""
    return results if isinstance(results, Mapping) else {"": results}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def name_runs(figure: Figure, names: Any) -> None:
    """A legend above the figure, if it has several runs."""
    if len(names) > 1:
        lines = [mpl.lines.Line2D([], [], color=colour(index)) for index in range(len(names))]
        figure.legend(lines, [short(x, 40) for x in names], loc="outside upper center", ncols=4)


def short(name: str, most: int = 14) -> str:
    name = "".join(x if x.isprintable() else " " for x in name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def as_rgb(image: np.ndarray, side: int = LARGEST_SIDE) -> np.ndarray:
    """uint8 (height, width, 3), no larger than `side`, from uint8 or floats.

    Floats that leave [0, 1] are stretched to fill it. Channels that are not RGB are averaged.
    A volume gives its three middle slices, side by side.
    """
    if image.ndim == 4:
        views = three_views(_filling_unit_range(image))
        return np.hstack([on_a_square(as_rgb(x, max(x.shape)), side) for x in views])
    image = np.atleast_3d(image)
    if leaves_unit_range(image):
        image = image if image.shape[2] == 3 else image.mean(2, keepdims=True)
        image = _filling_unit_range(image)
    if image.dtype != np.uint8:
        image = np.round(255 * image.clip(0, 1)).astype(np.uint8)
    if image.shape[2] != 3:
        image = image.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2)
    picture = Image.fromarray(image)
    picture.thumbnail((side, side))
    return np.asarray(picture)


def three_views(volume: np.ndarray, at: Any = None) -> list[np.ndarray]:
    """Gives a slice across each axis, through `at` or else the middle. The later axis runs up."""
    at = np.array(volume.shape[:3]) // 2 if at is None else at
    return [np.rot90(volume.take(index, axis)) for axis, index in enumerate(at)]


def on_a_square(rgb: Any, side: int, steps: Any = (1, 1)) -> np.ndarray:
    """Fits a picture into a black square. `steps` are the height and the width of its pixels."""
    lengths = np.multiply(rgb.shape[:2], steps)
    height, width = (lengths * side / lengths.max()).round().clip(1).astype(int).tolist()
    square = Image.new("RGB", (side, side))
    square.paste(
        Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX),
        ((side - width) // 2, (side - height) // 2),
    )
    return np.asarray(square)


def _filling_unit_range(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)


def is_signal(picture: np.ndarray) -> bool:
    return picture.shape[1] == 1 < len(picture) and picture.dtype != np.uint8


def trace(axes: Axes, signal: np.ndarray, row: int = 0, column: int = 0) -> None:
    """Draws a signal's first channels, each on its own scale, in one cell of a mosaic."""
    times = column + CELL * np.linspace(-0.5, 0.5, len(signal))
    for index, series in enumerate(signal[:, 0, : len(COLOURS)].T):
        heights = row + CELL * (0.5 - _filling_unit_range(series))
        axes.plot(times, heights, color=colour(index), lw=0.7, rasterized=len(signal) > LONG_SIGNAL)


def mosaic(rows: Any, side: int = LARGEST_SIDE) -> np.ndarray:
    """Rows of images as one picture, with a white line between each two."""

    def framed(image: np.ndarray) -> np.ndarray:
        return np.pad(as_rgb(image, side), ((0, 1), (0, 1), (0, 0)), constant_values=255)

    return np.vstack([np.hstack([framed(image) for image in row]) for row in rows])


def show(axes: Axes, rows: Any, across: Any = (), down: Any = (), side: int = LARGEST_SIDE) -> None:
    """Draws a mosaic, with a label for each column and row. Signals are drawn as curves."""
    extent = (-0.5, len(rows[0]) - 0.5, len(rows) - 0.5, -0.5)
    if is_signal(rows[0][0]):
        for row, column in np.ndindex(len(rows), len(rows[0])):
            trace(axes, rows[row][column], row, column)
        axes.axis(extent)
    else:
        picture = mosaic(rows, side)
        aspect = picture.shape[0] / len(rows) / (picture.shape[1] / len(rows[0]))
        axes.imshow(picture, extent=extent, aspect=aspect, interpolation="none")
    axes.set_xticks(range(len(across)), across)
    axes.set_yticks(range(len(down)), down)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
