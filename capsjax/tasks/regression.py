"""One or several real numbers for each example. Labels and scores are (examples, targets)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.pictures import Part
from capsjax.errors import CapsjaxError, listing
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.tasks import losses
from capsjax.tasks.base import OF_CLASS, Metric, Metrics, Statistics, Task, Values
from capsjax.tasks.class_metrics import mean_over, ratio
from capsjax.tasks.intervals import Estimates, plain
from capsjax.tasks.own_losses import own_loss

RMSE = Metric("rmse", higher_is_better=False, is_share=False, is_root=True, spelling="RMSE")
MAE = Metric("mae", higher_is_better=False, is_share=False, spelling="MAE")
R2 = Metric("r2", higher_is_better=True, is_share=False, spelling="R²")
LOSSES: dict[str, Any] = {"squared_error": jnp.square, "absolute_error": jnp.abs}
CONSTANT = 1e-3  # predictions that vary by less than this share of the targets tell nothing apart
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
    has_amounts = True
    output_nouns = "target", "targets"
    about_scores = "values in the targets' own units, which need no scaling"
    baseline = "predicting the mean", {x.name: f"mean_baseline_{x.name}" for x in output_metrics}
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

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        if part.labels.shape[1] != self.num_outputs:
            raise CapsjaxError(
                f"The data has {part.labels.shape[1]} targets for each example, and the run "
                f"predicts {self.num_outputs}: {listing(self.class_names)}. Give exactly those."
            )
        return part.labels.astype(np.float64)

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

    def baselines(self, statistics: Statistics) -> dict[str, float]:
        """They are of always predicting the mean of the training targets."""
        labels = statistics["targets"]
        statistics = {"targets": labels, "predictions": np.array([self.mean])}
        measured = plain(self.estimates(statistics, np.ones((1, len(labels)))))
        return {f"mean_baseline_{x.name}": measured[x.name] for x in self.metrics}

    def collapse(self, statistics: Statistics) -> str | None:
        said, true = (np.ptp(statistics[key], 0) for key in ("predictions", "targets"))
        first = listing(f"{x:.4g}" for x in statistics["predictions"][0])
        return f"about {first}" if (said < CONSTANT * true).all() else None

    @property
    def convention(self) -> str:
        return "Each metric is the mean of the targets' own." if self.num_outputs > 1 else ""

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        digits = 4 + self.shared_digits
        each = zip(self.class_names, labels.min(0), labels.max(0), self.mean, strict=True)
        spans = (
            f"{name} (from {low:.{digits + 2}g} to {high:.{digits + 2}g}, mean {mean:.{digits}g})"
            for name, low, high, mean in each
        )
        return "Regression", f"of {listing(spans)}"

    def remarks(self, summary: Metrics) -> str:
        shown = (f"{x.title} {x.show(summary[f'mean_baseline_{x.name}'])}" for x in self.metrics)
        return f"{self.convention} Predicting the training mean gives {', '.join(shown)}."

    def outcomes(self, statistics: Statistics) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for index, name in enumerate(self.class_names):
            suffix = f"_{name}" if self.num_outputs > 1 else ""
            columns[f"label{suffix}"] = statistics["targets"][:, index]
            said = statistics["predictions"][:, index]
            columns[f"prediction{suffix}"] = [f"{x:.{7 + self.shared_digits}g}" for x in said]
        return columns

    def answers(self, scores: np.ndarray) -> list[Metrics]:
        return [{"values": answer["scores"]} for answer in super().answers(scores)]

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0] if self.num_outputs == 1 else scores
