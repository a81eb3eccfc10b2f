"""What a classifier's validation examples say of it: its probabilities, and its thresholds."""

from typing import NamedTuple

import numpy as np

from capsjax.errors import IN_SHELL, CapsjaxError, NotApplicable, argument
from capsjax.tasks import TASKS, Task
from capsjax.tasks.classification import Classification
from capsjax.tasks.probabilities import Platt, threshold_for


class Validated(NamedTuple):
    """Holds the validation examples' scores under the weights of this `step`, and the fit to them.

    `present` marks each example's true classes.
    """

    step: int
    scores: np.ndarray
    present: np.ndarray
    platt: Platt

    @classmethod
    def of(
        cls, task: Classification, step: int, scores: np.ndarray, present: np.ndarray
    ) -> "Validated":
        return cls(step, scores, present, Platt.fitted(scores, present, task.has_one_class))

    def threshold(self, task: Classification, sensitivity: float) -> float:
        if not 0 < sensitivity <= 1:
            raise CapsjaxError(
                f"{argument('sensitivity')} is {sensitivity:g}. Give a share, such as 0.9 for 90%."
            )
        if not (positive := self.present[:, task.positive]).any():
            raise CapsjaxError(
                f"No validation example is of the class {task.positive_class!r}. Give "
                f"{argument('threshold')} by hand."
            )
        probabilities = self.platt.probabilities(self.scores)[:, task.positive]
        return threshold_for(sensitivity, probabilities, positive)


def with_classes(task: Task) -> Classification:
    if not isinstance(task, Classification):
        raise NotApplicable(
            f"That needs a classifier, and this run's task is {TASKS.name_of(type(task))}."
        )
    return task


def with_positive_class(task: Task) -> Classification:
    """A threshold says when to answer with the positive class, so that is never guessed."""
    if not (task := with_classes(task)).is_binary:
        raise CapsjaxError(
            "That needs two classes, of which each example has one. For this run, ask for the "
            "probabilities, and set your own thresholds on them."
        )
    if task.positive_class is None:
        options = (
            f"--positive-class={x}"
            if IN_SHELL.get()
            else f"capsjax.load(path, positive_class={x!r})"
            for x in task.class_names
        )
        raise CapsjaxError(f"Say which class the threshold is to find: {' or '.join(options)}.")
    return task
