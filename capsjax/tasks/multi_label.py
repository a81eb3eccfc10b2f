"""Any number of classes for each image. Labels and predictions are booleans (examples, classes)."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.examples import classes_in
from capsjax.data.pictures import Part
from capsjax.errors import CapsjaxError, setting, warn
from capsjax.models import NETWORKS
from capsjax.models.anatomy import Anatomy
from capsjax.tasks.base import Metric, Metrics, Statistics, Table
from capsjax.tasks.classification import Classification
from capsjax.tasks.intervals import Estimates
from capsjax.tasks.own_losses import OF_CLASSES

THRESHOLD = 0.5  # halfway between the scores that training asks of absent and of present classes


@dataclass(frozen=True)
class MultiLabel(Classification):
    """An image counts as right only if all its classes are.

    Attributes:
      label_counts: the fewest and the most classes that a training image has.
    """

    loss_on_logits = "binary_cross_entropy"
    has_one_class = draws_evenly = False
    label_counts: tuple[int, int] = (1, 1)

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        each = (classes_in(label, part.task) for label in part.labels[:, 0].tolist())
        return np.array([[x in own for x in self.class_names] for own in each], bool).reshape(
            len(part), self.num_outputs
        )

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
        if self.threshold is not None and self.platt:
            return self.platt.probabilities(scores) >= self.threshold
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

    def confusions(self, scores: np.ndarray, labels: np.ndarray) -> None:
        return None

    def assessed(self, measured: Metrics, statistics: Statistics, labels: np.ndarray) -> Metrics:
        counts = labels.sum(1)
        if (beyond := np.sum(counts != counts.clip(*self.label_counts))) and not self.threshold:
            warn(
                f"The run predicts {self.span} classes for each image, as in its training, so it "
                f"cannot match the {beyond:,} of {len(labels):,} images that have another number. "
                "Go by each class's metrics, or train on such images."
            )
        return super().assessed(measured, statistics, labels)

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        title, line = super().describe(labels)
        return title, f"{line}; an image has {self.span}, and all must be right"

    def tables(self, measured: Metrics) -> list[tuple[str, Table]]:
        (about, overall), *rest = super().tables(measured)
        caption = (
            "Accuracy needs all of an image's classes right, and label accuracy is the mean over "
            f"labels.\nBalanced accuracy is mean recall. {about}"
        )
        return [(caption, overall), *rest]

    def answers(self, scores: np.ndarray) -> list[Metrics]:
        names = np.array(self.class_names)
        pairs = zip(self.predict(scores), super().answers(scores), strict=True)
        return [{"class": x["class"], "classes": names[said].tolist(), **x} for said, x in pairs]
