"""The types that data passes through: a `Source` as found, and a `Dataset` ready to train on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capsjax.data.labels import LabelCounts

if TYPE_CHECKING:
    from capsjax.data.scenes import Scene

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}

Picture = Path | np.ndarray  # an image file, or one image as (height, width, channels)


@dataclass
class Part:
    """The examples of one split, not yet decoded."""

    pictures: Sequence[Picture] | np.ndarray
    labels: np.ndarray  # class names, or multi-hot rows whose classes are named by column from 0
    ids: np.ndarray  # what the record of a split calls each example: a path or a row number
    groups: np.ndarray | None = None  # examples of one group stay in one split

    def __len__(self) -> int:
        return len(self.labels)

    def classes(self) -> set[str]:
        """The names of those that occur."""
        several = self.labels.ndim == 2
        return set(map(str, np.flatnonzero(self.labels.any(0)) if several else self.labels))

    def take(self, rows: np.ndarray) -> "Part":
        pictures = self.pictures
        return Part(
            pictures[rows] if isinstance(pictures, np.ndarray) else [pictures[i] for i in rows],
            self.labels[rows],
            self.ids[rows],
            None if self.groups is None else self.groups[rows],
        )


@dataclass
class Source:
    """What a reader found. `parts` has some of "train", "validation" and "test"."""

    description: str
    parts: dict[str, Part]
    class_names: Sequence[str] | None = None  # if the source has an order of its own


@dataclass(frozen=True)
class Preprocessing:
    """What turns any picture into a model's input. A run stores it."""

    height: int
    width: int
    channels: int
    value_range: tuple[float, float] | None = None  # of pixels deeper than 8 bits
    uncropped: tuple[int, int] | None = None  # the size to crop from, for a picture of another size

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


class Split(NamedTuple):
    images: np.ndarray  # uint8 (examples, height, width, channels)
    labels: np.ndarray  # int32 (examples,), or multi-hot bool (examples, classes)


class Overlaid(NamedTuple):
    """Images that are each a sum of layers, one for each class."""

    images: np.ndarray
    labels: np.ndarray  # multi-hot
    layers: np.ndarray  # uint8 (examples, layers, height, width, channels), in order of class


Examples = Split | Overlaid


@dataclass
class Dataset:
    description: str
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    train: Split
    validation: Examples
    test: Examples
    held_out: dict[str, list] = field(default_factory=dict)  # ids of splits cut from training
    unused: int = 0  # training examples that `train` leaves out
    scene: "Scene | None" = None  # what makes the model's inputs out of `train`
    undistorted: Examples | None = None  # the test images as training would see them

    def batch(self, rows: np.ndarray, seed: int = 0, step: int = 0) -> Examples:
        """What the model trains on for these rows of `train`."""
        if self.scene is None:
            return Split(self.train.images[rows], self.train.labels[rows])
        return self.scene.train(self.train, rows, np.random.default_rng((seed, step, 1)))

    @property
    def label_counts(self) -> LabelCounts:
        single = self.train.labels.ndim == 1  # though a scene may have several
        return LabelCounts.of(self.batch(np.arange(1)).labels if single else self.train.labels)

    def fingerprint(self) -> str:
        """Changes with any pixel, label or class name, and with their order."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for array in (*self.train, *self.validation, *self.test):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
