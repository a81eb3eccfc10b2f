"""The three splits of a data set, ready to train on."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from capsjax.data.examples import Examples, Stored
from capsjax.data.preprocess import Preprocessing
from capsjax.data.scenes import Scene


@dataclass
class Dataset:
    """Validation and test hold the model's inputs, and `draw` gives those of training.

    Attributes:
      preprocessing: what brings a new picture to the form of the model's input.
      strata: a kind, such as its class, for each example of `train`.
      uneven: whether those differ so much in number that they should be drawn evenly.
      held_out: the ids of each split that had to be cut from the training part.
      examples: how many the source has, whether they are used or not.
      shrunk_from: the pictures' usual size, if they were too large to keep it.
      scene: what makes the model's inputs out of `train`.
      other_tests: further versions of the test images, by name.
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

    def draw(self, rows: np.ndarray, seed: int = 0, step: int = 0) -> Examples:
        """Gives what the model trains on for these rows of `train`, and reads none of it yet."""
        if self.scene is None:
            return self.train.subset(rows)
        return self.scene.draw(rows, np.random.default_rng((seed, step, 1)))

    def fingerprint(self, class_names: tuple[str, ...]) -> str:
        """Gives a text that changes with any pixel, label or class name, and with their order."""
        splits = [x.fingerprint() for x in (self.train, self.validation, self.test)]
        return hashlib.sha256(ascii((class_names, splits)).encode()).hexdigest()
