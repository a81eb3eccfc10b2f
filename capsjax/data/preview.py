"""Draws a few training examples as the network will get them, for preview.png."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from capsjax.data.dataset import Dataset
from capsjax.data.examples import classes_in, each_distinct
from capsjax.data.formats.masks import IGNORED, INKS
from capsjax.files import replacing

COLUMNS, MOST_CLASSES = 6, 10  # which fit on a screen
INCHES, MARGIN = 1.4, 0.5  # for each example, and for a title or a legend


def write_preview(data: Dataset, file: Path) -> None:
    """Gives each class a row. Masks lie below their images, and a regression's targets rise."""
    (table, plan, _), to = data.planned, data.planned.plan.preprocessing
    table, stored, lines = table.used("train"), data.unstaged["train"], _lines(data)
    height = len(lines) * INCHES + 2 * MARGIN
    figure = Figure((INCHES * (COLUMNS + 1), height))
    edge = MARGIN / height  # Fixed margins take half the time of a layout that matplotlib finds.
    grid = figure.add_gridspec(
        len(lines), COLUMNS, left=0.15, right=0.98, bottom=edge, top=1 - edge, hspace=0.25
    )
    for line, (name, rows) in enumerate(lines):
        shown = data.patches.sample(rows) if data.patches else stored.subset(rows)
        batch = shown.take(np.arange(len(rows)))
        examples = zip(rows, to.scaled(batch["images"]), batch["labels"], strict=False)
        for column, (row, image, label) in enumerate(examples):
            axes = figure.add_subplot(grid[line, column], xticks=[], yticks=[])
            _draw(axes, image, label if plan.values else None, name == "mask", data)
            title = f"{label[0]:.7g}" if plan.task == "regression" else table.name(row)
            title = title if len(title) < 22 else f"…{title[-20:]}"
            axes.set_title(_printable(title), fontsize=7, y=1)
            if column == 0:
                text = _printable(textwrap.fill(name[:42], 14))
                axes.set_ylabel(text, rotation=0, ha="right", va="center")
    if plan.values:
        objects = [_printable(x) for x in plan.classes if x != plan.background][:MOST_CLASSES]
        keys = [Patch(color=INKS[n % len(INKS)] / 255) for n in range(len(objects))]
        if np.any(stored.labels == IGNORED):
            keys, objects = [*keys, Patch(color="0.6")], [*objects, "paler: does not count"]
        figure.legend(keys, objects, loc="lower center", ncols=5, frameon=False, fontsize=8)
    elif len(plan.classes) > MOST_CLASSES and plan.task != "regression":
        figure.suptitle(f"The first {MOST_CLASSES} of {len(plan.classes):,} classes", y=0.998)
    with replacing(file) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter that the font lacks is drawn as a box
        figure.savefig(stream, format="png", dpi=100)


def _lines(data: Dataset) -> list[tuple[str, np.ndarray]]:
    """Gives the name of each line of pictures, and its rows of the training split."""
    plan, labels = data.planned.plan, data.planned.table.used("train")["label"]

    def some(rows: np.ndarray, count: int = COLUMNS) -> np.ndarray:
        return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]

    if plan.task == "regression":
        rising = some(np.argsort(data.unstaged["train"].labels[:, 0]), 2 * COLUMNS)
        return [(plan.classes[0], x) for x in (rising[:COLUMNS], rising[COLUMNS:])]
    if plan.values:
        return [(name, some(np.arange(len(labels)))) for name in ("image", "mask")]
    each = each_distinct(lambda x: classes_in(x, plan.task), labels)
    names = plan.classes[:MOST_CLASSES]
    return [(name, some(np.flatnonzero([name in x for x in each]))) for name in names]


def _printable(text: str) -> str:
    """Keeps matplotlib from taking the text for a formula."""
    return text.encode(errors="replace").decode().replace("$", r"\$")


def _draw(
    axes: Any, image: np.ndarray, mask: np.ndarray | None, overlaid: bool, data: Dataset
) -> None:
    """A volume shows the slice with the most of its objects, or else its middle one."""
    to, plan = data.preprocessing, data.planned.plan
    if to.signal_length:
        axes.plot(image[:, 0, : len(INKS)], linewidth=0.7)
        return
    objects = None if mask is None else np.isin(mask, np.flatnonzero(plan.masks.foreground))
    if to.depth:
        at = len(image) // 2 if objects is None else objects.sum((1, 2)).argmax()
        image = np.rot90(image[at])
        if mask is not None and objects is not None:
            mask, objects = np.rot90(mask[at]), np.rot90(objects[at])
    if to.keeps_floats:
        image = (image - image.min()) / (np.ptp(image) or 1)
    is_coloured = image.shape[2] == 3 and not overlaid
    picture = image if is_coloured else image.mean(2, keepdims=True).repeat(3, 2)
    if overlaid and mask is not None:
        inks = INKS[(np.cumsum(plan.masks.foreground) - 1) % len(INKS)] / 255
        picture[objects] = 0.3 * picture[objects] + 0.7 * inks[mask[objects]]
        picture[mask == IGNORED] = 0.5 * picture[mask == IGNORED] + 0.5
    axes.imshow(picture.clip(0, 1), interpolation="nearest")
