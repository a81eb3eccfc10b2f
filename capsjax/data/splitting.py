"""Chooses the held-out examples among the training ones, and thins those that are left."""

import warnings

import numpy as np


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


def with_copies(
    groups: np.ndarray | None,
    digests: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """Gives new groups, in which copies of an image are together and no old group is divided.

    `pairs` has the rows of further copies, whose digests differ.
    """
    from scipy import sparse  # late, since few data sets need it and it is slow to load

    images, count = np.unique(digests, return_inverse=True)[1], len(digests)
    owners = images if groups is None else np.unique(groups, return_inverse=True)[1]
    ends = np.hstack([(images, count + owners), *([images[np.array(pairs)]] if pairs else [])])
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(2 * count, 2 * count))
    return sparse.csgraph.connected_components(graph, directed=False)[1][images]


def share_of_each_class(strata: np.ndarray, fraction: float, seed: tuple[int, ...]) -> np.ndarray:
    """Picks at least one row of each class. With one seed, a larger share includes a smaller."""
    rng, rows = np.random.default_rng(seed), []
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        rows.append(members[: max(1, round(fraction * len(members)))])
    return np.sort(np.concatenate(rows))
