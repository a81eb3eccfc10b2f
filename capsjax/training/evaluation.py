"""Scores a split during training, counting each example exactly once."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from capsjax.data.examples import Examples
from capsjax.tasks import Task
from capsjax.training.devices import local_batch
from capsjax.training.steps import State

PICTURES = 12  # as many as TensorBoard shows legibly in a row


@dataclass(frozen=True)
class Evaluator:
    step: Any  # `Steps.evaluate`, compiled
    task: Task
    batch_size: int

    def figures(self, state: State, examples: Examples, warn: bool = False) -> dict[str, float]:
        """Gives the mean losses and the task's figures. `warn` lets the task speak of them."""
        size = len(examples.labels)
        starts = range(0, size, self.batch_size)
        runs = (np.arange(start, min(start + self.batch_size, size)) for start in starts)
        sums: list[Any] = []
        for rows in runs:
            sums.append(self._apply(state, examples, rows)[:2])
            jax.block_until_ready(sums[-2:-1])  # one batch ahead of the device, and no more
        sums = jax.device_get(sums)
        losses, means = jax.tree.map(lambda *xs: np.sum(xs, 0, np.float64) / size, *sums)
        if warn:
            self.task.warn_of(means)
        return {name: float(x) for name, x in losses.items()} | self.task.summarise(means)

    def pictures(self, state: State, examples: Examples) -> list[np.ndarray]:
        """Gives a few images from all over the split and what the network drew of them, if any."""
        last, count = len(examples.labels) - 1, min(PICTURES, self.batch_size)
        rows = np.unique(np.linspace(0, last, count).astype(int))
        if not (found := jax.device_get(self._apply(state, examples, rows)[2])):
            return []
        order = np.argsort(found["positions"])[: len(rows)]
        return [found["images"][order], found["drawn"][order]]

    def _apply(self, state: State, examples: Examples, rows: np.ndarray) -> Any:
        batch = local_batch(examples, np.pad(rows, (0, self.batch_size - len(rows)), "edge"))
        return self.step(state, {**batch, "count": np.full_like(batch["positions"], len(rows))})
