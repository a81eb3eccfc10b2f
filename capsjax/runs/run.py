"""A trained model, opened from its run folder."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.examples import Examples, pieces_of
from capsjax.data.sources.arrays import read_arrays
from capsjax.data.sources.unlabelled import prepare_any
from capsjax.errors import CapsjaxError, warn
from capsjax.models.anatomy import Anatomy, dissect
from capsjax.models.build import build_model, pin_switches
from capsjax.ops.precision import products_at
from capsjax.runs.checkpoints import fit, kept_state
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import examples_to_score, prepare_part
from capsjax.runs.opening import columns_of

LARGEST_BATCH = 128  # larger ones are no faster on a CPU
BACKBONE_BATCH = 8  # likewise, under a pretrained backbone, whose maps soon outgrow the caches


class Run:
    """What `capsjax.train` and `capsjax.load` return.

    Each method takes any number of images: an array (examples, height, width[, channels]) of
    uint8 or of floats in [0, 1]; a list of such single images, Pillow images or paths; or the
    path of a file or folder. They get the run's own preprocessing. `invert` swaps dark and light.

    Attributes:
      model, variables: the plain Flax model and its weights.
      config: the resolved config.
      class_names: in the order of the scores.
      image_shape: (height, width, channels) of the model's input.
      step: of the weights.
      last_step: of the checkpoint, which may be later in a run that keeps its best weights.
      path: of the folder.
      summary: what summary.json holds, or None if the run has not finished.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        folder = RunFolder(path)
        self.path = folder.path
        self.record = folder.record()
        self.config: ConfigDict = folder.config()
        if self.record.first_format == 1:
            pin_switches(self.config)
        self.summary = folder.summary()
        digests = folder.trained_on()
        self._trained_on = np.zeros(0, np.uint64) if digests is None else digests
        self.known_features: dict[int, np.ndarray] = {}  # which `capsjax.analysis` fills
        self.task = self.record.task
        self.class_names = list(self.task.class_names)
        self.image_shape = self.record.preprocessing.shape
        self.model: nn.Module = build_model(self.config, self.task.num_outputs)
        tree = folder.checkpoints.restore()
        state = kept_state(tree)
        self.variables = jax.device_put(fit(self.anatomy.variables, state["variables"], self.path))
        self.step, self.last_step = int(state["step"]), int(tree["state"]["step"])

    def __repr__(self) -> str:
        return f"<capsjax run of {self.config.model.name} at step {self.step}, in {self.path}>"

    @property
    def anatomy(self) -> Anatomy:
        return dissect(self.model, self.image_shape, self.task.num_outputs)

    def evaluate(
        self, images: Any, labels: Any, *, groups: Any = None, invert: bool = False
    ) -> dict[str, Any]:
        """Gives the figures of `capsjax evaluate --format=json` for these labelled images.

        Labels are spelt as they were in training: class names, or rows of zeros and ones. Where
        no name is a number, indices into `class_names` will do too. With `groups`, such as each
        image's patient, the intervals resample those.
        """
        pixels = images if isinstance(images, np.ndarray) else self.pixels(images)
        part = read_arrays({"test": (pixels, labels)}).parts["test"]
        if not len(part):
            raise CapsjaxError("There are no images to score. Pass at least one.")
        if groups is not None:
            part.groups = np.asarray(groups).astype(str)
            if part.groups.shape != (len(part),):
                raise CapsjaxError(
                    f"`groups` has shape {part.groups.shape}. Give one for each of the "
                    f"{len(part):,} images."
                )
        indices = np.asarray(labels).dtype.kind in "ui" and np.ndim(labels) == 1
        if indices and not any(name.lstrip("-").isdecimal() for name in self.class_names):
            names = dict(zip(map(str, range(len(self.class_names))), self.class_names, strict=True))
            part.labels = np.array([names.get(x, x) for x in part.labels.tolist()])
        stored, stage = prepare_part(self.config, self.record, part)
        if seen := np.isin(stored.digests, self._trained_on).sum():
            warn(f"The run trained on {seen:,} of these {len(part):,} images, which flatters it.")
        examples = stage(stored)
        scores = self.scores_of(examples, invert=invert)
        return self.task.assess(scores, examples.labels, examples.identity.groups)

    def labelled(self, data: Any = None, split: str | None = None) -> tuple[str, Examples]:
        """Describes and gives the examples that `capsjax evaluate --data --split` scores."""
        return examples_to_score(RunFolder(self.path), data, split)

    def scores_of(self, examples: Examples, *, invert: bool = False) -> np.ndarray:
        """Does as `scores` for examples that are prepared already, a piece at a time."""
        pieces = pieces_of(examples)
        return np.concatenate([self.scores(piece["images"], invert=invert) for piece in pieces])

    def predict(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives indices into `class_names`; or if multi-label, booleans (examples, classes)."""
        return self.task.predict(self.scores(images, invert=invert))

    def scores(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives (examples, classes). They lie in [0, 1], and need not sum to 1."""
        return self._compute("scores", images, invert)

    def lengths(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' lengths, (examples, classes)."""
        return self._compute("lengths", images, invert)

    def capsules(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' poses, (examples, classes, dim)."""
        return self._compute("capsules", images, invert)

    def reconstructions(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Redraws each image from its highest class: (examples, *image_shape) in [0, 1]."""
        return self._compute("reconstructions", images, invert)

    def preprocess(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives what `model` takes: float32 (examples, *image_shape) in [0, 1]."""
        return _scaled(self.pixels(images), invert)

    def pixels(self, images: Any) -> np.ndarray:
        """Gives uint8 (examples, *image_shape), reading any file as the run reads its own."""
        record = self.record
        return prepare_any(
            images, record.preprocessing, columns_of(self.config), record.first_format
        )

    def _compute(self, field: str, images: Any, invert: bool) -> np.ndarray:
        pixels = self.pixels(images)
        most = min(LARGEST_BATCH, self.config.batch_size // self.config.accumulate_steps)
        most = min(most, BACKBONE_BATCH) if self.anatomy.backbone else most
        size = min(most, 1 << (len(pixels) - 1).bit_length())  # few sizes, so few compilations
        apply = partial(_apply, self.model, field, self.variables)
        with products_at(self.config.precision):
            return np.concatenate(list(in_batches(apply, pixels, size, invert)))


def in_batches(
    function: Callable[[np.ndarray], Any], pixels: np.ndarray, size: int, invert: bool = False
) -> Iterator[Any]:
    """Applies `function` to uint8 images, scaled to [0, 1], in batches that are all of one size."""
    for start in range(0, max(len(pixels), 1), size):
        part = _scaled(pixels[start : start + size], invert)
        padded = np.pad(part, [(0, size - len(part)), (0, 0), (0, 0), (0, 0)])
        yield jax.tree.map(itemgetter(slice(len(part))), jax.device_get(function(padded)))


def _scaled(pixels: np.ndarray, invert: bool) -> np.ndarray:
    return (255 - pixels if invert else pixels).astype(np.float32) / 255


@partial(jax.jit, static_argnums=(0, 1))
def _apply(model: nn.Module, field: str, variables: Any, images: Array) -> Array:
    value = getattr(model.apply(variables, images, None, train=False), field)
    if value is None:
        needed = "a decoder" if field == "reconstructions" else "capsules"
        raise CapsjaxError(f"This run's model gives no {field}. Train one with {needed}.")
    return value


def load(path: str | os.PathLike[str]) -> Run:
    """Opens the newest checkpoint of a run, finished or not. It runs no code from the folder."""
    return Run(path)
