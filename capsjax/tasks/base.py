"""The protocol that every task keeps to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.pictures import Part
from capsjax.data.plan import Plan
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.tasks.intervals import Estimates, Interval

Batch = dict[str, Any]  # an array for each field of the examples, among them "images" and "labels"
Values = dict[str, Array]
Statistics = Mapping[str, np.ndarray]  # those of a whole split, with a row for each example
Metrics = dict[str, Any]
Table = list[list[str]]
OF_CLASS = "class_"  # begins the name of an estimate that has a column for each output
UNDEFINED = "undefined"  # marks in a step's values the examples that have no headline metric


class Metric(NamedTuple):
    """A metric by which runs are shown and ranked."""

    name: str
    higher_is_better: bool
    is_share: bool  # whether it reads best as a percentage
    is_fraction: bool = False  # whether it lies from 0 to 1 without being a share
    is_root: bool = False  # whether it is the root of its statistic's mean
    spelling: str = ""  # if its name does not read well

    @property
    def is_bounded(self) -> bool:
        return self.is_share or self.is_fraction

    @property
    def title(self) -> str:
        return self.spelling or self.name.replace("_", " ")

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    def show(self, value: float | None, digits: int = 2) -> str:
        if value is None:
            return "n/a"
        if self.is_share:
            return f"{value:.{digits}%}"
        return f"{value:.{digits + 2}{'f' if self.is_bounded else 'g'}}"

    def show_range(self, interval: Interval) -> str:
        """Has one digit fewer than `show`, unless both ends would then look the same."""
        if not interval:
            return "n/a"
        digits = 1 if self.show(interval[0], 1) != self.show(interval[1], 1) else 2
        return " to ".join(self.show(x, digits) for x in interval)


@dataclass(frozen=True)
class Task(ABC):
    """A task's fields are all that a run stores of it, so they must suit JSON.

    Attributes:
      class_names: one for each of the network's outputs.

    A subclass declares what it does by setting these class attributes:
      headline: the metric that logs show and that sweeps rank by.
      output_metrics: the metrics that a summary also has for each output.
      output_nouns: what an output is, in the singular and the plural.
      labels_are_masks: whether labels lie over their images, and so move with them.
      has_amounts: whether a label may be a brightness, a size or a place, which augmenting changes.
      groups_count: how a group counts, if it can be taken for one example.
      draws_evenly: whether training evens out strata of very different sizes.
      about_scores: what an exported model gives.
      baseline: the title of a model that ignores its input, and the key of each of its metrics.
      network_fields: what a built-in network must be told.
    """

    headline: ClassVar[Metric]
    output_metrics: ClassVar[tuple[Metric, ...]] = ()
    output_nouns: ClassVar[tuple[str, str]] = "class", "classes"
    labels_are_masks: ClassVar[bool] = False
    has_amounts: ClassVar[bool] = False
    groups_count: ClassVar[str] = "each group gets the mean of its predictions"
    draws_evenly: ClassVar[bool] = False
    about_scores: ClassVar[str] = "scores from 0 to 1, which need not sum to 1"
    baseline: ClassVar[tuple[str, Mapping[str, str]]] = "", {}
    network_fields: ClassVar[Mapping[str, Any]] = {}
    class_names: tuple[str, ...]

    @property
    def num_outputs(self) -> int:
        return len(self.class_names)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """These are the metrics that the task gives for a split, with the headline first."""
        return (self.headline,)

    def metrics_called(self, name: str) -> list[Metric]:
        return [x for x in self.metrics if x.name.casefold() == name.casefold()]

    # Before training

    @classmethod
    def of(cls, plan: Plan, config: ConfigDict) -> Self:
        return cls(plan.classes)

    @abstractmethod
    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        """Turns the labels of a table of examples into those that a batch of this `size` holds."""

    def fitted(self, labels: np.ndarray) -> Self:
        """Adds whatever the task learns from the encoded training labels."""
        return self

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        """Gives each example a kind, such as its class, from its encoded label."""
        return np.zeros(len(labels), int)

    @abstractmethod
    def choose_loss(self, anatomy: Anatomy, config: ConfigDict) -> str:
        """Names the config's loss, or else one that suits the network. It refuses an unfit pair."""

    # Inside a compiled step

    def hint(self, labels: Array) -> Array | None:
        """Gives the `labels` argument of the network, which tells a decoder what to redraw."""
        return None

    @property
    def origin(self) -> np.ndarray | None:
        """A step sees labels and scores less this, since float32 would round large ones."""
        return None

    def from_origin(self, scores: Any) -> Any:
        """Turns a network's scores into those that `loss` and `statistics` take in a step."""
        return scores

    def in_own_units(self, scores: Any) -> Any:
        """Turns a network's scores into those that users see."""
        scores = self.from_origin(scores)
        return scores if self.origin is None else scores + self.origin

    @abstractmethod
    def loss(self, output: Output, labels: Array, step: Array, config: ConfigDict) -> Array:
        """Gives each example's loss, without the decoder's."""

    @abstractmethod
    def predict(self, scores: Any) -> Any:
        """Gives answers in the form of the encoded labels, from JAX's arrays or NumPy's."""

    @abstractmethod
    def statistics(self, scores: Any, labels: Any) -> Values:
        """Gives what the metrics need of each example. That of the headline's name is logged."""

    def logged(self, scores: Array, labels: Array) -> Values:
        """Gives what a training step adds to its losses, for each example."""
        return {self.headline.name: self.statistics(scores, labels)[self.headline.name]}

    def redrawn(self, drawn: Array, batch: Batch) -> tuple[Array, Array]:
        """Gives a decoder's pictures and the images that they must match.

        If it drew a picture for each of an image's classes, it is their sum that must.
        """
        if drawn.ndim > batch["images"].ndim:
            present = np.arange(drawn.shape[1])[None] < batch["labels"].sum(-1, keepdims=True)
            drawn = (drawn * present[..., *[None] * (drawn.ndim - 2)]).sum(1)
        return drawn, batch["images"]

    def evaluated(self, output: Output, batch: Batch) -> tuple[Values, Array | None]:
        """Gives what validation takes of each example, and any picture to show below it."""
        drawn = output.reconstructions
        picture = None if drawn is None else self.redrawn(drawn, batch)[0]
        return self.statistics(output.scores, batch["labels"]), picture

    # For a whole split

    def estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        """Gives each of `metrics` for each row of `weights`, which is (draws, examples)."""
        return {x.name: weights @ statistics[x.name] / weights.sum(1) for x in self.metrics}

    def baselines(self, statistics: Statistics) -> dict[str, float]:
        """Gives the metrics of `baseline`, by their keys."""
        return {}

    def collapse(self, statistics: Statistics) -> str | None:
        """If a model gives every example the same answer, says which, as in "the one class 'a'"."""
        return None

    def of_groups(self, statistics: Statistics, labels: Any, members: list[Any]) -> Any:
        """Gives the statistics of each group as one example, or None if its labels differ."""
        scores = statistics.get("scores", statistics.get("predictions"))
        if scores is None or any((labels[rows] != labels[rows[0]]).any() for rows in members):
            return None
        means = np.array([scores[rows].mean(0) for rows in members])
        found = self.statistics(means, labels[[rows[0] for rows in members]])
        return {name: np.asarray(x) for name, x in found.items()}

    def assessed(self, measured: Metrics, statistics: Statistics, labels: np.ndarray) -> Metrics:
        """Adds whatever else `evaluate` reports of this task."""
        return measured

    # In words and tables

    @property
    def convention(self) -> str:
        """This says how the metrics are defined, where that is not plain."""
        return ""

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        """Gives a title and a line about the training labels, for the banner."""
        return "Targets", ", ".join(self.class_names)

    def remarks(self, summary: Metrics) -> str:
        """Gives any sentence that should follow a run's headline metric."""
        return self.convention

    def tables(self, measured: Metrics) -> list[tuple[str, Table]]:
        """Lays out the result of `assess` as tables, each under any caption."""
        title, keys = self.baseline
        table = [["", "model", "95% interval", title]]
        for x in self.metrics:
            shown = x.show(measured[x.name]), x.show_range(measured[f"{x.name}_interval"])
            table.append(
                [x.heading, *shown, x.show(measured[keys[x.name]]) if x.name in keys else ""]
            )
        tables = [(self.convention, table if title else [row[:-1] for row in table])]
        if self.output_metrics and self.num_outputs > 1:
            tables.append(self.table_of_outputs(measured, self.output_metrics))
        return tables

    def table_of_outputs(self, measured: Metrics, metrics: Sequence[Metric]) -> tuple[str, Table]:
        noun, plural = self.output_nouns
        rows = [[noun, *(x.title for x in metrics)]]
        for name, own in measured[plural].items():
            count = f" ({own['examples']:,})" if "examples" in own else ""
            rows.append([name + count, *(x.show(own[x.name]) for x in metrics)])
            rows.append(["", *(x.show_range(own[f"{x.name}_interval"]) for x in metrics)])
        return f"Each {noun}{' (and its examples)' if count else ''}, above its 95% intervals", rows

    def outcomes(self, statistics: Statistics) -> dict[str, Any]:
        """Gives the columns that say how a model did on each example."""
        return {name: x for name, x in statistics.items() if x.ndim == 1}

    def answers(self, scores: np.ndarray) -> list[Metrics]:
        """Gives what the command `predict` prints for each example: any text, and then numbers."""
        return [{"scores": dict(zip(self.class_names, x, strict=True))} for x in scores.tolist()]

    def predictions(self, scores: np.ndarray) -> Any:
        """Gives what `Run.predict` does."""
        return self.predict(scores)
