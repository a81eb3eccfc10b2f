"""Makes the splits that the data lacks, and leaves out what the training split gives away."""

import warnings

import numpy as np

from capsjax.data.examples import SEEN, SPLITS, ExampleTable, each_distinct, group_key
from capsjax.data.planner.copies import firsts_of, joined
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.sampler import STREAMS
from capsjax.errors import CapsjaxError, listing, setting


def decide_splits(
    table: ExampleTable, strata: np.ndarray, copies: np.ndarray, found: Findings
) -> ExampleTable:
    """Keeps each group whole. So it does with `copies`, unless that empties a split or a class."""
    keys, rows = found.keys, np.arange(len(table))
    lacking = [x for x in ("test", "validation") if x not in table["split"]]
    names = each_distinct(group_key, table["group"]).astype(str)
    groups = np.where(names == "", rows, firsts_of(names))

    def cut(sets: np.ndarray) -> np.ndarray:
        splits = table["split"].copy()
        # Sets are drawn in the order of their groups' names, whatever the order of the files.
        rank = np.unique(table["group"][sets].astype(str), return_inverse=True)[1]
        units = rank * len(rows) + sets
        for name in lacking:
            left = np.flatnonzero(splits == "train")
            own = None if len(np.unique(sets[left])) == len(left) else units[left]
            if name == "test" and keys.folds:
                held = _fold(strata[left], own, found)
            else:
                seed = keys.split_seed, STREAMS[name]
                held = hold_out(strata[left], own, getattr(keys, f"{name}_fraction"), seed)
            splits[left[held]] = name
        return splits

    splits = cut(sets := joined(len(rows), (rows, groups), (rows, copies)))
    if not keys.folds and (sets != groups).any():
        apart = cut(groups)
        lost = set(strata[apart == "train"]) - set(strata[splits == "train"])
        splits = apart if lost or set(apart) - set(splits) else splits
    if keys.test_fraction and "test" not in splits:
        about = found.reasons.get("groups")
        remedy = f", or if {about} should not hold groups, set {setting('data.group_column', NONE)}"
        raise CapsjaxError(
            "There are too few images or groups to hold any out for testing. Add "
            f"more{remedy if about else ''}."
        )
    reason = "as the data has them"
    if made := [x for x in lacking if x in splits]:
        reason = f"{' and '.join(made)} held out with split seed {keys.split_seed}"
    fold = f", testing on fold {keys.fold} of {keys.folds}" if keys.folds else ""
    found.decide("splits", reason + fold, held_out=tuple(lacking))
    return table.set(split=splits)


def _fold(strata: np.ndarray, groups: np.ndarray | None, found: Findings) -> np.ndarray:
    """Marks the examples of the fold that the config tests on."""
    count, fold = found.keys.folds, found.keys.fold
    if count > (units := len(strata if groups is None else np.unique(groups))):
        raise CapsjaxError(
            f"Cannot make {count:,} folds from {units:,} images or groups. Ask for fewer folds."
        )
    if fold >= count:
        raise CapsjaxError(f"There is no fold {fold}. Set {setting('data.fold')} below {count}.")
    folds = folds_of(strata, groups, count, (found.keys.split_seed, STREAMS["folds"]))
    alone = [x for x in np.unique(strata).tolist() if len(np.unique(folds[strata == x])) < 2]
    if alone and not found.opener.tile:
        raise CapsjaxError(
            f"All the images of class {listing(alone)} fall in one fold, since they are one image "
            "or one group. Add others of that class, or remove it."
        )
    return folds == fold


def given_away(table: ExampleTable, copies: np.ndarray, keeps_test: bool) -> np.ndarray:
    """Gives a note for each held-out example that has a copy or its group in training."""
    notes, train = np.full(len(table), "", object), np.flatnonzero(table["split"] == "train")[::-1]
    held = np.flatnonzero(np.isin(table["split"], ["validation"] if keeps_test else SPLITS[1:]))
    groups = each_distinct(group_key, table["group"])
    for values, how in (groups, "in the group of"), (copies, "a copy of"):
        trained = dict(zip(values[train].tolist(), train.tolist(), strict=True))
        for row in held:
            if values[row] != "" and values[row] in trained:
                notes[row] = f"{SEEN}{how} {table.name(trained[values[row]])}, which is in training"
    return notes


def hold_out(
    strata: np.ndarray, groups: np.ndarray | None, fraction: float, seed: tuple[int, ...]
) -> np.ndarray:
    """Marks about `fraction` of each stratum, such as a class. A group is never divided.

    A group counts under the rarest class in it. Each class keeps at least one group, and
    gives up at least one if it has two.
    """
    _, classes, counts = np.unique(strata, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(counts, kind="stable"))[classes]
    names = np.arange(len(strata)) if groups is None else groups
    _, group_of, sizes = np.unique(names, return_inverse=True, return_counts=True)
    rarest = np.full(len(sizes), len(counts))
    np.minimum.at(rarest, group_of, rarity)

    rng = np.random.default_rng(seed)
    held = np.zeros(len(sizes), bool)
    for stratum in np.unique(rarest):
        members = rng.permutation(np.flatnonzero(rarest == stratum))
        if fraction > 0 and len(members) > 1:
            taken = np.cumsum(sizes[members])
            held[members[: 1 + np.argmin(np.abs(taken[:-1] - fraction * taken[-1]))]] = True
    return held[group_of]


def folds_of(
    strata: np.ndarray, groups: np.ndarray | None, count: int, seed: tuple[int, ...]
) -> np.ndarray:
    """Gives each example a fold, so that folds have like strata and no group is divided."""
    from sklearn import model_selection  # late, since it is slow to load

    rng, folds = np.random.default_rng(seed), np.zeros(len(strata), int)
    order = rng.permutation(len(strata))
    _, kinds, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    kinds = kinds[order] * (sizes.max() >= count)  # with fewer of each, no fold can have its share
    if groups is None:
        cuts = model_selection.StratifiedKFold(count).split(order, kinds)
    else:
        names, group_of = np.unique(groups, return_inverse=True)
        shuffled = rng.permutation(len(names))[group_of[order]]
        cuts = model_selection.StratifiedGroupKFold(count).split(order, kinds, shuffled)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # which the task names
        for fold, (_, rows) in enumerate(cuts):
            folds[order[rows]] = fold
    return folds
