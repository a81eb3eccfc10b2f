"""Lays true and predicted masks over their images."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from capsjax.analysis.drawing import (
    as_rgb,
    gallery,
    is_narrow,
    on_a_square,
    short,
    styled,
    three_views,
)
from capsjax.analysis.probe import labelled
from capsjax.data.formats.masks import IGNORED, INKS, colours_of
from capsjax.data.pictures import Pictures
from capsjax.data.preprocess import headers_of, prepare_one
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.runs.run import Run
from capsjax.runs.scoring import Segmenting
from capsjax.tasks.segmentation import Segmentation

SHOWN = 8  # images in a row, at which an outline can still be seen
SHOWN_VOLUMES = 3  # each of which takes three places
SHOWN_SIDE = 192  # pixels, which is as many as the page gives each picture on a sharp screen
OPACITY = 0.55  # of a mask, through which the image still shows
MOST_NAMED = 24  # classes in the legend, which has four lines
# These stay apart for a reader who cannot tell red from green.
ERRORS = {"missed": (0, 220, 255), "false alarm": (255, 0, 200), "wrong class": (255, 255, 140)}


class Overlays(NamedTuple):
    """The images and the masks are lists, since their sizes may differ."""

    rows: np.ndarray  # among the images given
    images: list[np.ndarray]
    masks: list[np.ndarray]  # of class indices, with 255 where a pixel is ignored
    predictions: list[np.ndarray]
    dice: np.ndarray  # NaN where an image rightly has no object
    background: str | None = "0"
    spacings: Sequence[tuple[float, ...] | None] = ()  # of each volume's voxels
    codes: Sequence[int] = ()  # of the classes in the masks' files, some of which are colours


def worst_masks(run: Run, images: Any, masks: Any, count: int = SHOWN) -> Overlays:
    """Gives the images of the lowest Dice, the worst first. Masks are as `load_test_images`'s."""
    if not isinstance(run.task, Segmentation):
        raise NotApplicable("It needs a run that predicts masks.")
    examples = labelled(run, images, masks, _checked_masks)
    pictures, dice = examples.way.pictures, []
    scored = Segmenting(run, pictures, False, None).slabs()
    for row, slabs, mask in zip(examples.rows, scored, examples.labels, strict=True):
        scores = np.concatenate(list(slabs))
        if mask.shape != scores.shape[:-1]:
            raise CapsjaxError(
                f"Pass masks of each image's shape: for image {row}, {scores.shape[:-1]}."
            )
        dice.append(run.task.statistics(scores[None], mask[None])["dice"][0])
    rows = np.argsort(dice, kind="stable")[:count]
    found = overlays_of(run, pictures, list(examples.labels[rows]), np.array(dice), rows)
    return found._replace(rows=examples.rows[rows])


def _checked_masks(run: Run, masks: Any, count: int) -> np.ndarray:
    indices = [*range(len(run.class_names)), IGNORED]
    if len(masks) != count or not all(np.isin(x, indices).all() for x in masks):
        raise CapsjaxError("Pass one mask for each image, with indices into class_names.")
    return np.fromiter(map(np.asarray, masks), object)


def overlays_of(
    run: Run,
    pictures: Pictures,
    masks: list[np.ndarray],
    dice: np.ndarray,
    rows: np.ndarray,
    resize: bool | None = None,
) -> Overlays:
    """`masks` are those of the `rows` alone."""
    to, chosen = run.record.preprocessing, [pictures[row] for row in rows]
    images = [prepare_one(x, to.at(mask.shape)) for x, mask in zip(chosen, masks, strict=True)]
    said = list(run.predict(chosen, resize=resize))
    spacings = [header.spacing for header in headers_of(chosen, to.decoding)]
    values: Any = run.task.masks  # type: ignore[attr-defined]
    return Overlays(
        rows, images, masks, said, dice[rows], values.background, spacings, values.codes
    )


def _flat(result: Overlays) -> Iterator[tuple[str, Sequence[np.ndarray], Any]]:
    """Gives each column's title; its image, mask and prediction; and the size of its pixels."""
    for index, (row, dice) in enumerate(zip(result.rows, result.dice, strict=True)):
        image, *masks = (x[index] for x in (result.images, result.masks, result.predictions))
        overlap = "no object" if np.isnan(dice) else f"Dice {dice:.2f}"
        if image.ndim == 3:
            yield f"image {row}\n{overlap}", (image, *masks), (1, 1)
            continue
        # The commonest value is taken for the background here, and only chooses the slices.
        objects = np.argwhere(masks[0] != np.bincount(masks[0].ravel()).argmax())
        distances = abs(objects - objects.mean(0)).sum(1) if len(objects) else None
        at = None if distances is None else objects[distances.argmin()]
        image = (image - image.min()) / (np.ptp(image) or 1)
        views = zip(*(three_views(x, at) for x in (image, *masks)), strict=True)
        for axis, view in enumerate(views):
            steps = np.delete(result.spacings[index] or (1, 1, 1), axis)[::-1]
            yield f"volume {row}\n{overlap}" if axis == 1 else "", view, steps


@styled
def plot_worst_masks(result: Overlays, class_names: Sequence[str]) -> Figure:
    """Draws each image above its true mask, its predicted one, and where those differ.

    A volume has three views.
    """
    colours, opacity = np.full((256, 3), 255), np.full((256, 1), OPACITY)
    codes = list(result.codes or range(len(class_names)))
    colours[: len(codes)] = colours_of(codes)
    if 0 in codes:  # which would be black, and not show if it is no background
        colours[codes.index(0)] = INKS[-1]
    opacity[[index for index, name in enumerate(class_names) if name == result.background]] = 0
    titles, columns, seen, wrong, inks = [], [], set(), set(), np.array([*ERRORS.values()])
    for title, (image, true, said), steps in _flat(result):
        picture = as_rgb(image, max(image.shape))
        grey = picture.mean(2, keepdims=True)  # on which every ink shows
        masks = true, np.where(true == IGNORED, true, said)
        overlaid = [np.uint8(grey + opacity[x] * (colours[x] - grey)) for x in masks]
        is_empty = [opacity[x, 0] == 0 for x in masks]
        errors = np.select([masks[0] == masks[1], is_empty[1], is_empty[0]], [-1, 0, 1], 2)
        overlaid.append(np.uint8(np.where(errors[..., None] < 0, 0.5 * grey, inks[errors])))
        wrong |= set(np.unique(errors).tolist())
        columns.append([on_a_square(x, SHOWN_SIDE, steps) for x in (picture, *overlaid)])
        titles.append(title)
        seen |= set(np.union1d(*masks).tolist())
    rows = list(zip(*columns, strict=True))
    figure = gallery(rows, titles, ["image", "true", "predicted", "errors"], side=SHOWN_SIDE)
    names = {index: name for index, name in enumerate(class_names) if name != result.background}
    names[IGNORED] = "ignored"
    shown = sorted(seen & names.keys())[:MOST_NAMED]
    marks = [
        (colours[x], short(names[x]) if x == IGNORED else f"class {short(names[x])}") for x in shown
    ]
    marks += [(inks[n], f"error: {name}") for n, name in enumerate(ERRORS) if n in wrong]
    keys = [Patch(facecolor=ink / 255, edgecolor="grey", label=name) for ink, name in marks]
    if keys:
        across = 2 if is_narrow() else min(6, int(figure.get_figwidth() / 1.5))
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(keys) / across))
        figure.legend(handles=keys, loc="outside lower center", ncols=across)
    return figure
