"""Cuts held-out examples from the training ones, and thins those that are left."""

import numpy as np

from capsjax.data.dataset import Part
from capsjax.data.labels import strata


def hold_out(part: Part, fraction: float, seed: tuple[int, ...]) -> tuple[Part, Part]:
    """(the rest, about `fraction` of each class). A group is never divided.

    A group counts under the rarest class in it. Each class keeps at least one group, and
    gives up at least one if it has two.
    """
    _, classes, counts = np.unique(strata(part.labels), return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(counts, kind="stable"))[classes]
    names = np.arange(len(part)) if part.groups is None else part.groups
    _, groups, sizes = np.unique(names, return_inverse=True, return_counts=True)
    rarest = np.full(len(sizes), len(counts))
    np.minimum.at(rarest, groups, rarity)

    rng = np.random.default_rng(seed)
    held = np.zeros(len(sizes), bool)
    for stratum in np.unique(rarest):
        members = rng.permutation(np.flatnonzero(rarest == stratum))
        if fraction > 0 and len(members) > 1:
            taken = np.cumsum(sizes[members])
            held[members[: 1 + np.argmin(np.abs(taken[:-1] - fraction * taken[-1]))]] = True
    return part.take(np.flatnonzero(~held[groups])), part.take(np.flatnonzero(held[groups]))


def share_of_each_class(labels: np.ndarray, fraction: float, seed: tuple[int, ...]) -> np.ndarray:
    """Rows, at least one of each class. With one seed, a larger share includes a smaller one."""
    rng, rows, labels = np.random.default_rng(seed), [], strata(labels)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        rows.append(members[: max(1, round(fraction * len(members)))])
    return np.sort(np.concatenate(rows))
