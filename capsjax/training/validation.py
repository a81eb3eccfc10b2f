"""Scores the held-out splits during training, follows the best score, and notices a collapse."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.stored import Examples, Identity, Stored
from capsjax.errors import CapsjaxError, listing, setting, warn
from capsjax.models.pretrained.base import FROZEN
from capsjax.runs.batches import concatenated, in_batches
from capsjax.runs.novelty import has_novelty, signs_of
from capsjax.runs.whole_masks import mask_statistics
from capsjax.tasks.assessment import metrics_of
from capsjax.tasks.base import OF_CLASS, Metric, Metrics, Statistics, Task
from capsjax.tasks.classification import BRIER
from capsjax.training.devices import local_batch, parallel
from capsjax.training.processes import is_lead, on_lead
from capsjax.training.steps import State, Steps

PICTURES = 12  # as many as TensorBoard shows legibly in a row
SATURATED = 0.95  # a mean length at which the squash passes on about 2% of a change in length
LOSS = Metric("loss", higher_is_better=False, is_share=False)


def watched_metric(config: ConfigDict, task: Task, validation_examples: int) -> Metric | None:
    """Gives the metric that `keep_best` and `patience` go by, or None if neither is set."""
    if not (config.keep_best or config.patience):
        return None
    if not validation_examples:
        raise CapsjaxError(
            "keep_best and patience need validation images, and there are none. "
            f"Raise {setting('data.validation_fraction')}."
        )
    name = config.best_by or task.headline.name
    if name == LOSS.name:
        return LOSS
    if not (called := task.metrics_called(name)) or called == [BRIER]:  # which comes after training
        choices = listing(x.name for x in (LOSS, *task.metrics) if x != BRIER)
        raise CapsjaxError(f"config.best_by is {name!r}. Choose from {choices}.")
    return called[-1]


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

    def consider(self, state: State, measured: Metrics, metric: Metric, keep: bool) -> None:
        if (value := measured[metric.name]) is None:
            raise CapsjaxError(
                f"The validation images have no {metric.title}, since they lack a class. "
                f"Add some, or change {setting('best_by')}."
            )
        merit = value if metric.higher_is_better else -value
        self.since += 1
        if (merit, -measured["loss"]) > (self.merit, -self.loss):
            self.step, self.since = int(state.step), 0
            self.merit, self.loss = merit, measured["loss"]
            if keep:  # a copy, since the next step takes over the state's memory
                learned = {kind: x for kind, x in state.variables.items() if kind != FROZEN}
                self.variables = jax.tree.map(np.array, learned)


class Scored(NamedTuple):
    means: dict[str, float]  # of the losses, and of the primary capsules' lengths
    statistics: Statistics
    measured: Metrics
    collapse: str | None  # as `Task.collapse` gives it

    @property
    def is_saturated(self) -> bool:
        return self.means.get("primary_length", 0) > SATURATED


class Validator:
    """It counts each example exactly once.

    Attributes:
      best: which only the lead keeps up.
      watched: the metric for that, if the run has any use for it.
      latest: the losses and metrics of the last validation.
    """

    def __init__(self, steps: Steps, data: Dataset, best: Best) -> None:
        self.config, self.task, self.data, self.best = steps.config, steps.task, data, best
        self.step = parallel(steps.evaluate)
        self.batch_size = self.config.batch_size // self.config.accumulate_steps
        self.watched = watched_metric(self.config, self.task, len(data.validation.labels))
        self.latest: Metrics = {}
        self._collapses_in_a_row, self._has_warned = 0, False

    def compile(self, state: State) -> None:
        """Compiles the step now, where its first call otherwise would."""
        if held := [x for x in (self.data.validation, self.data.test) if len(x.labels)]:
            batch = local_batch(held[0], np.zeros(self.batch_size, int), self.data.origin)
            self.step.lower(state, batch).compile()

    def validate(self, state: State) -> Scored:
        scored = self.score(state, self.data.validation)
        self.latest = measured = scored.means | scored.measured
        if (watched := self.watched) and np.isfinite(measured["loss"]):
            on_lead(lambda: self.best.consider(state, measured, watched, self.config.keep_best))
        return scored

    def has_run_out(self) -> bool:
        """Tells whether the run's patience is spent."""
        patience = self.config.patience
        return patience is not None and on_lead(lambda: self.best.since >= patience)

    def watch_for_collapse(self, scored: Scored) -> None:
        """Warns once. A healthy run may start with one answer, so unless its capsules are
        saturated, it has until its second validation."""
        self._collapses_in_a_row = self._collapses_in_a_row + 1 if scored.collapse else 0
        if self._collapses_in_a_row > (0 if scored.is_saturated else 1) and not self._has_warned:
            self._has_warned = True
            self.warn_of_collapse(scored, "validation ")

    def warn_of_collapse(self, scored: Scored, split: str = "") -> None:
        if not (scored.collapse and is_lead()):
            return
        cause, remedy = "", f"Lower {setting('learning_rate')}"
        if scored.is_saturated:
            length = scored.means["primary_length"]
            cause = f"The primary capsules are saturated, at a mean length of {length:.2f}. "
            if self.config.model.normalise_primary is False:
                remedy = f"Start again with {setting('model.normalise_primary', True)}"
        elif self.config.data.balanced or len(np.unique(self.data.strata)) < 2:
            remedy += ", or train for longer"
        else:
            evenly = setting("data.balanced", True)
            remedy += f", train for longer, or if the classes are uneven, set {evenly}"
        warn(f"Every {split}prediction is {scored.collapse}. {cause}{remedy}.")

    def score(self, state: State, examples: Examples) -> Scored:
        task = self.task
        if task.labels_are_masks:
            return self._scored(*self._whole_masks(state, examples))
        values, statistics = self._each(state, examples)
        if task.origin is not None:
            statistics = task.statistics(statistics["predictions"] + task.origin, examples.labels)
        return self._scored(values, statistics)

    def scores_and_signs(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """Gives a classifier's scores on validation, and their signs of novelty.

        The step redraws each label's class, so a second pass gives it the predicted ones.
        """
        values, statistics = self._each(state, self.data.validation)
        scores = statistics["scores"]
        if "reconstruction_loss" in values and has_novelty(self.task):
            values = self._each(state, self.data.validation, scores.argmax(-1))[0]
        return scores, signs_of(scores, values.get("reconstruction_loss"))

    def _each(self, state: State, examples: Examples, labels: np.ndarray | None = None) -> Any:
        """Gives each example's losses and statistics, under any other `labels` than its own."""

        def apply(rows: np.ndarray) -> Any:
            return self._apply(state, examples, rows, labels)[:2]

        return concatenated(in_batches(apply, np.arange(len(examples.labels)), self.batch_size))

    def _whole_masks(self, state: State, examples: Any) -> tuple[dict[str, np.ndarray], Statistics]:
        """The losses are those of the windows, and the statistics those of the whole pictures."""
        losses = []

        def score(images: np.ndarray, masks: Any) -> np.ndarray:
            rows = np.arange(len(images))
            windows = Stored(images, rows, masks, rows, Identity(rows))
            values, found = self._each(state, windows)
            losses.append(values)
            return found["scores"]

        to = self.data.preprocessing
        statistics = mask_statistics(self.task, examples, to, score, self.batch_size)
        return concatenated(losses), statistics

    def _scored(self, values: dict[str, np.ndarray], statistics: Statistics) -> Scored:
        task = self.task
        means = {name: float(np.mean(x, dtype=np.float64)) for name, x in values.items()}
        found = metrics_of(task, statistics)
        measured = {name: x for name, x in found.items() if not name.startswith(OF_CLASS)}
        return Scored(means, statistics, measured, task.collapse(statistics))

    def pictures(self, state: State, examples: Examples) -> list[np.ndarray]:
        """Gives a few images from all over the split and what the network drew of them, if any."""
        if self.data.patches:  # whose miniatures are at a scale that the network does not know
            rng = np.random.default_rng(0)
            examples = self.data.patches.draw(np.zeros(self.batch_size, int), rng)
        last, count = len(examples.labels) - 1, min(PICTURES, self.batch_size)
        rows = np.unique(np.linspace(0, last, count).astype(int))
        (pictures,) = in_batches(
            lambda x: self._apply(state, examples, x)[2], rows, self.batch_size
        )
        return pictures

    def _apply(self, state: State, examples: Examples, rows: np.ndarray, labels: Any = None) -> Any:
        batch = local_batch(examples, rows, self.data.origin)
        if labels is not None:
            batch["labels"] = labels[rows[batch["positions"]]].astype(batch["labels"].dtype)
        return self.step(state, batch)
