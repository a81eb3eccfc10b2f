"""Any number of classes for each image. Labels and predictions are booleans (examples, classes)."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.source import Part, Source
from capsjax.errors import CapsjaxError, setting
from capsjax.models import NETWORKS
from capsjax.models.anatomy import Anatomy
from capsjax.tasks.base import Metric, Statistics
from capsjax.tasks.classification import Classification
from capsjax.tasks.intervals import Estimates
from capsjax.tasks.own_losses import OF_CLASSES

THRESHOLD = 0.5  # a score is a probability, so above this a class is more likely there than not


@dataclass(frozen=True)
class MultiLabel(Classification):
    """An image counts as right only if all its classes are.

    Attributes:
      label_counts: the fewest and the most classes that a training image has.
    """

    loss_on_logits = "binary_cross_entropy"
    has_one_class = draws_evenly = False
    label_counts: tuple[int, int] = (1, 1)

    @classmethod
    def names_in(cls, source: Source, parts: Mapping[str, Part]) -> tuple[str, ...]:
        train = parts["train"]
        if train.task == "multi_label" and (train.labels.sum(1) == 1).all():
            raise CapsjaxError(
                "Each training image has one class, but some held-out image has several or none. "
                "Correct its label, or add such images to the training split."
            )
        return super().names_in(source, parts)

    @classmethod
    def classes_in(cls, part: Part) -> set[str]:
        """Rows of zeros and ones name their classes by column, from 0."""
        if part.task != "multi_label":
            return super().classes_in(part)
        return set(map(str, np.flatnonzero(part.labels.any(0))))

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        if part.task != "multi_label":
            return super().marks(super().encode(part, size))
        columns = set(map(str, range(part.labels.shape[1])))
        if len(columns) == self.num_outputs and columns != set(self.class_names):
            return part.labels  # a column for each class, as `predict` gives them
        number, labels = self.numbers_for(part), np.zeros((len(part), self.num_outputs), bool)
        for name in self.classes_in(part):
            labels[:, number[name]] = part.labels[:, int(name)]
        return labels

    def fitted(self, labels: np.ndarray) -> Self:
        counts = labels.sum(1)
        return dataclasses.replace(self, label_counts=(int(counts.min()), int(counts.max())))

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        """An image counts under its rarest class, or under -1 if it has none."""
        rarest = np.where(labels, labels.sum(0), np.inf).argmin(1)
        return np.where(labels.any(1), rarest, -1)

    def choose_loss(self, anatomy: Anatomy, config: ConfigDict) -> str:
        loss = super().choose_loss(anatomy, config)
        (fewest, most), ranks_only = self.label_counts, loss in ("spread", "cross_entropy")
        competing = config.model.name in NETWORKS.built_in and not self.wants_sigmoid(loss)
        if anatomy.rule and anatomy.output.logits is None:
            competing = anatomy.rule.scores_sum_to_one
        if fewest < most and (ranks_only or competing):
            cause = f"the {loss} loss only ranks them" if ranks_only else "these scores sum to 1"
            remedy = f"Leave {setting('model.loss')} unset"
            if anatomy.rule:
                remedy = "Use dynamic, attention or em routing, with the margin loss"
            raise CapsjaxError(
                f"Images have from {fewest} to {most} classes, and {cause}. {remedy}."
            )
        return loss

    def wants_sigmoid(self, loss: str | None) -> bool:
        return loss == self.loss_on_logits or loss not in (None, *OF_CLASSES)

    def hint(self, labels: Array) -> Array:
        """Gives as many indices as an image can have classes, those that are present first."""
        return jnp.argsort(~labels, -1, stable=True)[:, : self.label_counts[1]]

    def predict(self, scores: Any) -> Any:
        """Chooses the classes over the threshold, but as many as a training image may have."""
        fewest, most = self.label_counts
        ranks = (-scores).argsort(-1, stable=True).argsort(-1)
        return (ranks < fewest) | ((ranks < most) & (scores > THRESHOLD))

    def marks(self, labels: Any) -> Any:
        return labels

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def span(self) -> str:
        """This says how many classes an image has, as in "1 to 3"."""
        return " to ".join(map(str, sorted({*self.label_counts})))

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return *super().metrics, Metric("label_accuracy", higher_is_better=True, is_share=True)

    def class_estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        right = weights @ (statistics["present"] == statistics["said"]).astype(float)
        total = np.broadcast_to(weights.sum(1, keepdims=True), right.shape)
        own = {"accuracy": right / total, "accuracy_trials": total}
        return super().class_estimates(statistics, weights) | own

    def estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        """Adds the mean of the labels' own accuracies, which is what MedMNIST reports."""
        found = super().estimates(statistics, weights)
        return found | {"label_accuracy": found["class_accuracy"].mean(1)}
