"""Examples that are ready for a network, and can be read in any order."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from capsjax.data.pictures import Chosen, Pictures
from capsjax.memory import require_memory

PIECE_BYTES = 2**25  # small beside any machine's memory, and large enough to read quickly
Arrays = dict[str, np.ndarray]


class Field(NamedTuple):
    """One example's share of an array.

    A field that `moves` holds pictures, (..., height, width, channels), which augmentation moves
    together. A step scales them by `Preprocessing.scaled`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    moves: bool = False


class Identity(NamedTuple):
    """Holds each example's path or row in its source, and its group if the source has groups."""

    ids: np.ndarray
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Identity":
        return Identity(self.ids[rows], None if self.groups is None else self.groups[rows])


class Originals(NamedTuple):
    """Holds pictures and their masks as they were given, at their own sizes."""

    pictures: Pictures
    masks: np.ndarray

    def take(self, rows: np.ndarray) -> "Originals":
        return Originals(Chosen(self.pictures, rows), self.masks[rows])


class ByDigest(NamedTuple):
    """Holds an array for each of some images, which it knows by their sorted digests."""

    digests: np.ndarray
    values: np.ndarray

    def of(self, digests: np.ndarray) -> np.ndarray:
        return np.asarray(self.values[np.searchsorted(self.digests, digests)])


class Examples(Protocol):
    """They may lie in memory, be mapped from a file, or be a scene that wraps other examples."""

    @property
    def fields(self) -> dict[str, Field]:
        """Among them are "images" and "labels"."""

    @property
    def labels(self) -> np.ndarray:
        """These are all the labels, which can be had without reading an image."""

    @property
    def identity(self) -> Identity:
        """This says where each example is from."""

    def take(self, rows: np.ndarray) -> Arrays:
        """Reads each field of these examples, and of no others."""

    def fingerprint(self) -> str:
        """Gives a text that changes with any pixel or label, and with their order."""


@dataclass(frozen=True)
class Stored:
    """Some rows of an array of images, which may be a memory map.

    Attributes:
      labels, digests, identity: one for each of `rows`.
      features: what a frozen backbone makes of each image, once that has been computed.
      originals: one for each of `rows`. Metrics at the pictures' own scale are measured on these.
    """

    images: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    digests: np.ndarray
    identity: Identity
    features: ByDigest | None = None
    originals: Originals | None = None

    @classmethod
    def of(
        cls, images: np.ndarray, labels: np.ndarray, identity: Identity | None = None
    ) -> "Stored":
        rows = np.arange(len(images))
        return cls(images, rows, labels, digests_of(images), identity or Identity(rows))

    @property
    def fields(self) -> dict[str, Field]:
        empty = self.take(np.zeros(0, int)).items()
        return {name: Field(x.shape[1:], x.dtype, name == "images") for name, x in empty}

    def take(self, rows: np.ndarray) -> Arrays:
        chosen: np.ndarray = self.rows[rows]  # on one line with the next, mypy takes a minute
        images: np.ndarray = self.images[chosen]
        labels: np.ndarray = self.labels[rows]
        arrays = {"images": np.asarray(images), "labels": labels}
        return arrays | (
            {"features": self.features.of(self.digests[rows])} if self.features else {}
        )

    def subset(self, rows: np.ndarray) -> "Stored":
        each = {name: getattr(self, name)[rows] for name in ("rows", "labels", "digests")}
        originals = self.originals.take(rows) if self.originals else None
        return replace(self, identity=self.identity.take(rows), originals=originals, **each)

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


def bytes_in(examples: Examples) -> int:
    each = sum(math.prod(x.shape) * x.dtype.itemsize for x in examples.fields.values())
    return len(examples.labels) * each


def read_all(examples: Examples, remedy: str = "Use fewer images.") -> Arrays:
    count = len(examples.labels)
    require_memory(bytes_in(examples), f"{count:,} images", remedy)
    return examples.take(np.arange(count))
