"""A trained model, opened from its run folder."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.unlabelled import prepare_any
from capsjax.errors import CapsjaxError
from capsjax.models.build import build_model
from capsjax.training.folder import RunFolder
from capsjax.training.resuming import fit

LARGEST_BATCH = 128


class Run:
    """What `capsjax.load` returns.

    Each method takes any number of images: an array (examples, height, width[, channels]) of
    uint8 or of floats in [0, 1]; a list of such single images, Pillow images or paths; or the
    path of a file or folder. They get the run's own preprocessing. `invert` swaps dark and light.

    Attributes:
      model, variables: the plain Flax model and its weights.
      config: the resolved config.
      class_names: in the order of the scores.
      image_shape: (height, width, channels) of the model's input.
      step: of the checkpoint.
      path: of the folder.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        folder = RunFolder(path)
        self.path = folder.path
        self.record = folder.record()
        self.config: ConfigDict = folder.config()
        self.class_names = list(self.record.class_names)
        self.image_shape = self.record.preprocessing.shape
        self.model: nn.Module = build_model(self.config, len(self.class_names))
        state = folder.checkpoints.restore()["state"]
        shapes = jax.eval_shape(
            lambda: self.model.init(jax.random.key(0), jnp.zeros((1, *self.image_shape)))
        )
        self.variables = jax.device_put(fit(shapes, state["variables"], folder))
        self.step = int(state["step"])

    def predict(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Indices into `class_names`, (examples,). If multi-label, booleans (examples, classes)."""
        return self.record.label_counts.predict(self.scores(images, invert=invert))

    def scores(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """(examples, classes). They lie in [0, 1], and need not sum to 1."""
        return self._compute("scores", images, invert)

    def lengths(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """(examples, classes)."""
        return self._compute("lengths", images, invert)

    def capsules(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """(examples, classes, dim)."""
        return self._compute("capsules", images, invert)

    def reconstructions(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """From each image's highest class: (examples, *image_shape) in [0, 1]."""
        return self._compute("reconstructions", images, invert)

    def preprocess(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """What `model` takes: float32 (examples, *image_shape) in [0, 1]."""
        return _scaled(prepare_any(images, self.record.preprocessing), invert)

    def _compute(self, field: str, images: Any, invert: bool) -> np.ndarray:
        pixels = prepare_any(images, self.record.preprocessing)
        most = min(LARGEST_BATCH, self.config.batch_size // self.config.accumulate_steps)
        size = min(most, 1 << (len(pixels) - 1).bit_length())  # few sizes, so few compilations
        apply = partial(_apply, self.model, field, self.variables)
        return np.concatenate(list(in_batches(apply, pixels, size, invert)))


def in_batches(
    function: Callable[[np.ndarray], Any], pixels: np.ndarray, size: int, invert: bool = False
) -> Iterator[Any]:
    """`function` of uint8 images, scaled to [0, 1], in batches that are all of one size."""
    for start in range(0, max(len(pixels), 1), size):
        part = _scaled(pixels[start : start + size], invert)
        padded = np.pad(part, [(0, size - len(part)), (0, 0), (0, 0), (0, 0)])
        yield jax.tree.map(itemgetter(slice(len(part))), jax.device_get(function(padded)))


def _scaled(pixels: np.ndarray, invert: bool) -> np.ndarray:
    return (255 - pixels if invert else pixels).astype(np.float32) / 255


@partial(jax.jit, static_argnums=(0, 1))
def _apply(model: nn.Module, field: str, variables: Any, images: Array) -> Array:
    value = getattr(model.apply(variables, images), field)
    if value is None:
        needed = "a decoder" if field == "reconstructions" else "capsules"
        raise CapsjaxError(f"This run's model gives no {field}. Train one with {needed}.")
    return value


def load(path: str | os.PathLike[str]) -> Run:
    """Opens the newest checkpoint of a run, finished or not. It runs no code from the folder."""
    return Run(path)
