"""Chooses the held-out examples among the training ones, and thins those that are left."""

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
    """Gives each example a fold, so that folds are alike in their strata and no group is divided.

    The largest groups are placed first, each in the fold that most lacks its strata. This is what
    scikit-learn's StratifiedGroupKFold does, but a run needs the same folds in every version.
    """
    names = np.arange(len(strata)) if groups is None else groups
    _, group_of, sizes = np.unique(names, return_inverse=True, return_counts=True)
    _, kinds, totals = np.unique(strata, return_inverse=True, return_counts=True)
    members = np.split(kinds[np.argsort(group_of, kind="stable")], np.cumsum(sizes)[:-1])
    order = np.random.default_rng(seed).permutation(len(sizes))
    held, folds = np.zeros((count, len(totals)), int), np.zeros(len(sizes), int)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        own = np.bincount(members[group], minlength=len(totals))
        crowding = (held * own / totals**2).sum(1)
        folds[group] = np.lexsort((held.sum(1), crowding))[0]
        held[folds[group]] += own
    return folds[group_of]


def with_copies(groups: np.ndarray | None, digests: np.ndarray) -> np.ndarray:
    """Gives new groups, in which copies of an image are together and no old group is divided."""
    from scipy import sparse  # late, since few data sets need it and it is slow to load

    images = np.unique(digests, return_inverse=True)[1]
    if groups is None:
        return images
    count = len(digests)
    links = np.ones(count), (images, count + np.unique(groups, return_inverse=True)[1])
    graph = sparse.coo_array(links, shape=(2 * count, 2 * count))
    return sparse.csgraph.connected_components(graph, directed=False)[1][images]


def share_of_each_class(strata: np.ndarray, fraction: float, seed: tuple[int, ...]) -> np.ndarray:
    """Picks at least one row of each class. With one seed, a larger share includes a smaller."""
    rng, rows = np.random.default_rng(seed), []
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        rows.append(members[: max(1, round(fraction * len(members)))])
    return np.sort(np.concatenate(rows))
