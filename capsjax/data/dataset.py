"""The three splits of a data set, ready to train on."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.examples import Examples, Stored
from capsjax.data.patches import Patches
from capsjax.data.preprocess import Preprocessing
from capsjax.data.scenes import Scene
from capsjax.data.source import Chosen, Pictures


class Prepared(NamedTuple):
    """Some examples before any scene is made of them, with the pictures that they came from."""

    stored: Stored
    pictures: Pictures
    preprocessing: Preprocessing

    def take(self, rows: np.ndarray) -> "Prepared":
        return Prepared(self.stored.subset(rows), Chosen(self.pictures, rows), self.preprocessing)


@dataclass
class Dataset:
    """Validation and test hold the model's inputs, and `draw` gives those of training.

    Attributes:
      preprocessing: what brings a new picture to the form of the model's input.
      strata: a kind, such as its class, for each example of `train`.
      uneven: whether those differ so much in number that they should be drawn evenly.
      held_out: the ids of each split that had to be taken from the training part.
      examples: how many the source has, whether they are used or not.
      shrunk_from: the pictures' usual size, if they were too large to keep it.
      scene: what makes the model's inputs out of `train`.
      patches: what training draws from in place of `train`, which then holds only miniatures.
      whole_masks: a digest of the masks at their own sizes, if it trains on patches.
      other_tests: further versions of the test images, by name.
      unstaged: each split, before any scene is made of it.
      left_out: how many examples each split has lost, since the weights have seen them.
      origin: what a step takes off the labels, as in `Task`.
      settled: as in `Source`.
      first_pair: one image and its mask, if those are files.
    """

    description: str
    preprocessing: Preprocessing
    train: Stored
    validation: Examples
    test: Examples
    strata: np.ndarray
    uneven: bool
    held_out: dict[str, list]
    examples: int
    shrunk_from: tuple[int, int] | None = None
    scene: Scene | None = None
    other_tests: dict[str, Examples] = field(default_factory=dict)
    unstaged: dict[str, Prepared] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)
    patches: Patches | None = None
    whole_masks: str = ""
    origin: np.ndarray | None = None
    settled: dict[str, Any] = field(default_factory=dict)
    first_pair: tuple[str, str] | None = None

    def draw(self, rows: np.ndarray, seed: int = 0, step: int = 0) -> Examples:
        """Gives what the model trains on for these rows of `train`, and reads none of it yet."""
        if self.scene is None:
            return self.train.subset(rows)
        return self.scene.draw(rows, np.random.default_rng((seed, step, 1)))

    def fingerprint(self, class_names: tuple[str, ...]) -> str:
        """Gives a text that changes with any pixel, label or class name, and with their order."""
        splits = [x.fingerprint() for x in (self.train, self.validation, self.test)]
        return hashlib.sha256(
            (ascii((class_names, splits)) + self.whole_masks).encode()
        ).hexdigest()
