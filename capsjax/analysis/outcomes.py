"""Shows what a model gets right and wrong, and what its decoder redraws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import (
    NARROW,
    NARROW_ACROSS,
    gallery,
    is_narrow,
    is_signal,
    panels,
    short,
    show,
    styled,
)
from capsjax.analysis.probe import (
    class_layer,
    classifier,
    gather,
    images_to_measure,
    is_multi_label,
    labelled,
    require_one_class,
)
from capsjax.errors import NotApplicable
from capsjax.layers.notes import Note
from capsjax.runs.run import Run
from capsjax.tasks.classification import label_text

MISTAKES = 16  # two rows of pictures
MOST_COUNTED, MOST_NAMED = 20, 100  # with more classes, a matrix's counts and names collide
# Chrome's forced dark theme takes a small bitmap for an icon and inverts it, so a matrix is
# enlarged to the plot's pixels. With more classes than this, that could drop cells.
MOST_ENLARGED = 500


class Mistakes(NamedTuple):
    """Holds wrong predictions, with the most confident first."""

    rows: np.ndarray  # among the images given
    images: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray  # of the highest wrong class, or 0 if classes were only missed


class Reconstructions(NamedTuple):
    images: np.ndarray  # uint8
    redrawn: np.ndarray  # in [0, 1], from the predicted class's capsule
    predictions: np.ndarray


def confusion_matrix(run: Run, images: Any, labels: Any) -> np.ndarray:
    """Gives counts, with a row for each true class and a column for each prediction."""
    require_one_class(run)
    examples = labelled(run, images, labels)
    return np.array(classifier(run).confusions(examples.scores(), examples.labels))


def confident_mistakes(run: Run, images: Any, labels: Any, count: int = MISTAKES) -> Mistakes:
    """Gives the wrong predictions with the highest scores, `count` at most."""
    examples = labelled(run, images, labels)
    found = rank_mistakes(run, examples.images, examples.labels, examples.scores(), count)
    return found._replace(rows=examples.rows[found.rows])


def rank_mistakes(
    run: Run,
    pixels: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    count: int = MISTAKES,
) -> Mistakes:
    predictions, top = run.task.predict(scores), scores.max(-1)
    if is_multi_label(run):
        top = np.max(scores * (predictions > labels), -1)
    wrong = np.flatnonzero(~classifier(run).matching(predictions, labels))
    rows = wrong[np.argsort(-top[wrong], kind="stable")[:count]]
    return Mistakes(rows, pixels[rows], labels[rows], predictions[rows], top[rows])


def reconstructions(run: Run, images: Any) -> Reconstructions:
    """Redraws each image from the capsule of its highest class."""
    if run.anatomy.output.reconstructions is None:
        decoder_of(run)  # which says why
    pixels = images_to_measure(run, images)
    redrawn, scores = gather(run, pixels, "reconstructions", "scores")
    return Reconstructions(pixels, redrawn, scores.argmax(-1))


def decoder_of(run: Run) -> Note:
    """Gives the network's `Decoder`, which must redraw from the class capsules in its output."""
    class_layer(run)
    if run.anatomy.decoder is None or run.anatomy.output.capsules is None:
        raise NotApplicable(
            "The model has no decoder. To get one, train with loss.reconstruction_weight above 0, "
            "or in your own network, use layers.Decoder and return the capsules that it takes."
        )
    return run.anatomy.decoder


@styled
def plot_confusion_matrix(counts: np.ndarray, class_names: Sequence[str]) -> Figure:
    """Draws a row for each true class, and a column for each predicted one."""
    size = len(counts)
    side = float(np.clip(3 + 0.25 * size, 4, 10))
    if is_narrow():  # where many classes need more room than a phone has, the page scrolls
        side = min(side, max(NARROW, 0.3 * size))
    figure = Figure((side if is_narrow() else side + 1, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    sampling = "nearest" if size <= MOST_ENLARGED else "none"
    picture = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation=sampling)
    if not is_narrow() or size > MOST_COUNTED:
        figure.colorbar(picture, format=PercentFormatter(1), label="of the true class", shrink=0.6)
    axes.set(xlabel="predicted class", ylabel="true class")
    if size <= MOST_NAMED:
        names, font = [short(x, 10 if is_narrow() else 14) for x in class_names], min(8, 550 / size)
        upright = size <= MOST_COUNTED and max(map(len, names)) <= 3
        axes.set_xticks(range(size), names, rotation=0 if upright else 90, fontsize=font)
        axes.set_yticks(range(size), names, fontsize=font)
    if size <= MOST_COUNTED:
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.35 else "black"
            axes.text(column, row, counts[row, column], color=ink, ha="center", va="center", size=8)
    return figure


@styled
def plot_confident_mistakes(mistakes: Mistakes, class_names: Sequence[str]) -> Figure:
    """Draws the mistakes of which the model is surest."""
    if not len(mistakes.rows):
        raise NotApplicable("The model makes no mistakes on these images.")
    columns = len(mistakes.rows) if is_narrow() else 8
    rows = -(-len(mistakes.rows) // columns)
    figure, grid = panels(rows, columns, (10, 1.65 * rows), NARROW_ACROSS)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, row, image, label, prediction, score in zip(grid.flat, *mistakes, strict=False):
        show(axes, [[image]])
        true, said = (short(label_text(x, class_names), 12) for x in (label, prediction))
        noun = "signal" if is_signal(image) else "image"
        axes.set_title(f"{noun} {row}\nis {true}\nsaid {said}\nscore {score:.2f}", fontsize=8)
    return figure


@styled
def plot_reconstructions(result: Reconstructions, class_names: Sequence[str]) -> Figure:
    """Draws each image above its reconstruction."""
    names = [short(class_names[index], 10) for index in result.predictions]
    return gallery([result.images, result.redrawn], names, ["input", "redrawn"], 0.75)
