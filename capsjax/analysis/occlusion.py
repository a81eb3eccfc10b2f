"""Finds which pixels decided a prediction, by hiding them. It asks nothing of the network."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image

from capsjax.analysis.drawing import CELL, as_rgb, gallery, is_signal, short, styled
from capsjax.analysis.probe import checked_indices, classifier, gather, images_to_measure
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run
from capsjax.tasks.regression import Regression

PATCHES = 10  # along each side. Each hides a fifth of the side, so they overlap by half.
SHOWN_SIDE = 160  # of a picture in the plot, at which a scan's detail can still be seen
_FOR, _AGAINST = np.array([255, 140, 0]), np.array([40, 130, 255])
_BLUE_TO_ORANGE = LinearSegmentedColormap.from_list(
    "support", np.array([_AGAINST, (255, 255, 255), _FOR]) / 255
)


class Saliency(NamedTuple):
    """Holds what a class loses of its lead over the highest other class when a pixel is hidden.

    A multi-label run's classes do not compete, so there it is what the class itself loses. Either
    is in logits if the network has them, since a softmax hides changes near 0 and 1. For a
    regression, it is how far the prediction falls, in the target's own units.
    """

    images: np.ndarray  # uint8
    predictions: np.ndarray  # the highest class of each, or the value of the target
    maps: np.ndarray  # (images, height, width): the mean over the patches that cover each pixel
    explained: np.ndarray  # the class or the target that each map is of


def saliency(run: Run, images: Any, label: Any = None) -> Saliency:
    """Hides each of 100 patches in turn, so each image takes 101 passes of the network.

    `label` is the name or the index of the class or target to explain, or a list with one for each
    image. By default, it is each image's highest class, or the first target.
    """
    task, regresses = run.task, isinstance(run.task, Regression)
    competes = not regresses and classifier(run).has_one_class
    if run.record.preprocessing.depth:
        raise NotApplicable("It needs images or signals, and this run takes volumes.")
    pixels, found = images_to_measure(run, images), []
    masks, chosen = _masks(pixels.shape[1:3]), [None] * len(pixels)
    if label is not None:
        chosen = checked_indices(
            run, label if np.ndim(label) else [label] * len(pixels), len(pixels)
        ).tolist()
    for image, index in zip(pixels, chosen, strict=True):
        copies = np.concatenate([image[None], with_patches_hidden(image)])
        scores, logits = gather(run, copies, "scores", "logits")
        scores = task.in_own_units(scores) if logits is None or regresses else logits
        order = np.argsort(-scores[0], kind="stable")
        index = (0 if regresses else order[0]) if index is None else index
        leads = scores[:, index] - (scores[:, order[order != index][0]] if competes else 0)
        lost = np.tensordot(leads[0] - leads[1:], masks, 1) / masks.sum(0)
        found.append((scores[0, index] if regresses else order[0], lost, index))
    return Saliency._make([pixels, *map(np.array, zip(*found, strict=True))])


def with_patches_hidden(image: np.ndarray) -> np.ndarray:
    """Makes copies of the image, each with one patch set to the median colour."""
    fill = np.median(image, (0, 1)).astype(image.dtype)
    return np.where(_masks(image.shape[:2])[..., None], fill, image)


def _masks(size: tuple[int, ...]) -> np.ndarray:
    centres = (np.arange(PATCHES)[:, None] + 0.5) / PATCHES
    down, across = (abs((np.arange(n) + 0.5) / n - centres) < 1 / PATCHES for n in size)
    return (down[:, None, :, None] & across[None, :, None, :]).reshape(-1, *size)


def tinted(picture: np.ndarray, values: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
    """Greys an RGB picture, and tints it orange for `values` up to 1 and blue down to -1."""
    resized = Image.fromarray(values.astype(np.float32)).resize(picture.shape[1::-1], resampling)
    x, grey = np.asarray(resized)[..., None], 0.6 * picture.mean(2, keepdims=True)
    weight = 0.8 * np.sqrt(abs(x))
    return (grey * (1 - weight) + weight * np.where(x > 0, _FOR, _AGAINST)).astype(np.uint8)


@styled
def plot_saliency(result: Saliency, class_names: Sequence[str]) -> Figure:
    """Draws each image above its map, or each signal on its map, which has a scale of its own."""
    shares = [x / max(abs(x).max(), 1e-12) for x in result.maps]
    names = [short(class_names[index], 12) for index in result.explained]
    if result.predictions.dtype.kind == "f":
        names = [f"{name}\n{x:,.6g}" for name, x in zip(names, result.predictions, strict=True)]
    if is_signal(result.images[0]):
        figure = gallery([result.images], names)
        cells = [(axes, column) for axes in figure.axes for column in axes.get_xticks()]
        for (axes, column), x in zip(cells, shares, strict=True):
            axes.set_autoscale_on(False)
            cell = (column - CELL / 2, column + CELL / 2, 0.5, -0.5)
            axes.imshow(
                x.T, _BLUE_TO_ORANGE, vmin=-1, vmax=1, extent=cell, aspect="auto", alpha=0.6
            )
        return figure
    pictures = [as_rgb(image, SHOWN_SIDE) for image in result.images]
    maps = [  # `tinted` takes a root, and the square keeps faint values faint
        tinted(picture, x * abs(x), Image.Resampling.BILINEAR)
        for picture, x in zip(pictures, shares, strict=True)
    ]
    return gallery([pictures, maps], names, ["input", "evidence"], side=SHOWN_SIDE)
