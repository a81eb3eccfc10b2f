"""Which examples a step trains on: a function of the seed and the step, with no other state."""

from functools import lru_cache

import numpy as np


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
