"""The protocol that every task keeps to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.source import Part, Source
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output

Batch = dict[str, Any]  # an array for each field of the examples, among them "images" and "labels"
Values = dict[str, Array]
Figures = dict[str, Any]
Table = list[list[str]]


class Metric(NamedTuple):
    """The figure by which a task's runs are shown and ranked."""

    name: str
    higher_is_better: bool
    is_share: bool  # whether it reads best as a percentage

    def show(self, value: float, digits: int = 2) -> str:
        return f"{value:.{digits}%}" if self.is_share else f"{value:.{digits + 2}g}"


@dataclass(frozen=True)
class Task(ABC):
    """A task's fields are all that a run stores of it, so they must suit JSON.

    Attributes:
      class_names: one for each of the network's outputs.
    """

    headline: ClassVar[Metric]
    class_names: tuple[str, ...]

    @property
    def num_outputs(self) -> int:
        return len(self.class_names)

    # Before training

    @classmethod
    @abstractmethod
    def of(cls, source: Source, parts: Mapping[str, Part]) -> Self:
        """Makes the task for a source's three splits, or refuses their labels."""

    @abstractmethod
    def encode(self, part: Part) -> np.ndarray:
        """Turns the labels that a reader found into those that a batch holds."""

    def fitted(self, labels: np.ndarray) -> Self:
        """Adds whatever the task learns from the encoded training labels."""
        return self

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        """Gives each example, encoded or not, a kind of which every split should have its share."""
        return np.zeros(len(labels), int)

    def is_uneven(self, labels: np.ndarray) -> bool:
        """Tells whether training should draw the strata evenly, where the config does not say."""
        return False

    @abstractmethod
    def loss_for(self, anatomy: Anatomy) -> str:
        """Names the loss that suits a network, where the config does not say."""

    def check(self, loss: str, anatomy: Anatomy, model: Any) -> None:  # noqa: B027
        """Refuses a network or a loss that cannot do this task."""

    # Inside a compiled step

    def hint(self, labels: Array) -> Array | None:
        """Gives the `labels` argument of the network, which tells a decoder what to redraw."""
        return None

    @abstractmethod
    def loss(self, output: Output, batch: Batch, step: Array, config: ConfigDict) -> Values:
        """Gives named values for each example. Training lowers the one named "loss"."""

    @abstractmethod
    def predict(self, scores: Any) -> Any:
        """Gives answers in the form of the encoded labels, from JAX's arrays or NumPy's."""

    @abstractmethod
    def statistics(self, scores: Any, labels: Any) -> Values:
        """Gives arrays for each example, to be added up. One of them is named as the headline."""

    def picture(self, output: Output, labels: Array) -> Array | None:
        """Gives what the network drew of each image, for the log."""
        return output.reconstructions

    # For people and programs

    @abstractmethod
    def summarise(self, means: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Turns the means of `statistics` over a split into the figures of `summary.json`."""

    def baselines(self, labels: np.ndarray) -> dict[str, float]:
        """Gives the figures of a model that ignores its input."""
        return {}

    def warn_of(self, means: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Warns if the means of `statistics` show that a model has learned nothing."""

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        """Gives a title and a line about the training labels, for the banner."""
        return "Targets", ", ".join(self.class_names)

    def remarks(self, summary: Figures) -> str:
        """Gives any sentence that should follow a run's headline figure."""
        return ""

    def assess(self, scores: np.ndarray, labels: np.ndarray) -> Figures:
        """Gives all that `evaluate` reports."""
        values = self.statistics(scores, labels).items()
        means: Figures = {name: np.mean(np.asarray(x), 0, np.float64) for name, x in values}
        self.warn_of(means)
        return {"examples": len(labels), **self.summarise(means), **self.baselines(labels)}

    def assessment_tables(self, figures: Figures) -> list[tuple[str, Table]]:
        """Lays out the result of `assess` as tables, each under any caption."""
        return [("", [[self.headline.name, self.headline.show(figures[self.headline.name])]])]

    def answers(self, scores: np.ndarray) -> list[Figures]:
        """Gives what `predict` prints for each example: any text, and then its "scores"."""
        return [{"scores": dict(zip(self.class_names, x, strict=True))} for x in scores.tolist()]
