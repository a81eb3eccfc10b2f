"""What a reader finds: pictures and labels, not yet decoded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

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
UNSPLIT = "train"  # the part that has all the examples of a source without splits
ROLES = ("path", "label", "split", "group")  # of columns, in the order of a list without a header
# These keys of `config.data` settle what a file leaves open.
READING_KEYS = (
    *("header", "signal_columns", "decimal_mark", "group_folders"),
    *("mask_folder", "mask_orientation", "pages", "ignore_label", "background"),
)

Picture = Path | np.ndarray  # an image file, or one image as (height, width, channels)
Pictures = Sequence[Picture] | np.ndarray


@dataclass(frozen=True)
class Expected:
    """What a config or a run says of its data, where the data alone could be read in two ways.

    Attributes:
      task: None leaves it to the labels.
      signals: whether the examples are series. Each becomes a picture that is one pixel wide.
      volumes: whether they have three spatial axes.
      signal_length: of a trained run's signals. If they were `padded`, it is the longest.
      channels: how many the last axis holds, if that is known.
      stereo: whether to add a second camera's image as further channels.
      columns: the name of a table's column, for some of `ROLES`.
      is_own: whether this is the config's own data. It must then have those columns, and the user
        can answer an error by setting a key.
      labelled: False asks for every picture, in one part, to predict on.
      keys: the value of each of `READING_KEYS` that the config sets.
      is_trained: whether a run that has begun is reading.
      settled: `Source.settled` of that run's own data, so that new data is read alike.
      literal: takes every row and column at its word, and infers no groups.
      is_row: overrules the reader on whether a line of a table is an example, and not a header.
      label_is_last: overrules it on which of the two ends of a table has the labels.
    """

    task: str | None = None
    signals: bool = False
    channels: int | None = None
    signal_length: int | None = None
    padded: bool = False
    stereo: bool = False
    volumes: bool = False
    columns: Mapping[str, str] = field(default_factory=dict)
    is_own: bool = False
    labelled: bool = True
    keys: Mapping[str, Any] = field(default_factory=dict)
    settled: Mapping[str, Any] = field(default_factory=dict)
    is_trained: bool = False
    literal: bool = False
    is_row: Callable[[Path, list[str]], bool] | None = None
    label_is_last: Callable[[np.ndarray, np.ndarray], bool] | None = None


UNTOLD = Expected()


@dataclass
class Part:
    """The examples that a source gives for one split.

    Attributes:
      labels: class names; for "multi_label", boolean rows; for "regression", rows of numbers; and
        for "segmentation", masks or their files.
      ids: what `splits.json` calls each example: a path or a row number.
      groups: a name for each example. Those of one group stay in one split.
      task: the name of the task that such labels are for.
      origin: for pictures that are no files of their own, where they came from and a text that
        changes with them. The cache knows them by it without reading them.
      strata: a kind for each example, of which each split should have some, if the task knows none.
    """

    pictures: Pictures
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None = None
    task: str = "classification"
    origin: tuple[str, str] | None = None
    strata: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Part":
        """Gives these examples, and reads no picture."""
        groups, strata = (None if x is None else x[rows] for x in (self.groups, self.strata))
        each = self.labels[rows], self.ids[rows], groups
        return Part(Chosen(self.pictures, rows), *each, self.task, strata=strata)


@dataclass
class Chosen(Sequence):
    """Some rows of other pictures."""

    pictures: Pictures
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Picture:  # type: ignore[override]
        return self.pictures[int(self.rows[index])]


@dataclass
class Source:
    """What a reader returns.

    Attributes:
      parts: some of "train", "validation" and "test".
      settled: what the reader worked out from the data, in a form that suits JSON. Its "groups"
        says where the groups come from.
    """

    description: str
    parts: dict[str, Part]
    class_names: Sequence[str] | None = None  # if the source has an order of its own
    is_table: bool = False
    settled: dict[str, Any] = field(default_factory=dict)

    @property
    def first_pair(self) -> tuple[str, str] | None:
        """Gives the files of one training image and of its mask, if there are such."""
        part = self.parts["train"]
        if part.task != "segmentation" or not isinstance(part.pictures[0], Path):
            return None
        return str(part.pictures[0]), str(part.labels[0])

    @classmethod
    def unlabelled(cls, path: Path, pictures: Pictures) -> "Source":
        """Names each picture by its file, or else by its row of `path`."""
        in_rows = isinstance(pictures, np.ndarray)
        ids = [f"{path}[{row}]" for row in range(len(pictures))] if in_rows else map(str, pictures)
        part = Part(pictures, np.zeros((len(pictures), 0)), np.array(list(ids), object))
        return cls(str(path), {UNSPLIT: part})
