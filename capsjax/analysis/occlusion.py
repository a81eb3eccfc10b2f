"""Finds which pixels decided a prediction, by hiding them. It asks nothing of the network."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from PIL import Image

from capsjax.analysis.drawing import CELL, as_rgb, gallery, is_signal, short, styled
from capsjax.analysis.probe import classifier, gather, images_to_measure
from capsjax.runs.run import Run

PATCHES = 10  # along each side. Each hides a fifth of the side, so they overlap by half.
SHOWN_SIDE = 160  # of a picture in the plot, at which a scan's detail can still be seen
_FOR, _AGAINST = np.array([255, 140, 0]), np.array([40, 130, 255])
_BLUE_TO_ORANGE = LinearSegmentedColormap.from_list(
    "support", np.array([_AGAINST, (255, 255, 255), _FOR]) / 255
)


class Saliency(NamedTuple):
    """Holds what the highest class loses of its lead over the second when a pixel is hidden.

    The lead is in logits if the network has them, since a softmax hides changes near 0 and 1.
    """

    images: np.ndarray  # uint8
    predictions: np.ndarray  # the highest class of each
    maps: np.ndarray  # (images, height, width): the mean over the patches that cover each pixel


def saliency(run: Run, images: Any) -> Saliency:
    """Hides each of 100 patches in turn, so each image takes 101 passes of the network."""
    classifier(run)
    pixels, maps, predictions = images_to_measure(run, images), [], []
    masks = _masks(pixels.shape[1:3])
    for image in pixels:
        copies = np.concatenate([image[None], with_patches_hidden(image)])
        scores, logits = gather(run, copies, "scores", "logits")
        scores = scores if logits is None else logits
        first, second = np.argsort(-scores[0], kind="stable")[:2]
        leads = scores[:, first] - scores[:, second]
        maps.append(np.tensordot(leads[0] - leads[1:], masks, 1) / masks.sum(0))
        predictions.append(first)
    return Saliency(pixels, np.array(predictions), np.array(maps))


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
    names = [short(class_names[index], 12) for index in result.predictions]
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
