"""Pictures and their labels, not yet decoded. A signal is a picture that is one pixel wide."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

COLOUR_CHANNELS = 4  # as in RGBA. Images with more are measurements, such as spectra.


@dataclass(frozen=True)
class Channels:
    """One picture whose channels lie in several files."""

    files: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.files[0])


Picture = Path | Channels | np.ndarray  # an array is (height, width, channels), after any depth
Pictures = Sequence[Picture] | np.ndarray


def files_of(picture: Picture) -> tuple[Path, ...]:
    if isinstance(picture, Channels):
        return picture.files
    return (picture,) if isinstance(picture, Path) else ()


def title_of(picture: Picture) -> str:
    """Names a picture at the start of a message."""
    return str(picture) if files_of(picture) else "An array"


@dataclass
class Chosen(Sequence):
    """Some rows of other pictures."""

    pictures: Pictures
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Picture:  # type: ignore[override]
        return self.pictures[int(self.rows[index])]


def whole_of(pictures: Pictures) -> Pictures:
    return whole_of(pictures.pictures) if isinstance(pictures, Chosen) else pictures


def sample_of(pictures: Pictures, count: int) -> Chosen:
    """Gives at most `count` pictures, from all over."""
    return Chosen(pictures, np.unique(np.linspace(0, len(pictures) - 1, count).astype(int)))


@dataclass
class Part:
    """Some labelled examples.

    Attributes:
      labels: as `examples.csv` spells them, with a column for each label. Or else masks.
      ids: what results call each example: a path or a row number.
      groups: a name for each example. Those of one group stay in one split.
      task: the name of the task that such labels are for.
    """

    pictures: Pictures
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None = None
    task: str = "classification"

    def __len__(self) -> int:
        return len(self.labels)
