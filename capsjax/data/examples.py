"""Examples that are ready for a network, and can be read in any order."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from capsjax.memory import require_memory

PIECE_BYTES = 2**25  # small beside any machine's memory, and large enough to read quickly
Arrays = dict[str, np.ndarray]


class Field(NamedTuple):
    """One example's share of an array.

    A field that `moves` holds pictures, (..., height, width, channels), which augmentation moves
    together. Their pixels are bytes, which a step scales to [0, 1], or floats, which it keeps.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    moves: bool = False


class Examples(Protocol):
    """They may lie in memory, be mapped from a file, or be a scene that wraps other examples."""

    @property
    def fields(self) -> dict[str, Field]:
        """Among them are "images" and "labels"."""

    @property
    def labels(self) -> np.ndarray:
        """These are all the labels, which can be had without reading an image."""

    def take(self, rows: np.ndarray) -> Arrays:
        """Reads each field of these examples, and of no others."""

    def fingerprint(self) -> str:
        """Gives a text that changes with any pixel or label, and with their order."""


@dataclass(frozen=True)
class Stored:
    """Some rows of an array of images, which may be a memory map.

    Attributes:
      labels, digests: one for each of `rows`.
    """

    images: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    digests: np.ndarray

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray) -> "Stored":
        return cls(images, np.arange(len(images)), labels, digests_of(images))

    @property
    def fields(self) -> dict[str, Field]:
        return {
            "images": Field(self.images.shape[1:], self.images.dtype, moves=True),
            "labels": Field(self.labels.shape[1:], self.labels.dtype),
        }

    def take(self, rows: np.ndarray) -> Arrays:
        return {"images": np.asarray(self.images[self.rows[rows]]), "labels": self.labels[rows]}

    def subset(self, rows: np.ndarray) -> "Stored":
        return Stored(self.images, self.rows[rows], self.labels[rows], self.digests[rows])

    def fingerprint(self) -> str:
        parts = repr(self.images.shape[1:]).encode(), self.digests.tobytes(), self.labels.tobytes()
        return hashlib.sha256(b"".join(parts)).hexdigest()


def digests_of(images: np.ndarray) -> np.ndarray:
    """Gives each image a 64-bit number, which is the same only for an exact copy."""
    hashes = (hashlib.sha256(np.ascontiguousarray(image).data).digest()[:8] for image in images)
    return np.frombuffer(b"".join(hashes), "<u8")


def in_pieces(count: int, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Cuts the rows of `count` images of `shape` into runs that are small enough to hold."""
    step = max(1, PIECE_BYTES // math.prod(shape))
    return (np.arange(start, min(start + step, count)) for start in range(0, count, step))


def pieces_of(examples: Examples) -> Iterator[Arrays]:
    return map(examples.take, in_pieces(len(examples.labels), examples.fields["images"].shape))


def read_all(examples: Examples, remedy: str = "Use fewer images.") -> Arrays:
    count = len(examples.labels)
    each = sum(math.prod(x.shape) * x.dtype.itemsize for x in examples.fields.values())
    require_memory(count * each, f"{count:,} images", remedy)
    return examples.take(np.arange(count))
