"""Labels, and what it takes for scores to match them.

Labels are class indices (examples,). Where an image may have several classes, they are multi-hot
booleans (examples, classes). Predictions take the same form.
"""

from typing import Any, NamedTuple

import numpy as np

THRESHOLD = 0.5


class LabelCounts(NamedTuple):
    """The fewest and the most classes that a training image has."""

    fewest: int = 1
    most: int = 1

    @classmethod
    def of(cls, labels: np.ndarray) -> "LabelCounts":
        return cls() if labels.ndim == 1 else cls(*np.sort(labels.sum(1))[[0, -1]].tolist())

    @property
    def multiple(self) -> bool:
        return self != (1, 1)

    def predict(self, scores: Any) -> Any:
        """The `fewest` highest classes, and up to `most` of those over the threshold."""
        if not self.multiple:
            return scores.argmax(-1)
        ranks = (-scores).argsort(-1, stable=True).argsort(-1)
        return (ranks < self.fewest) | ((ranks < self.most) & (scores > THRESHOLD))


SINGLE = LabelCounts()


def matching(first: Any, second: Any) -> Any:
    """For each image, whether the two name exactly the same classes."""
    return first == second if first.ndim == 1 else (first == second).all(-1)


def multi_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def class_sizes(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels) if labels.ndim == 1 else labels.sum(0)


def strata(labels: np.ndarray) -> np.ndarray:
    """One class for each image, to stratify by: the rarest of several, or -1 for none."""
    if labels.ndim == 1:
        return labels
    rarest = np.where(labels, labels.sum(0), np.inf).argmin(1)
    return np.where(labels.any(1), rarest, -1)


def name_of(label: Any, class_names: Any) -> str:
    """Of one image's label or prediction."""
    if np.ndim(label) == 0:
        return class_names[label]
    return " + ".join(class_names[index] for index in np.flatnonzero(label)) or "(none)"
