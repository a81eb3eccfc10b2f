"""The one gate that decides which examples some weights have not seen."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from capsjax.data.dataset import Prepared
from capsjax.data.examples import Stored, pieces_of
from capsjax.data.preprocess import Preprocessing
from capsjax.data.sketches import Sketches, Waves, has_sketches, near_copies, waves_of
from capsjax.data.source import Part
from capsjax.data.storing import is_large, store
from capsjax.errors import CapsjaxError

WHY = "the weights were trained on them, on copies of them or on others of their groups"


class Trained(NamedTuple):
    """What one run was trained on. Weights have one for their own run, and one for each run that
    they started from.

    Attributes:
      preprocessing: what the examples had been through, before any scene.
      digests, groups: of those examples, and of their groups' names.
      sketches: by which to know them after compression or resizing, if they are images.
    """

    preprocessing: Preprocessing
    digests: np.ndarray
    groups: np.ndarray = np.zeros(0, np.uint64)
    sketches: Sketches | None = None

    @classmethod
    def of(cls, examples: Prepared) -> "Trained":
        stored, _, to = examples
        sketches = waves_in(stored, to).sketches() if has_sketches(to) else None
        return cls(to, np.unique(stored.digests), np.unique(_groups_of(stored)), sketches)

    def has(self, examples: Prepared, exactly: bool = False) -> np.ndarray:
        """Marks the training examples, and unless `exactly`, their copies and their groups."""
        stored, pictures, to = examples
        found = np.zeros(len(stored.labels), bool)
        if not len(found):
            return found
        if stored.identity.groups is not None and not exactly:
            found |= np.isin(_groups_of(stored), self.groups)
        if to != self.preprocessing:  # they must go through what that run's own did
            try:
                part = Part(pictures, stored.labels, stored.identity.ids)
                to = self.preprocessing
                stored = store(part, stored.labels, to, is_large(len(part), to))
            except CapsjaxError:  # that run cannot take these examples, so it has not had them
                return found
        if self.sketches and not exactly:
            found[near_copies(waves_in(stored, to), self.sketches)[0]] = True
        return found | np.isin(stored.digests, self.digests)


def unseen(
    history: Sequence[Trained], examples: Prepared, is_published: bool = False
) -> np.ndarray:
    """Marks the examples that may be scored. The first of `history` is the run's own.

    A published test split stays whole, so that metrics compare, whatever copies its own training
    split has. It loses only the very examples that some other run was trained on.
    """
    seen = np.zeros(len(examples.stored.labels), bool)
    for trained in history[is_published:]:
        seen |= trained.has(examples, exactly=is_published)
    if is_published and seen.any():
        seen &= ~history[0].has(examples, exactly=True)
    return ~seen


def waves_in(stored: Stored, to: Preprocessing) -> Waves:
    return waves_of((piece["images"] for piece in pieces_of(stored)), to)


def as_arrays(history: Sequence[Trained]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for index, (to, digests, groups, sketches) in enumerate(history):
        text = np.array(json.dumps(dataclasses.asdict(to)))
        own = {"preprocessing": text, "digests": digests, "groups": groups}
        own |= sketches._asdict() if sketches else {}
        arrays |= {f"{name}_{index}": x for name, x in own.items()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Trained]:
    history: list[Trained] = []
    while f"digests_{(index := len(history))}" in arrays or not history:
        to = Preprocessing.from_json(json.loads(arrays[f"preprocessing_{index}"].item()))
        names = [f"{name}_{index}" for name in Sketches._fields]
        sketches = Sketches(*(arrays[x] for x in names)) if names[0] in arrays else None
        history.append(Trained(to, arrays[f"digests_{index}"], arrays[f"groups_{index}"], sketches))
    return history


def _groups_of(examples: Stored) -> np.ndarray:
    """A run stores digests, since a group's name may be a patient's."""
    names = () if examples.identity.groups is None else examples.identity.groups.tolist()
    return np.frombuffer(
        b"".join(hashlib.sha256(ascii(x).encode()).digest()[:8] for x in names), "<u8"
    )
