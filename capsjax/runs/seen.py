"""The one gate that decides which examples some weights have not seen."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SEEN, codes_of, group_key
from capsjax.data.preprocess import Preprocessing
from capsjax.data.sketches import Sketches, differences, near_copies, seeks_copies, sketches_of
from capsjax.data.stored import Stored
from capsjax.data.storing import store
from capsjax.errors import CapsjaxError
from capsjax.runs.old_formats.pixels import preprocessing_from

WHY = "the weights were trained on them, on copies of them or on others of their groups"
COMPARED = 256  # namesakes, which show well enough whether they are the same pictures
EDITED, RETOUCHED = 0.25, 0.1  # differences: half of that of unrelated pictures, and very little
NOTHING = np.zeros(0, np.uint64)


class Trained(NamedTuple):
    """What one run was trained on. Weights have one for their own run, and one for each run that
    they started from.

    Attributes:
      preprocessing: what the examples had been through, before any scene.
      digests, groups: of those examples, and of their groups' names.
      sketches: by which to know them after they have been changed.
      kinds, names: for each sketch, a number for its label and a digest of its path or row.
      cleared, barred: the digests of the held-out examples that its plan scores, and of those that
        the plan leaves out as seen. The plan's verdict stands, however they are given again.
    """

    preprocessing: Preprocessing
    digests: np.ndarray
    groups: np.ndarray = NOTHING
    sketches: Sketches | None = None
    kinds: np.ndarray = NOTHING
    names: np.ndarray = NOTHING
    cleared: np.ndarray = NOTHING
    barred: np.ndarray = NOTHING

    @classmethod
    def of(cls, data: Dataset) -> "Trained":
        train, (table, plan, _) = data.unstaged["train"], data.planned
        table = table.used("train")
        groups = _digests(map(group_key, set(table["group"].tolist()) - {""}))
        sketches = sketches_of([train], plan.preprocessing, sought=False)
        each = codes_of(table["label"]).astype(np.int32), _digests(train.identity.ids.tolist())
        digests = np.unique(train.digests), np.unique(groups)
        return cls(plan.preprocessing, *digests, sketches, *each)

    def with_verdicts(self, data: Dataset) -> "Trained":
        (table, plan, opener), barred = data.planned, NOTHING
        with suppress(CapsjaxError, OSError):  # the run does not need these files to be there
            seen = table.take(np.array([note.startswith(SEEN) for note in table["note"]]))
            barred = np.concatenate(
                [
                    barred,
                    *(opener.stored(x, plan.preprocessing).digests for x in opener.blocks(seen)),
                ]
            )
        cleared = np.concatenate([data.unstaged[x].digests for x in ("validation", "test")])
        return self._replace(cleared=cleared, barred=barred)

    def has(self, stored: Stored, to: Preprocessing, exactly: bool = False) -> np.ndarray:
        """Marks the training examples, and unless `exactly`, their copies and their groups."""
        found, (ids, groups) = np.zeros(len(stored.labels), bool), stored.identity
        if not len(found):
            return found
        if groups is not None and not exactly:  # an earlier release kept their names as they were
            for names in (groups.tolist(), map(group_key, groups.tolist())):
                found |= np.isin(_digests(names), self.groups) & (groups != ids.astype(str))
        if to != self.preprocessing and stored.originals:  # they must go through what its own did
            try:
                stored = store(stored.originals.pictures, to := self.preprocessing)
            except CapsjaxError:  # that run cannot take these examples, so it has not had them
                return found
        alike = np.isin(stored.digests, np.r_[self.digests, NOTHING if exactly else self.barred])
        is_open = ~np.isin(stored.digests, self.cleared)
        if self.sketches and not exactly and (is_open & ~alike).any():
            sought = sketches_of([stored], to)
            alike[self._edited(sought, ids)] = True
            if seeks_copies(to):
                kinds = self.kinds if len(self.kinds) else np.zeros(len(self.sketches.signs), int)
                alike[near_copies(sought, self.sketches, kinds)[0]] = True
        return found | (alike & (is_open | exactly))

    def _edited(self, sought: Sketches, ids: np.ndarray) -> np.ndarray:
        """Gives the rows that have a training example's name, and are that example after an edit.

        New data may only be numbered as the old was. So a picture must be more like its namesake
        than like any other, or most of the namesakes must be.
        """
        _, rows, theirs = np.intersect1d(_digests(ids.tolist()), self.names, return_indices=True)
        if not (self.sketches and len(rows)):
            return rows
        signs, gaps = self.sketches.signs, []
        rivals = signs[:: 1 + len(signs) // COMPARED]
        for start in range(0, len(rows), COMPARED):
            own = sought.strengths[rows[start : start + COMPARED]]
            namesakes = signs[theirs[start : start + COMPARED]]
            pair = differences(own, namesakes, turning=False).diagonal()
            nearest = differences(own, rivals, turning=False).min(1)
            gaps.append(np.where(pair <= nearest + 1e-4, pair, 1))
        gap = np.concatenate(gaps)
        if np.mean(gap < EDITED) > 0.5:
            return rows
        return rows[(gap < RETOUCHED) & (ids.dtype.kind == "U")]


def unseen(
    history: Sequence[Trained], stored: Stored, to: Preprocessing, exactly: bool = False
) -> np.ndarray:
    """Marks the examples that may be scored. `to` is what they have been through."""
    seen = np.zeros(len(stored.labels), bool)
    for trained in history:
        seen |= trained.has(stored, to, exactly)
    return ~seen


def as_arrays(history: Sequence[Trained]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for index, trained in enumerate(history):
        own = trained._asdict()
        own |= sketches._asdict() if (sketches := own.pop("sketches")) else {}
        own["preprocessing"] = np.array(json.dumps(dataclasses.asdict(trained.preprocessing)))
        arrays |= {f"{name}_{index}": x for name, x in own.items() if name != "strengths"}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Trained]:
    history: list[Trained] = []
    while f"digests_{(index := len(history))}" in arrays or not history:
        own = {x.rpartition("_")[0]: arrays[x] for x in arrays if x.endswith(f"_{index}")}
        to = preprocessing_from(json.loads(own["preprocessing"].item()))
        none = np.zeros((len(own.get("signs", ())), 0), "f")
        sketches = Sketches(*(own.get(x, none) for x in Sketches._fields)) if len(none) else None
        each = (own.get(name, NOTHING) for name in Trained._fields[4:])
        history.append(Trained(to, own["digests"], own["groups"], sketches, *each))
    return history


def _digests(names: Iterable[object]) -> np.ndarray:
    """A run's weights travel with digests, since a name may be a patient's."""
    digests = (hashlib.sha256(ascii(x).encode()).digest()[:8] for x in names)
    return np.frombuffer(b"".join(digests), "<u8")
