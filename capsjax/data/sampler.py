"""Which examples a step trains on: a function of the seed and the step, with no other state."""

from functools import lru_cache

import numpy as np

# Each random choice has a stream of its own under `data.split_seed`. Runs rely on those of
# the share and of the scenes.
STREAMS = {
    "test": 0,
    "validation": 1,
    "share": 2,
    "validation scenes": 3,
    "test scenes": 4,
    "other scenes": 5,
    "folds": 6,
}


class Sampler:
    """Reads an endless series of shuffled epochs, or, if `balanced`, draws classes evenly."""

    def __init__(self, labels: np.ndarray, batch_size: int, seed: int, balanced: bool) -> None:
        self.size, self.batch_size = len(labels), batch_size
        self.seed, self.balanced = seed, balanced
        self.by_class = np.argsort(labels, kind="stable")
        _, self.starts, self.counts = np.unique(
            labels[self.by_class], return_index=True, return_counts=True
        )

    def rows(self, step: int) -> np.ndarray:
        """Gives the global batch of `step`, counted from 0."""
        if self.balanced:
            rng = np.random.default_rng((self.seed, step))
            classes = rng.integers(len(self.counts), size=self.batch_size)
            return self.by_class[self.starts[classes] + rng.integers(self.counts[classes])]
        first = step * self.batch_size
        end = first + self.batch_size
        starts = range(first - first % self.size, end, self.size)  # of the epochs that it touches
        orders = ((_shuffled(self.seed, at // self.size, self.size), at) for at in starts)
        return np.concatenate([order[max(first - at, 0) : end - at] for order, at in orders])


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch)).permutation(size)


def share_of_each_class(strata: np.ndarray, fraction: float, seed: tuple[int, ...]) -> np.ndarray:
    """Picks at least one row of each class. With one seed, a larger share includes a smaller."""
    rng, rows = np.random.default_rng(seed), []
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        rows.append(members[: max(1, round(fraction * len(members)))])
    return np.sort(np.concatenate(rows))
