"""Says how unfamiliar an example looks to a classifier, beside the run's validation examples.

There are two signs of novelty: a low top score, and a poor reconstruction. Each is ranked among the
validation examples' own, and the higher of the two ranks counts. That is ranked once more, so that
a threshold on the result gives a known rate of false alarms.
"""

import math
from typing import NamedTuple

import numpy as np

from capsjax.errors import CapsjaxError, NotApplicable, setting
from capsjax.tasks.base import Task
from capsjax.tasks.classification import Classification


def has_novelty(task: Task) -> bool:
    return isinstance(task, Classification) and task.has_one_class


def require_novelty(task: Task) -> None:
    if not has_novelty(task):
        raise NotApplicable("Novelty needs a run that gives each example one class.")


def signs_of(scores: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
    """Gives (examples, signs), in which higher is less familiar.

    `errors` are the squared errors of the reconstructions from the predicted classes, if any.
    """
    return np.stack([1 - scores.max(-1), *([] if errors is None else [errors])], 1)


class Calibration(NamedTuple):
    """The `signs` of the validation examples, under the weights of this `step`."""

    step: int
    signs: np.ndarray

    def novelty(self, signs: np.ndarray) -> np.ndarray:
        """Gives the share of the validation examples that look more familiar than each of these."""
        known = np.sort(self._combined(self.signs))
        return np.searchsorted(known, self._combined(signs)) / len(known)

    def rejects(self, novelty: np.ndarray, false_alarms: float) -> np.ndarray:
        """Marks the examples to reject, at that rate among examples like the validation split's."""
        count = len(self.signs)
        if count * false_alarms < 1:
            raise CapsjaxError(
                f"The run's {count:,} validation examples cannot set a rate of {false_alarms:g}, "
                f"which takes {math.ceil(1 / false_alarms):,}. Choose a higher rate, or train with "
                f"a larger {setting('data.validation_fraction')}."
            )
        # A new example is as likely to fall into any of the gaps between the validation examples.
        return np.rint(novelty * count) > count - round(false_alarms * (count + 1))

    def _combined(self, signs: np.ndarray) -> np.ndarray:
        """Gives the highest rank, with ties broken by the other. Ranks go in halves."""
        ranks = [
            sum(np.searchsorted(known, own, side) for side in ("left", "right"))  # type: ignore[call-overload]
            for known, own in zip(np.sort(self.signs, 0).T, signs.T, strict=True)
        ]
        return np.max(ranks, 0) * (2 * len(self.signs) + 1) + np.min(ranks, 0)
