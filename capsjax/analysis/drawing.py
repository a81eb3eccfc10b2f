"""What the plots share. None of them touches pyplot or changes a matplotlib setting."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from capsjax.data.shapes import leaves_unit_range

P = ParamSpec("P")
T = TypeVar("T")

COLOURS = ("#1f6fb2", "#d9622b", "#3c9463", "#8a5fbf")  # of the runs in one plot
LARGEST_SIDE = 64  # of a picture inside a plot, which bounds the report's size
CELL = 0.88  # the share of its cell that a curve fills, which leaves a gap between two
LONG_SIGNAL = 1000  # a longer curve is drawn as pixels, which bounds the report's size
# At this many inches, a plot's smallest text, of 8 points, is legible on the narrowest phone.
NARROW = 3.6
WIDE = 10  # inches, which is the width of the report on a large screen
NARROW_ACROSS = 3  # pictures in a row of such a plot, which leaves room for a name above each
_narrow = ContextVar("narrow", default=False)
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


@contextmanager
def narrow_plots() -> Iterator[None]:
    """Plots that are drawn inside this block stack their panels, so as to fit a phone."""
    token = _narrow.set(True)
    try:
        yield
    finally:
        _narrow.reset(token)


def is_narrow() -> bool:
    return _narrow.get()


def panels(
    rows: int, columns: int, size: tuple[float, float], across: int = 1, **options: Any
) -> tuple[Any, Any]:
    """Gives a figure, and its axes as (rows, columns). A narrow plot has `across` in each row."""
    if not is_narrow() or size[0] <= NARROW:
        figure = Figure(size, layout="constrained")
        return figure, figure.subplots(rows, columns, squeeze=False, **options)
    count = rows * columns
    lines = -(-count // across)
    figure = Figure((NARROW, lines * min(size[1] / rows, NARROW)), layout="constrained")
    grid = figure.subplots(lines, across, squeeze=False, **options).ravel()
    for axes in grid:
        axes.tick_params(labelbottom=True)
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count].reshape(rows, columns)


def arranged(wide: tuple[Any, ...], narrow: tuple[Any, ...]) -> tuple[Figure, Any]:
    """Gives a figure, and its axes by letter, for panels that differ in size.

    Each layout is a mosaic such as "AA;BC", the inches of its width, and those of each row.
    """
    letters, width, heights = narrow if is_narrow() else wide
    figure = Figure((width, sum(heights)), layout="constrained")
    return figure, figure.subplot_mosaic(letters, height_ratios=heights)


def gallery(
    rows: Any, across: Any, down: Any = (), inches: float = 1.15, side: int = LARGEST_SIDE
) -> Figure:
    """Draws rows of pictures, each `inches` wide. A narrow plot wraps its columns."""
    count, lines = len(rows[0]), max(x.count("\n") for x in across) + 1
    each = min(count, NARROW_ACROSS) if is_narrow() else count
    width = NARROW if is_narrow() else min(1 + inches * count, WIDE)
    starts, cell = range(0, count, each), min(inches, (width - 1) / each)
    height = len(starts) * (0.25 + 0.15 * lines + cell * len(rows))
    figure = Figure((width, height), layout="constrained")
    for axes, start in zip(figure.subplots(len(starts), squeeze=False).flat, starts, strict=True):
        part = slice(start, start + each)
        show(axes, [row[part] for row in rows], across[part], down, side)
        axes.set_xlim(-0.5, each - 0.5)
        axes.tick_params(labelsize=8)
    return figure


def log_scale(axes: Axes) -> None:
    """Makes the vertical axis logarithmic, with plain numbers at each 1, 2 and 5."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")


def by_name(results: Any) -> Mapping[str, Any]:
    """One result, or a mapping from each run's name to its result."""
    return results if isinstance(results, Mapping) else {"": results}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def name_runs(figure: Figure, names: Any) -> None:
    """Puts a legend above the plot, if it has several runs."""
    if len(names) > 1:
        lines = [mpl.lines.Line2D([], [], color=colour(index)) for index in range(len(names))]
        labels, columns = [short(x, 40) for x in names], 1 if is_narrow() else 4
        figure.legend(lines, labels, loc="outside upper center", ncols=columns)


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
