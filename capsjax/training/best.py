"""Follows which validation has been the best, to keep its weights or to stop early."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, listing, setting
from capsjax.models.pretrained.base import FROZEN
from capsjax.tasks.base import Figures, Metric, Task
from capsjax.training.steps import State

LOSS = Metric("loss", higher_is_better=False, is_share=False)


def watched_metric(config: ConfigDict, task: Task, validation_examples: int) -> Metric | None:
    """Gives the figure that `keep_best` and `patience` go by, or None if neither is set."""
    if not (config.keep_best or config.patience):
        return None
    if not validation_examples:
        raise CapsjaxError(
            "keep_best and patience need validation images, and there are none. "
            f"Raise {setting('data.validation_fraction')}."
        )
    metrics = {x.name: x for x in (LOSS, *task.metrics)}
    if (name := config.best_by or task.headline.name) not in metrics:
        raise CapsjaxError(f"config.best_by is {name!r}. Choose from {listing(metrics)}.")
    return metrics[name]


@dataclass
class Best:
    """A checkpoint stores it, so that resuming changes neither the choice nor the last step.

    Attributes:
      merit, loss: of the best validation. A higher merit wins, and a tie goes to the lower loss.
      since: how many validations have followed it.
      variables: those at its step, less the frozen ones, if the run keeps them.
    """

    step: int = 0
    merit: float = -math.inf
    loss: float = math.inf
    since: int = 0
    variables: dict[str, Any] = field(default_factory=dict)

    def consider(self, state: State, figures: Figures, metric: Metric, keep: bool) -> None:
        if (value := figures[metric.name]) is None:
            raise CapsjaxError(
                f"The validation images have no {metric.title}, since they lack a class. "
                f"Add some, or change {setting('best_by')}."
            )
        merit = value if metric.higher_is_better else -value
        self.since += 1
        if (merit, -figures["loss"]) > (self.merit, -self.loss):
            self.step, self.merit, self.loss, self.since = (
                int(state.step),
                merit,
                figures["loss"],
                0,
            )
            if keep:  # a copy, since the next step takes over the state's memory
                learned = {kind: x for kind, x in state.variables.items() if kind != FROZEN}
                self.variables = jax.tree.map(np.array, learned)

    def has_run_out(self, patience: int | None) -> bool:
        return patience is not None and self.since >= patience
