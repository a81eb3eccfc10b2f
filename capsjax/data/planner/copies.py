"""Finds the sets of examples that are copies of each other, or frames of one scene."""

import numpy as np

from capsjax.data.examples import ExampleTable
from capsjax.data.opening import Opener
from capsjax.data.preprocess import Preprocessing
from capsjax.data.sketches import is_whole_class, near_copies, seeks_copies, sketches_of


def joined(count: int, *links: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Gives each of `count` things the lowest number among all that it is linked to."""
    from scipy.sparse import coo_array, csgraph  # late, since it is slow to load

    ends = np.hstack([np.array(x, int) for x in links])
    if not (ends[0] != ends[1]).any():
        return np.arange(count)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return firsts_of(csgraph.connected_components(graph, directed=False)[1])


def firsts_of(values: np.ndarray) -> np.ndarray:
    """Gives each row the first one that has its value."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def find_copies(
    table: ExampleTable, opener: Opener, to: Preprocessing, kinds: np.ndarray, exactly: bool
) -> np.ndarray:
    """Gives each example the first row of its set. `kinds` numbers their labels."""
    blocks = [(np.searchsorted(table.places, x), own) for x, own in opener.load(table, to)]
    digests = np.zeros(len(table), np.uint64)
    for rows, stored in blocks:
        digests[rows] = stored.digests
    firsts, everything = firsts_of(digests), np.arange(len(table))
    if exactly or not seeks_copies(to):
        return firsts
    sketches = sketches_of([stored.subset(firsts[rows] == rows) for rows, stored in blocks], to)
    distinct = np.concatenate([rows[firsts[rows] == rows] for rows, _ in blocks])
    links = tuple(distinct[x] for x in near_copies(sketches, sketches, kinds[distinct]))
    sets = joined(len(table), (links[0], links[1]))
    sizes = np.bincount(kinds[distinct], minlength=kinds.max() + 1)
    is_class = is_whole_class(np.bincount(sets)[sets], sizes[kinds])
    return joined(
        len(table), (everything, np.where(is_class, everything, sets)), (everything, firsts)
    )
