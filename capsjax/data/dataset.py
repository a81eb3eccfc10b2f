"""The three splits of a data set, ready to train on."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from capsjax.data.examples import SEEN
from capsjax.data.patches import Patches
from capsjax.data.planned import Planned
from capsjax.data.preprocess import Preprocessing
from capsjax.data.scenes import Scene
from capsjax.data.stored import Examples, Stored


@dataclass
class Dataset:
    """Validation and test hold the model's inputs, and `draw` gives those of training.

    Attributes:
      planned: the table and the plan that it was read by.
      preprocessing: what brings a new picture to the form of the model's input.
      strata: a kind, such as its class, for each example of `train`.
      uneven: whether those differ so much in number that they should be drawn evenly.
      unstaged: each split, before any scene is made of it.
      scene: what makes the model's inputs out of `train`.
      patches: what training draws from in place of `train`, which then holds only miniatures.
      details: a digest of what the stored examples do not show, such as the masks at full size.
      other_tests: further versions of the test images, by name.
      origin: what a step takes off the labels, as in `Task`.
    """

    description: str
    planned: Planned
    preprocessing: Preprocessing
    train: Stored
    validation: Examples
    test: Examples
    strata: np.ndarray
    uneven: bool
    unstaged: dict[str, Stored]
    scene: Scene | None = None
    other_tests: dict[str, Examples] = field(default_factory=dict)
    patches: Patches | None = None
    details: str = ""
    origin: np.ndarray | None = None

    @property
    def held_out(self) -> dict[str, list]:
        """These are the ids of each split that the planner took from the training examples."""
        table, names = self.planned.table, self.planned.plan.held_out
        table = table.take(np.array([x[: len(SEEN)] in ("", SEEN) for x in table["note"]]))
        return {x: table.take(table["split"] == x).ids.tolist() for x in names}

    @property
    def left_out(self) -> dict[str, int]:
        return {split: self.planned.left_out(split) for split in ("validation", "test")}

    def draw(self, rows: np.ndarray, seed: int = 0, step: int = 0) -> Examples:
        """Gives what the model trains on for these rows of `train`, and reads none of it yet."""
        if self.scene is None:
            return self.train.subset(rows)
        return self.scene.draw(rows, np.random.default_rng((seed, step, 1)))

    def fingerprint(self, class_names: tuple[str, ...]) -> str:
        """Gives a text that changes with any pixel, label or class name, and with their order."""
        splits = [x.fingerprint() for x in (self.train, self.validation, self.test)]
        return hashlib.sha256((ascii((class_names, splits)) + self.details).encode()).hexdigest()
