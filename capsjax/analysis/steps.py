"""One image's routing, an iteration at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from capsjax.analysis import probe
from capsjax.analysis.drawing import as_rgb, colour, panels, short, show, styled
from capsjax.analysis.occlusion import PATCHES, tinted, with_patches_hidden
from capsjax.layers import DenseCapsules
from capsjax.layers.routed import Call
from capsjax.ops.capsules import Capsules
from capsjax.runs.run import Run

MOST_CLASSES = 10  # in a picture
VIEWS = ("by capsule", "by pixel")


class RoutingSteps(NamedTuple):
    """Child i supports class j by c_ij û_ij · v_j / |v_j|, its part of the class's input. Under a
    rule that averages its votes (em, self), it does so by c_ij a_i, the activation that it sends.
    """

    image: np.ndarray  # uint8
    scores: np.ndarray  # (iterations, classes): what the model would answer if it stopped there
    by_capsule: np.ndarray  # (iterations, classes, rows, columns): support from each position
    by_pixel: np.ndarray  # (iterations, classes, 10, 10): what is lost when a patch is hidden


def routing_steps(run: Run, image: Any) -> RoutingSteps:
    """Follows the class layer's routing. While a patch is hidden, c and v keep their values."""
    probe.require_images(run)
    pixels = probe.images_to_measure(run, [image])
    output = next(probe.internals(run, pixels))
    couplings = probe.couplings_of(run, output)[0]
    parents = [Capsules(output.capsules, output.scores)] * len(couplings)
    if probe.rule_of(run).iterates:
        layer = probe.class_layer(run)
        variables = layer.within(run.variables)
        parents[:-1] = run.call(
            _stopped_early, layer.module, len(couplings), variables, output.call
        )
    poses, scores = (np.concatenate(x) for x in zip(*parents, strict=True))
    directions = poses / np.maximum(np.linalg.norm(poses, axis=-1, keepdims=True), 1e-12)

    def support(output: Any) -> np.ndarray:
        """Gives (batch, iterations, children, classes)."""
        if probe.rule_of(run).averages:
            return couplings * output.primary.flatten().activations[:, None, :, None]
        along = output.votes.swapaxes(1, 2) @ directions.transpose(1, 2, 0)  # bjit
        return couplings * along.transpose(0, 3, 2, 1)

    whole = support(output)[0]
    by_capsule = whole.reshape(len(whole), *output.primary.poses.shape[1:4], -1).sum(3)
    left = np.concatenate(
        [support(x).sum(2) for x in probe.internals(run, with_patches_hidden(pixels[0]))]
    )
    by_pixel = (whole.sum(1) - left).reshape(PATCHES, PATCHES, *scores.shape)
    return RoutingSteps(
        pixels[0], scores, by_capsule.transpose(0, 3, 1, 2), by_pixel.transpose(2, 3, 0, 1)
    )


@partial(jax.jit, static_argnums=(0, 1))
def _stopped_early(layer: DenseCapsules, count: int, variables: Any, call: Call) -> Any:
    options: Any = {"mask": call.mask, "rngs": jax.random.key(0)}
    stopped = (layer.clone(num_iterations=t) for t in range(1, count))
    return [x.apply(variables, call.children, **options) for x in stopped]


def shown_classes(steps: RoutingSteps) -> np.ndarray:
    return np.sort(np.argsort(-steps.scores[-1], kind="stable")[:MOST_CLASSES])


def support_pictures(steps: RoutingSteps) -> np.ndarray:
    """The image tinted orange where it supports a class, and blue where it opposes it:
    uint8 (iterations, views, shown classes, height, width, 3). Each view has one scale."""
    picture = as_rgb(steps.image)
    views = []
    for maps, resampling in (
        (steps.by_capsule, Image.Resampling.NEAREST),
        (steps.by_pixel, Image.Resampling.BILINEAR),
    ):
        maps = maps[:, shown_classes(steps)] / max(abs(maps).max(), 1e-12)
        views.append([[tinted(picture, x, resampling) for x in iteration] for iteration in maps])
    return np.array(views).swapaxes(0, 1)


@styled
def plot_routing_steps(steps: RoutingSteps, class_names: Sequence[str]) -> Figure:
    """For each iteration, the scores and support of the ten classes that end highest."""
    classes, count = shown_classes(steps), len(steps.scores)
    names = [short(class_names[index], 10) for index in classes]
    figure, grid = panels(count, 2, (10, 1.7 * count), width_ratios=(1, 3))
    for index, pictures in enumerate(support_pictures(steps)):
        bars, maps = grid[index]
        bars.barh(range(len(classes)), steps.scores[index, classes], color=colour(0))
        bars.set_yticks(range(len(classes)), names, fontsize=7)
        bars.set(xlim=(0, 1), title=f"Scores after iteration {index + 1}")
        bars.invert_yaxis()
        show(maps, pictures, names, VIEWS)
        maps.tick_params("x", labelsize=6)  # so that names of ten letters do not meet
    return figure
