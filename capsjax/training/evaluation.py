"""Scores a split during training, counting each example exactly once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from capsjax.data.examples import Examples
from capsjax.tasks import Task
from capsjax.tasks.base import Figures, Statistics
from capsjax.training.devices import local_batch
from capsjax.training.steps import State

PICTURES = 12  # as many as TensorBoard shows legibly in a row


class Scored(NamedTuple):
    means: dict[str, float]  # of the losses, and of the primary capsules' lengths
    statistics: Statistics
    figures: Figures  # the task's metrics
    collapse: str | None  # as `Task.collapse` gives it


@dataclass(frozen=True)
class Evaluator:
    step: Any  # `Steps.evaluate`, compiled
    task: Task
    batch_size: int

    def score(self, state: State, examples: Examples) -> Scored:
        size, task = len(examples.labels), self.task
        sent: list[Any] = []
        for start in range(0, size, self.batch_size):
            rows = np.arange(start, min(start + self.batch_size, size))
            sent.append(self._apply(state, examples, rows)[:3])
            jax.block_until_ready(sent[-2:-1])  # one batch ahead of the device, and no more
        batches = (_in_order(*x) for x in jax.device_get(sent))
        values, statistics = jax.tree.map(lambda *xs: np.concatenate(xs)[:size], *batches)
        means = {name: float(np.mean(x, dtype=np.float64)) for name, x in values.items()}
        found = task.figures(statistics)
        figures = {metric.name: found[metric.name] for metric in task.metrics}
        return Scored(means, statistics, figures, task.collapse(statistics))

    def pictures(self, state: State, examples: Examples) -> list[np.ndarray]:
        """Gives a few images from all over the split and what the network drew of them, if any."""
        last, count = len(examples.labels) - 1, min(PICTURES, self.batch_size)
        rows = np.unique(np.linspace(0, last, count).astype(int))
        positions, _, _, pictures = jax.device_get(self._apply(state, examples, rows))
        return [x[: len(rows)] for x in _in_order(positions, *pictures)]

    def _apply(self, state: State, examples: Examples, rows: np.ndarray) -> Any:
        filled = np.pad(rows, (0, self.batch_size - len(rows)), "edge")
        return self.step(state, local_batch(examples, filled))


def _in_order(positions: np.ndarray, *gathered: Any) -> Any:
    """Sorts what the devices have gathered by its place in the global batch."""
    return jax.tree.map(lambda x: x[np.argsort(positions)], gathered)
