"""Draws a few training examples as the network will get them, for preview.png."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsjax.data.dataset import Dataset
from capsjax.data.examples import classes_in
from capsjax.data.formats.masks import IGNORED, INKS
from capsjax.files import replacing

COLUMNS, MOST_CLASSES = 6, 10  # which fit on a screen
INCHES = 1.4  # of each example


def write_preview(data: Dataset, file: Path) -> None:
    """Gives each class a row. Masks lie below their images, and a regression's targets rise."""
    (table, plan, _), to = data.planned, data.planned.plan.preprocessing
    table, stored = table.used("train"), data.unstaged["train"]

    def some(rows: np.ndarray, count: int = COLUMNS) -> np.ndarray:
        return (
            rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(int))] if len(rows) else rows
        )

    if plan.task == "regression":
        rising = some(np.argsort(stored.labels[:, 0]), 2 * COLUMNS)
        lines = [(plan.classes[0], rising[:COLUMNS]), (plan.classes[0], rising[COLUMNS:])]
    elif plan.values:
        lines = [(name, some(np.arange(len(table)))) for name in ("image", "mask")]
    else:
        each = {x: classes_in(x, plan.task) for x in set(table["label"].tolist())}
        having = ([x for x in each if name in each[x]] for name in plan.classes[:MOST_CLASSES])
        lines = [
            (name, some(np.flatnonzero(np.isin(table["label"].astype(str), x))))
            for name, x in zip(plan.classes, having, strict=False)
        ]
    figure = Figure(
        (INCHES * (COLUMNS + 1), INCHES * 1.15 * len(lines) + 0.4), layout="constrained"
    )
    for axes, (name, rows) in zip(
        figure.subplots(len(lines), COLUMNS, squeeze=False), lines, strict=True
    ):
        shown = data.patches.sample(rows) if data.patches else stored.subset(rows)
        batch = shown.take(np.arange(len(rows)))
        for own, row, image, label in zip(
            axes, rows, to.scaled(batch["images"]), batch["labels"], strict=False
        ):
            _draw(own, image, label if plan.values else None, name == "mask", data)
            title = f"{label[0]:.6g}" if plan.task == "regression" else table.name(row)
            own.set_title(
                _printable(title if len(title) < 24 else f"…{title[-22:]}"),
                fontsize=7,
                parse_math=False,
            )
        for own in axes:
            own.set(xticks=[], yticks=[], frame_on=bool(to.signal_length) and own.has_data())
        axes[0].set_ylabel(
            _printable(textwrap.fill(name[:42], 14)),
            rotation=0,
            ha="right",
            va="center",
            parse_math=False,
        )
    if plan.values:
        objects = [x for x in plan.classes if x != plan.background][:MOST_CLASSES]
        keys = [axes[0].fill([], color=INKS[n % len(INKS)] / 255)[0] for n in range(len(objects))]
        figure.legend(
            keys,
            [_printable(x).replace("$", r"\$") for x in objects],
            loc="outside lower center",
            ncols=5,
        )
    elif len(plan.classes) > MOST_CLASSES and plan.task != "regression":
        figure.suptitle(f"The first {MOST_CLASSES} of {len(plan.classes):,} classes")
    with replacing(file) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a letter that the font lacks is drawn as a box
        figure.savefig(stream, format="png", dpi=100)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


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
    picture = (
        image if image.shape[2] == 3 and not overlaid else image.mean(2, keepdims=True).repeat(3, 2)
    )
    if overlaid and mask is not None:
        inks = INKS[(np.cumsum(plan.masks.foreground) - 1) % len(INKS)] / 255
        picture[objects] = 0.3 * picture[objects] + 0.7 * inks[mask[objects]]
        picture[mask == IGNORED] = 0.5 * picture[mask == IGNORED] + 0.5
    axes.imshow(picture.clip(0, 1), interpolation="nearest")
