"""One or several real numbers for each example. Labels and scores are (examples, targets)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.source import Part, Source
from capsjax.errors import CapsjaxError, listing
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.tasks import losses
from capsjax.tasks.base import OF_CLASS, Metric, Statistics, Task, Values
from capsjax.tasks.class_metrics import mean_over, ratio
from capsjax.tasks.intervals import Estimates, plain
from capsjax.tasks.own_losses import own_loss

RMSE = Metric("rmse", higher_is_better=False, is_share=False, is_root=True, spelling="RMSE")
MAE = Metric("mae", higher_is_better=False, is_share=False, spelling="MAE")
R2 = Metric("r2", higher_is_better=True, is_share=False, spelling="R²")
LOSSES: dict[str, Any] = {"squared_error": jnp.square, "absolute_error": jnp.abs}
ROUNDING = 1e-12  # a variance under this share of the mean square is float64's rounding


@dataclass(frozen=True)
class Regression(Task):
    """A network learns the targets standardised, so that each counts the same in the loss.

    Attributes:
      class_names: the targets' names.
      mean, deviation: of each target, in the training split.
    """

    headline = RMSE
    output_metrics = RMSE, MAE, R2
    output_nouns = "target", "targets"
    network_fields: ClassVar[Mapping[str, Any]] = {"regresses": True}
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return self.output_metrics

    @property
    def shared_digits(self) -> int:
        """Counts the leading digits that all targets have in common, as years and times do."""
        return int(np.log10(np.max(np.abs(self.mean) / self.deviation).clip(1)))

    @classmethod
    def of(cls, source: Source, parts: Mapping[str, Part], config: ConfigDict) -> Self:
        count = parts["train"].labels.shape[1]
        numbered = [f"target_{index}" for index in range(count)] if count > 1 else ["target"]
        return cls(tuple(source.class_names or numbered))

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        if part.labels.shape[1] != self.num_outputs:
            raise CapsjaxError(
                f"The data has {part.labels.shape[1]} targets for each example, and the run "
                f"predicts {self.num_outputs}: {listing(self.class_names)}. Give exactly those."
            )
        return part.labels

    def fitted(self, labels: np.ndarray) -> Self:
        if constant := [
            x for x, span in zip(self.class_names, np.ptp(labels, 0), strict=True) if not span
        ]:
            raise CapsjaxError(
                f"Every training example has the same {listing(constant)}, so there is nothing to "
                "learn. Check the labels, or leave that target out."
            )
        mean, deviation = (np.ravel(f(labels, 0, np.float64)).tolist() for f in (np.mean, np.std))
        return replace(self, mean=tuple(mean), deviation=tuple(deviation))

    def choose_loss(self, anatomy: Anatomy, config: ConfigDict) -> str:
        return losses.one_of(config.model.loss or "squared_error", LOSSES, "For regression")

    def loss(self, output: Output, labels: Array, step: Array, config: ConfigDict) -> Array:
        deviation, name = np.array([self.deviation], "f"), config.model.loss
        if name in LOSSES:
            return LOSSES[name]((output.scores - labels) / deviation).mean(-1)
        standardised = replace(output, scores=output.scores / deviation)
        return own_loss(name, standardised, labels / deviation)

    @property
    def origin(self) -> np.ndarray:
        return np.array([self.mean])

    def from_origin(self, scores: Any) -> Any:
        return scores * np.array([self.deviation], "f")

    def predict(self, scores: Any) -> Any:
        return scores

    def statistics(self, scores: Any, labels: Any) -> Values:
        return {"targets": labels, "predictions": scores, "rmse": (scores - labels) ** 2}

    def estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        """Each metric is the mean of the targets' own, as in scikit-learn."""
        targets, shares = statistics["targets"].astype(float), weights / weights.sum(1)[:, None]
        errors, centred = statistics["predictions"] - targets, targets - targets[0]
        squared, mean_square = shares @ errors**2, shares @ centred**2
        variance = mean_square - (shares @ centred) ** 2
        variance = np.where(variance > ROUNDING * mean_square, variance, 0)
        each = {
            "rmse": squared**0.5,
            "mae": shares @ abs(errors),
            "r2": 1 - ratio(squared, variance),
        }
        overall = {name: mean_over(x, np.ones(x.shape, bool)) for name, x in each.items()}
        return overall | {OF_CLASS + name: x for name, x in each.items()}

    def baselines(self, labels: np.ndarray) -> dict[str, float]:
        """They are of always predicting the mean of the training targets."""
        statistics: Any = self.statistics(np.broadcast_to(self.mean, labels.shape), labels)
        measured = plain(self.estimates(statistics, np.ones((1, len(labels)))))
        return {f"mean_baseline_{x.name}": measured[x.name] for x in self.metrics}
