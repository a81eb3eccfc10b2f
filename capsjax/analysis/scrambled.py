"""Whether a model minds when an image's parts are out of place."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsjax.analysis.drawing import NARROW, arranged, by_name, colour, name_runs, show, styled
from capsjax.analysis.probe import (
    labelled,
    require_images,
    require_one_class,
    scores_of,
)
from capsjax.errors import CapsjaxError
from capsjax.runs.run import Run


class Scrambling(NamedTuple):
    tiles: np.ndarray  # along each side. The first is 1: the images as they are.
    examples: np.ndarray  # uint8, the first image at each count
    scores: np.ndarray  # the true class's, (counts, images)
    accuracy: np.ndarray  # (counts,)

    @property
    def fall(self) -> np.ndarray:
        """The share of the mean score that is lost at each count."""
        means = self.scores.mean(1)
        return 1 - means / max(means[0], 1e-12)


def scrambling(
    run: Run, images: Any, labels: Any, tiles: Sequence[int] = (2, 3, 4), seed: int = 0
) -> Scrambling:
    """Cuts each image into n x n tiles, for each n in `tiles`, and shuffles them.

    No image keeps its order. A rim that n does not divide stays where it is. With the same seed,
    every run meets the same shuffles.
    """
    require_one_class(run)
    require_images(run)
    _, pixels, labels, _ = labelled(run, images, labels)
    side = min(pixels.shape[1:3])
    if not all(count in range(2, side + 1) for count in tiles):
        raise CapsjaxError(f"Cannot cut {list(tiles)} tiles a side. Pass numbers from 2 to {side}.")
    versions = [pixels, *(_shuffled(pixels, int(count), seed) for count in tiles)]
    scores = np.stack([scores_of(run, version) for version in versions])
    return Scrambling(
        np.array([1, *tiles]),
        np.stack([version[0] for version in versions]),
        scores[:, np.arange(len(labels)), labels],
        np.mean(scores.argmax(-1) == labels, 1),
    )


def _shuffled(pixels: np.ndarray, count: int, seed: int) -> np.ndarray:
    size, height, width, channels = pixels.shape
    rng, intact = np.random.default_rng(seed), np.arange(count**2)
    orders = np.tile(intact, (size, 1))
    while (same := (orders == intact).all(1)).any():
        orders[same] = rng.permuted(orders[same], axis=1)

    result, down, across = pixels.copy(), height // count, width // count
    top, left = height % count // 2, width % count // 2
    cut = result[:, top : top + count * down, left : left + count * across]
    tiles = cut.reshape(size, count, down, count, across, channels)
    moved = tiles[np.arange(size)[:, None], orders // count, :, orders % count]
    cut[:] = moved.reshape(size, count, count, down, -1).swapaxes(2, 3).reshape(cut.shape)
    return result


@styled
def plot_scrambling(results: Scrambling | Mapping[str, Scrambling]) -> Figure:
    """Of one run, or of several by name."""
    runs = by_name(results)
    first = next(iter(runs.values()))
    names = ["intact", *(f"{count}×{count}" for count in first.tiles[1:])]
    figure, panel = arranged(("ESA", 10, (3,)), ("E;S;A", NARROW, (1.3, 2.6, 2.6)))
    examples, scores, accuracy = panel.values()
    show(examples, [first.examples], names)
    width = 0.8 / len(runs)
    for index, result in enumerate(runs.values()):
        places = np.arange(len(names)) + width * (index + 0.5) - 0.4
        bars = scores.bar(places, result.scores.mean(1), width, color=colour(index))
        scores.bar_label(bars, fmt="{:.2f}", fontsize=8)
        bars = accuracy.bar(places, result.accuracy, width, color=colour(index))
        accuracy.bar_label(bars, fmt="{:.0%}", fontsize=8)
    for axes, title in ((scores, "True class's mean score"), (accuracy, "Accuracy")):
        axes.set_xticks(range(len(names)), names)
        axes.set(title=title, ylim=(0, 1.08))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    name_runs(figure, runs)
    return figure
