"""How the true class's capsule follows an image that is rotated, shifted or scaled."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import (
    NARROW,
    arranged,
    by_name,
    colour,
    is_narrow,
    name_runs,
    show,
    styled,
)
from capsjax.analysis.probe import (
    gather,
    labelled,
    require_images,
    require_one_class,
)
from capsjax.data.augment import warp
from capsjax.errors import CapsjaxError
from capsjax.runs.run import Run

# Each transformation's amount that changes nothing, its default step, and its unit.
TRANSFORMATIONS = {
    "rotate": (0.0, 12.0, "degrees clockwise"),
    "shift": (0.0, 0.05, "share of the width, to the right"),
    "scale": (1.0, 0.1, "factor"),
}
STEPS, PEERS = 5, 8
LABEL_GAP = 15  # points from the end of a path to the middle of its label, which clears the dot


class Equivariance(NamedTuple):
    transformation: str
    amounts: np.ndarray
    examples: np.ndarray  # uint8, the first image at each amount
    labels: np.ndarray  # (images,)
    poses: np.ndarray | None  # the true class's, (amounts, images, dim); None without capsules
    scores: np.ndarray  # the true class's, (amounts, images)
    accuracy: np.ndarray  # (amounts,)


def equivariance(
    run: Run, images: Any, labels: Any, transformation: str, amounts: Any = None
) -> Equivariance:
    """Applies each amount to every image. The border is filled as it was in training.

    Args:
      transformation: "rotate" (by degrees clockwise), "shift" (to the right, by a share of the
        width, rounded to whole pixels) or "scale" (by a factor).
      amounts: by default, five steps either way, of 12°, about 0.05, or 0.1.
    """
    if transformation not in TRANSFORMATIONS:
        raise CapsjaxError(f"Cannot {transformation!r}. Pass one of {', '.join(TRANSFORMATIONS)}.")
    require_one_class(run)
    require_images(run)
    _, pixels, labels, _ = labelled(run, images, labels)
    neutral, step, _ = TRANSFORMATIONS[transformation]
    width = pixels.shape[2]
    if amounts is None:
        step = max(1, round(step * width)) / width if transformation == "shift" else step
        amounts = neutral + step * np.arange(-STEPS, STEPS + 1)
    amounts = np.asarray(amounts, float).ravel()
    if not len(amounts) or (transformation == "scale" and amounts.min() <= 0):
        raise CapsjaxError("Pass at least one amount, and to scale, only amounts above 0.")
    if transformation == "shift":
        amounts = np.round(amounts * width) / width

    examples, poses, scores, accuracy = [], [], [], []
    true = np.arange(len(labels)), labels
    blank = np.array(run.record.preprocessing.mean or 0, pixels.dtype)  # what is 0 to the model
    for amount in amounts.tolist():
        settings = {name: x[0] for name, x in TRANSFORMATIONS.items()} | {transformation: amount}
        changed = (
            np.asarray(_transform(pixels - blank, run.config.augment.fill, **settings)) + blank
        )
        all_scores, capsules = gather(run, changed, "scores", "capsules")
        examples.append(changed[0].copy())
        scores.append(all_scores[true])
        accuracy.append(np.mean(all_scores.argmax(-1) == labels))
        if capsules is not None:
            poses.append(capsules[true])
    return Equivariance(
        transformation,
        amounts,
        np.stack(examples),
        labels,
        np.stack(poses) if poses else None,
        np.stack(scores),
        np.array(accuracy),
    )


@partial(jax.jit, static_argnums=1)
def _transform(pixels: Array, fill: str, rotate: Array, shift: Array, scale: Array) -> Array:
    def one(image: Array) -> Array:
        right = shift * image.shape[1]
        return warp(image.astype(jnp.float32), jnp.deg2rad(rotate), scale, fill, right)

    changed = jax.vmap(one)(pixels)
    return jnp.round(changed).astype(jnp.uint8) if pixels.dtype == jnp.uint8 else changed


@styled
def plot_equivariance(results: Equivariance | Mapping[str, Equivariance]) -> Figure:
    """One transformation of one run, or of several by name.

    The paths are those of the first image, and faintly of up to eight more of its class. They
    leave out each pose's own direction, along which only its length changes, and show the two
    directions in which the rest moves most.
    """
    runs = by_name(results)
    first = next(iter(runs.values()))
    unit = TRANSFORMATIONS[first.transformation][2]
    figure, axes = arranged(("EEE;PSA", 10, (0.8, 3.5)), ("E;P;S;A", NARROW, (0.9, 2.8, 2.2, 2.2)))
    some = slice(1, None, 2) if is_narrow() else slice(None)
    show(axes["E"], [first.examples[some]], [f"{round(x, 2) + 0:g}" for x in first.amounts[some]])
    axes["E"].set_ylabel(first.transformation, fontweight="bold")
    for index, result in enumerate(runs.values()):
        style: Any = {"color": colour(index), "marker": "o", "ms": 3}
        axes["S"].plot(result.amounts, result.scores.mean(1), **style)
        axes["S"].plot(result.amounts, result.scores[:, 0], color=colour(index), ls=":", lw=1)
        axes["A"].plot(result.amounts, result.accuracy, **style)
        if result.poses is not None:
            _draw_paths(axes["P"], result, colour(index))
    if all(result.poses is None for result in runs.values()):
        axes["P"].text(0.5, 0.5, "No capsules, so no pose", ha="center", va="center")
        axes["P"].set_axis_off()
    axes["P"].set(title="Path of the pose", xlabel="first component", ylabel="second component")
    axes["S"].set(title="True class's score", xlabel=unit, ylim=(0, 1.03))
    axes["S"].legend(axes["S"].lines[:2], ["mean", "this image"], fontsize=8)
    axes["A"].set(title="Accuracy", xlabel=unit, ylim=(0, 1.03))
    axes["A"].yaxis.set_major_formatter(PercentFormatter(1))
    name_runs(figure, runs)
    return figure


def _draw_paths(axes: Axes, result: Any, ink: str) -> None:
    peers = np.flatnonzero(result.labels == result.labels[0])[: 1 + PEERS]
    rest = np.argmin(abs(result.amounts - TRANSFORMATIONS[result.transformation][0]))
    poses = result.poses[:, peers]
    lengths = np.maximum(np.linalg.norm(poses[rest], axis=-1, keepdims=True), 1e-12)
    own = poses[rest] / lengths
    moves = (poses - own * np.sum(poses * own, -1, keepdims=True)) / max(1, lengths.mean())
    moves = np.pad(moves, ((0, 0), (0, 0), (0, 1)))  # a pose of one number needs a second axis
    plane = np.linalg.svd(moves.reshape(-1, moves.shape[-1]))[2][:2]
    x, y = np.moveaxis(moves @ plane.T, -1, 0)
    axes.plot(x[:, 1:], y[:, 1:], color=ink, lw=0.7, alpha=0.3)
    axes.plot(x[:, 0], y[:, 0], color=ink, marker="o", ms=3)
    for end, inner in (0, 1), (-1, -2):  # each label lies beyond its end, and above any dot
        label, place = (
            f"{round(result.amounts[end], 2):g}".replace("-", "−"),
            (x[end, 0], y[end, 0]),
        )
        outward = np.subtract(place, (x[inner % len(x), 0], y[inner % len(x), 0]))
        offset = LABEL_GAP * outward / (np.linalg.norm(outward) or 1)
        box = {"fc": "white", "ec": "none", "pad": 1}
        style: Any = {"ha": "center", "va": "center", "color": ink, "bbox": box, "zorder": 9}
        axes.annotate(label, place, offset, textcoords="offset points", **style)
    axes.set_aspect("equal", "datalim")
    axes.margins(0.18)
    axes.locator_params(nbins=5)
