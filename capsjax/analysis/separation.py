"""Pulls apart the objects in one image, by redrawing each from its own class's capsule."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis.drawing import gallery, short, styled
from capsjax.analysis.outcomes import decoder_of
from capsjax.analysis.perturbation import decode
from capsjax.analysis.probe import gather, images_to_measure
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run
from capsjax.tasks.multi_label import MultiLabel

# The first two add to white.
INKS = np.array([[1, 0.5, 0], [0, 0.5, 1], [0, 0.9, 0.2], [0.9, 0, 0.6]])
RANKS = ("highest", "second", "third", "fourth")


class Separation(NamedTuple):
    """An image's classes are in order of score. Only the `predicted` ones are drawn."""

    images: np.ndarray  # uint8
    layers: np.ndarray  # (images, most classes, height, width, channels) in [0, 1]
    classes: np.ndarray  # (images, most classes)
    predicted: np.ndarray  # (images, most classes)


def separation(run: Run, images: Any) -> Separation:
    """Redraws each class that a multi-label run finds in each image."""
    decoder_of(run)
    if not isinstance(task := run.task, MultiLabel):
        raise NotApplicable("The run finds one class in each image, so there is nothing to part.")
    pixels = images_to_measure(run, images)
    scores, capsules = gather(run, pixels, "scores", "capsules")
    classes = np.argsort(-scores, -1, stable=True)[:, : task.label_counts[1]]
    predicted = np.take_along_axis(task.predict(scores), classes, -1)
    layers = decode(run, capsules, classes) * predicted[..., None, None, None]
    return Separation(pixels, layers, classes, predicted)


@styled
def plot_separation(result: Separation, class_names: Sequence[str]) -> Figure:
    """Each input, then its four highest classes at most, in a colour each: together, and alone."""
    grey = result.layers[:, : len(INKS)].mean(-1, keepdims=True).swapaxes(0, 1)
    tinted = [layer * ink for layer, ink in zip(grey, INKS, strict=False)]
    names = [
        "\n".join(short(class_names[index], 10) for index in classes[predicted][: len(INKS)])
        for classes, predicted in zip(result.classes, result.predicted, strict=True)
    ]
    rows = [result.images, *np.clip([np.sum(tinted, 0), *tinted], 0, 1)]
    return gallery(rows, names, ["input", "redrawn", *RANKS[: len(tinted)]], 0.75)
