"""Makes the splits that a source lacks, by holding out some of its training part."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.examples import Stored
from capsjax.data.preprocess import Preprocessing
from capsjax.data.sketches import has_sketches, near_copies
from capsjax.data.source import Part
from capsjax.data.splitting import folds_of, hold_out, with_copies
from capsjax.errors import CapsjaxError, listing, setting
from capsjax.runs.seen import waves_in
from capsjax.tasks import TASKS

SPLITS = ("train", "validation", "test")
# If no more of the held-out images than this are near copies, it is quicker to leave those out
# than to compare all pairs of images.
FEW_COPIES = 0.01
# Each random choice has a stream of its own under `data.split_seed`. Runs rely on those of
# the share and of the scenes, which they do not store.
STREAMS = {
    "test": 0,
    "validation": 1,
    "share": 2,
    "validation scenes": 3,
    "test scenes": 4,
    "other scenes": 5,
    "folds": 6,
}
Rows = dict[str, tuple[str, np.ndarray]]  # for each split, the part that it is from and its rows


def stored_rows(given: dict[str, Part], held_out: dict[str, list] | None) -> Rows | None:
    """Finds the splits that a run has stored, unless they are not of this data."""
    if held_out is None or held_out.keys() != set(SPLITS) - given.keys():
        return None
    rows, ids = (
        {name: (name, np.arange(len(part))) for name, part in given.items()},
        given["train"].ids.tolist(),
    )
    for name, members in held_out.items():
        wanted = set(members)
        held = np.flatnonzero([x in wanted for x in ids])
        if len(held) != len(members):
            return None
        rows[name], rows["train"] = ("train", held), ("train", np.setdiff1d(rows["train"][1], held))
    return {split: rows[split] for split in SPLITS}


def make_splits(config: ConfigDict, given: dict[str, Part]) -> Rows:
    """Takes whichever of the test and validation splits the source lacks from its training part."""
    rows = {name: (name, np.arange(len(part))) for name, part in given.items()}
    for name in (x for x in ("test", "validation") if x not in given):
        left = rows["train"][1]
        part, fraction = given["train"].take(left), config.data[f"{name}_fraction"]
        strata = _strata_of(part)
        if name == "test" and config.data.folds:
            held = _fold(config, strata, part.groups, part.strata is None)
        else:
            held = hold_out(strata, part.groups, fraction, (config.data.split_seed, STREAMS[name]))
        rows["train"], rows[name] = ("train", left[~held]), ("train", left[held])
    return {split: rows[split] for split in SPLITS}


def _strata_of(part: Part) -> np.ndarray:
    return TASKS.find(part.task).strata(part.labels) if part.strata is None else part.strata


def _fold(
    config: ConfigDict, strata: np.ndarray, groups: np.ndarray | None, of_classes: bool
) -> np.ndarray:
    """Marks the examples of the fold that the config tests on."""
    count, fold = config.data.folds, config.data.fold
    units = len(strata if groups is None else np.unique(groups))
    if count > units:
        raise CapsjaxError(
            f"Cannot make {count:,} folds from {units:,} images or groups. Ask for fewer folds."
        )
    if fold >= count:
        raise CapsjaxError(f"There is no fold {fold}. Set {setting('data.fold')} below {count}.")
    folds = folds_of(strata, groups, count, (config.data.split_seed, STREAMS["folds"]))
    if of_classes and (
        alone := [x for x in np.unique(strata).tolist() if len(np.unique(folds[strata == x])) < 2]
    ):
        raise CapsjaxError(
            f"All the images of class {listing(alone)} fall in one fold, since they are one image "
            "or one group. Add others of that class, or remove it."
        )
    return folds == fold


def keeping_copies_together(
    config: ConfigDict, given: dict[str, Part], rows: Rows, stored: Stored, to: Preprocessing
) -> Rows:
    """Splits again if copies of an image were parted, unless that would empty a split or a class.

    `stored` is the training part.
    """
    held = np.setdiff1d(np.arange(len(stored.labels)), rows["train"][1])
    distinct = [
        np.unique(stored.digests[chosen]) for name, chosen in rows.values() if name == "train"
    ]
    # Every fold's run must come to the same splits, whichever copies it parts.
    count = len(stored.labels) if config.data.folds else sum(map(len, distinct))
    are_parted, pairs = count > len(np.unique(stored.digests)), None
    if has_sketches(to) and len(held) and not is_published(config):
        waves = waves_in(stored, to)
        found = (
            None
            if config.data.folds
            else near_copies(waves.take(held), waves.take(rows["train"][1]).sketches())
        )
        if found is None or are_parted or len(set(found[0])) > FEW_COPIES * len(held):
            pairs = near_copies(waves, waves.sketches())
            are_parted |= bool((pairs[0] != pairs[1]).any())
    if not are_parted:
        return rows
    part = given["train"]
    joined = dataclasses.replace(part, groups=with_copies(part.groups, stored.digests, pairs))
    again, strata = (
        make_splits(config, {**given, "train": joined}),
        _strata_of(part),
    )
    if config.data.folds:
        return again
    emptied = any(len(rows[split][1]) and not len(again[split][1]) for split in SPLITS)
    return rows if emptied or set(strata[again["train"][1]]) != set(strata) else again


def is_published(config: ConfigDict) -> bool:
    return bool(config.data.name and not config.data.path)
