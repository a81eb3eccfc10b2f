"""The training loop: step, validate, log, save.

The loop sends each burst of steps before it reads the figures of the one before, so that the device
always has work. It catches up only to validate, to save and to stop.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.errors import Diverged, Stopped, argument, setting
from capsjax.runs.folder import RunFolder
from capsjax.tasks.base import Batch, Metric, Task, Values
from capsjax.training.best import Best
from capsjax.training.collapse import CollapseWatch
from capsjax.training.evaluation import Evaluator
from capsjax.training.feed import Feed
from capsjax.training.processes import highest, on_lead, say
from capsjax.training.progress import Progress
from capsjax.training.steps import State
from capsjax.training.stopping import StopRequests

SAVE_SECONDS = 45  # with two bursts and the save itself, under a minute


@dataclass
class Tally:
    """The loop's own memory. A checkpoint stores it, so that resuming changes no logged figure."""

    seconds: float = 0.0  # of training, over all launches
    steps: int = 0  # since the last line of metrics
    sums: dict[str, float] = field(default_factory=dict)  # over those steps

    def add(self, values: dict[str, Any]) -> None:
        self.steps += 1
        self.sums = {name: self.sums.get(name, 0.0) + float(x) for name, x in values.items()}

    def take_means(self) -> dict[str, float]:
        means = {name: total / self.steps for name, total in self.sums.items()}
        self.steps, self.sums = 0, {}
        return means


@dataclass
class Loop:
    config: ConfigDict
    data: Dataset
    task: Task
    folder: RunFolder
    feed: Feed
    train_burst: Callable[[State, Batch, Batch], tuple[State, Values]]
    evaluator: Evaluator
    tally: Tally
    started: float  # by time.monotonic, less the seconds of earlier launches
    logs: Any  # `Logs`, which only the lead has
    settle: Callable[[State], State]  # makes a state fit to validate or to save
    collapse: CollapseWatch
    best: Best  # which only the lead keeps up
    watched: Metric | None  # what that goes by, if the run has any use for it
    validation: dict[str, float] = field(default_factory=dict)  # the latest
    ends_early: bool = False
    step_seconds: list[float] = field(default_factory=list)  # of this launch
    stops: StopRequests = field(default_factory=StopRequests)
    unread: deque[tuple[int, Values]] = field(default_factory=deque)  # bursts, by their last step
    read_at: float = 0.0  # by time.monotonic

    def run(self, state: State) -> State:
        config, step = self.config, int(state.step)
        self.read_at = saved_at = time.monotonic()
        progress = Progress(step, config.num_steps, config.batch_size, self.task.headline)
        every = config.checkpoint_every_steps
        self.ends_early = on_lead(lambda: self.best.has_run_out(config.patience))
        with self.stops, closing(progress):
            while step < config.num_steps and not self.ends_early:
                # Signals and clocks differ between processes. The burst makes them agree.
                count = self._burst_length(step)
                overdue = time.monotonic() - saved_at > SAVE_SECONDS
                burst = self.feed.burst(step, count, self.stops.number, overdue)
                state, values = self.train_burst(state, burst, self.feed.resident)
                step += count
                self.unread.append((step, values))

                save = step == config.num_steps or bool(every and step % every == 0)
                stop, state = 0, self.settle(state) if self._validates(step) else state
                while len(self.unread) > (0 if save or stop or self._validates(step) else 1):
                    asked, overdue = self._read(state, progress)
                    stop, save = stop or asked, save or (overdue and not every)
                if save or stop or self.ends_early:
                    saved_at = time.monotonic()
                    self._save(state if self._validates(step) else self.settle(state), step)
                if stop:
                    raise Stopped(f"Stopped and saved at step {step}.", stop)
                if not self.unread:  # validating and saving are no part of a step's time
                    self.read_at = time.monotonic()
        if stop := highest(self.stops.number):  # it came during the last step, or its save
            raise Stopped(f"Stopped and saved at step {step}.", stop)
        return state

    def _burst_length(self, step: int) -> int:
        """A burst ends wherever there is something to log, validate or save."""
        config = self.config
        periods = config.log_every_steps, config.eval_every_steps, config.checkpoint_every_steps
        return min(self.feed.slots, config.num_steps - step, *(x - step % x for x in periods if x))

    def _validates(self, step: int) -> bool:
        return step % self.config.eval_every_steps == 0 or step == self.config.num_steps

    def _read(self, state: State, progress: Progress) -> tuple[int, bool]:
        """Waits for the oldest burst and logs it. Gives any signal, and whether a save is due."""
        step, arrays = self.unread.popleft()
        values = {name: np.asarray(x).tolist() for name, x in arrays.items()}
        count, stop, overdue = values.pop("requests")
        for slot in range(count):
            if not math.isfinite(values["loss"][slot]):
                raise self._diverged("loss is", step - count + slot + 1)
            self.tally.add({name: x[slot] for name, x in values.items()})
        before, self.read_at = self.read_at, time.monotonic()
        self.step_seconds.append((self.read_at - before) / count)
        means = (sum(values[name][:count]) / count for name in ("loss", self.task.headline.name))
        with self.stops.printing():
            progress.update(step, *means)
        self._log(state, step)
        return self.stops.number if jax.process_count() == 1 else stop, bool(overdue)

    def _log(self, state: State, step: int) -> None:
        """`state` is that of `step` if it is one to validate, and may otherwise be a later one."""
        config, validate = self.config, self._validates(step)
        if not validate and step % config.log_every_steps:
            return
        line = self.tally.take_means()
        if validate and len(self.data.validation.labels):
            figures = self._validate(state, step)
            line.update({f"validation_{name}": x for name, x in figures.items() if x is not None})
            if pictures := self.evaluator.pictures(state, self.data.validation):
                on_lead(lambda: self.logs.reconstructions(step, *pictures))
        self.tally.seconds = line["seconds"] = time.monotonic() - self.started
        on_lead(lambda: self.logs.metrics(step, line))

    def _validate(self, state: State, step: int) -> dict[str, float]:
        config, metric = self.config, self.task.headline
        scored = self.evaluator.score(state, self.data.validation)
        self.validation = figures = scored.means | scored.figures
        if not np.isfinite(figures["loss"]):
            raise self._diverged("validation loss is", step)
        shown = [f"{k} {metric.show(x)}" for k, x in figures.items() if k.endswith(metric.name)]
        text = "  ".join(shown).replace(f"_{metric.name}", "")
        if "primary_length" in figures:
            text += f"  primary length {figures['primary_length']:.2f}"
        with self.stops.printing():
            say(f"step {step}/{config.num_steps}  validation loss {figures['loss']:.4f}  {text}")
            self.collapse.validated(scored)
        if watched := self.watched:
            on_lead(lambda: self.best.consider(state, figures, watched, config.keep_best))
            self.ends_early = on_lead(lambda: self.best.has_run_out(config.patience))
        return figures

    def _save(self, state: State, step: int) -> None:
        arrays = serialization.to_state_dict(jax.device_get(state))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(arrays)):
            raise self._diverged("weights are", step)
        self.tally.seconds = time.monotonic() - self.started
        tree = {"state": arrays, "tally": jax.tree.map(np.asarray, vars(self.tally))}
        if self.watched:
            tree["best"] = jax.tree.map(np.asarray, vars(self.best))
        on_lead(lambda: self.folder.checkpoints.save(step, tree))

    def _diverged(self, what: str, step: int) -> Diverged:
        saved = on_lead(self.folder.checkpoints.steps)
        kept = f"The last good checkpoint, step {saved[-1]}, is kept. " if saved else ""
        elsewhere = f" and choose another {argument('workdir')}" if saved else ""
        return Diverged(
            f"The {what} not finite at step {step}. {kept}"
            f"Lower {setting('learning_rate')}{elsewhere}."
        )
