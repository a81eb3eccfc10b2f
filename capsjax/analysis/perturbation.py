"""Shows what each dimension of a class capsule means to the decoder."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from capsjax.analysis.drawing import NARROW, is_narrow, panels, show, styled
from capsjax.analysis.outcomes import decoder_of
from capsjax.analysis.probe import checked_indices, outputs
from capsjax.layers import Decoder
from capsjax.runs.run import Run

PAPERS_AMOUNTS = np.linspace(-0.25, 0.25, 11)  # so that the grid can be set beside the paper's


class Perturbations(NamedTuple):
    images: np.ndarray  # (dim, amounts, height, width, channels) in [0, 1]
    amounts: np.ndarray
    pose: np.ndarray  # (dim,), before any change
    label: int  # whose capsule it is


def perturbations(
    run: Run, image: Any, label: int | str | None = None, amounts: Any = None
) -> Perturbations:
    """Redraws one image with each amount added to each dimension of a capsule in turn.

    Args:
      label: whose capsule. By default, the predicted class's.
      amounts: by default the paper's, from -0.25 to 0.25. They suit a squashed pose, so for
        a pose longer than 1 they are multiplied by its length.
    """
    decoder_of(run)
    output = next(outputs(run, [image]))
    label = int(output.scores.argmax() if label is None else checked_indices(run, [label], 1)[0])
    pose = output.capsules[0, label]
    amounts = default_amounts(pose) if amounts is None else np.asarray(amounts, float).ravel()
    moved = pose + amounts[:, None] * np.eye(len(pose))[:, None]
    classes, labels = len(run.class_names), np.full(len(amounts), label)
    images = [decode(run, poses[:, None].repeat(classes, 1), labels) for poses in moved]
    return Perturbations(np.stack(images), amounts, pose, label)


def default_amounts(pose: np.ndarray) -> np.ndarray:
    return PAPERS_AMOUNTS * max(1, float(np.linalg.norm(pose)))


def decode(run: Run, capsules: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Applies the run's `Decoder`."""
    decoder = decoder_of(run)
    variables = decoder.within(run.variables)
    return np.asarray(run.call(_decode, decoder.module, variables, capsules, labels))


@partial(jax.jit, static_argnums=0)
def _decode(decoder: Decoder, variables: Any, capsules: Array, labels: Array) -> Any:
    return decoder.apply(variables, capsules, labels)


@styled
def plot_perturbations(result: Perturbations) -> Figure:
    """Draws the paper's grid: a row for each dimension, and a column for each amount."""
    dim, count = result.images.shape[:2]
    tile = min(0.5, 12 / dim, (NARROW - 0.6) / count if is_narrow() else 1)
    figure, ((axes,),) = panels(1, 1, (0.6 + tile * count, max(0.6 + tile * dim, 2.2)))
    amounts = [f"{x:+.2f}" if abs(x) > 1e-9 else "0" for x in result.amounts]
    if tile < 0.4:  # which has no room for every label
        amounts = [x * (index in (0, count // 2, count - 1)) for index, x in enumerate(amounts)]
    show(axes, result.images, amounts, [str(index) for index in range(dim)])
    axes.tick_params(labelsize=8)
    axes.set(title="amount added", ylabel="dimension of the capsule")
    return figure
