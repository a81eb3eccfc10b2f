"""The training loop: step, validate, log, save.

The loop sends each burst of steps before it reads the metrics of the one before, so that the device
always has work. It catches up only to validate, to save and to stop.
"""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import serialization

from capsjax.errors import Diverged, Stopped, argument, setting
from capsjax.runs.folder import RunFolder
from capsjax.tasks.base import UNDEFINED, Batch
from capsjax.training import devices
from capsjax.training.feed import Feed
from capsjax.training.processes import highest, is_lead, on_lead, say
from capsjax.training.progress import Progress
from capsjax.training.steps import Logged, State, Steps
from capsjax.training.stopping import StopRequests
from capsjax.training.validation import Validator

SETTLING_BATCHES = 4  # which take about as long as one training step and a half
SAVE_SECONDS = 45  # with two bursts and the save itself, under a minute


@dataclass
class Tally:
    """The loop's own memory. A checkpoint stores it, so that resuming changes no logged metric."""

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


class Loop:
    """`started` is by time.monotonic, less the seconds of earlier launches."""

    def __init__(
        self,
        steps: Steps,
        feed: Feed,
        train_burst: Callable[[State, Batch, Batch], tuple[State, Logged]],
        validator: Validator,
        folder: RunFolder,
        tally: Tally,
        started: float,
    ) -> None:
        self.config = steps.config
        self.task = steps.task
        self.feed = feed
        self.train_burst = train_burst
        self.validator, self.folder, self.tally, self.started = validator, folder, tally, started
        self.settle: Any = (
            devices.parallel(steps.settle, shared=2) if steps.anatomy.standardisers else None
        )
        self.stops, self.ends_early = StopRequests(), validator.has_run_out()
        self.step_seconds: list[float] = []  # of this launch
        self.unread: deque[tuple[int, Logged]] = deque()  # bursts, by their last step
        self.read_at = 0.0  # by time.monotonic

    def run(self, state: State) -> State:
        from capsjax.training.logs import Logs  # late, since it loads TensorBoard's writer

        with (
            closing(Logs(self.folder.path, int(state.step))) if is_lead() else nullcontext() as logs
        ):
            self.logs: Any = logs
            return self._run(state)

    def _run(self, state: State) -> State:
        config, step = self.config, int(state.step)
        self.read_at = saved_at = time.monotonic()
        progress = Progress(step, config.num_steps, config.batch_size, self.task.headline)
        every = config.checkpoint_every_steps
        with self.stops, closing(progress):
            while step < config.num_steps and not self.ends_early:
                # Signals and clocks differ between processes. The burst makes them agree.
                count = self._burst_length(step)
                overdue = time.monotonic() - saved_at > SAVE_SECONDS
                burst = self.feed.burst(step, count, self.stops.number, overdue)
                state, logged = self.train_burst(state, burst, self.feed.resident)
                step += count
                self.unread.append((step, logged))

                save = step == config.num_steps or bool(every and step % every == 0)
                stop, state = 0, self._settled(state) if self._validates(step) else state
                while len(self.unread) > (0 if save or stop or self._validates(step) else 1):
                    asked, overdue = self._read(state, progress)
                    stop, save = stop or asked, save or (overdue and not every)
                if save or stop or self.ends_early:
                    saved_at = time.monotonic()
                    self._save(state if self._validates(step) else self._settled(state), step)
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

    def _settled(self, state: State) -> State:
        """Makes a state fit to validate or to save. Training never reads what this changes."""
        if self.settle:
            for index in range(SETTLING_BATCHES):
                kept = np.float32(index / (index + 1))
                statistics = self.settle(state, self.feed.batch(index), self.feed.resident, kept)
                state = state._replace(variables={**state.variables, "batch_stats": statistics})
        return state

    def _read(self, state: State, progress: Progress) -> tuple[int, bool]:
        """Waits for the oldest burst and logs it. Gives any signal, and whether a save is due."""
        step, logged = self.unread.popleft()
        (count, stop, overdue), values = logged.fetch()
        for slot in range(count):
            if not math.isfinite(values["loss"][slot]):
                raise self._diverged("loss is", step - count + slot + 1)
            self.tally.add({name: x[slot] for name, x in values.items()})
        before, self.read_at = self.read_at, time.monotonic()
        self.step_seconds.append((self.read_at - before) / count)
        means = self._of_defined({name: sum(x[:count]) / count for name, x in values.items()})
        with self.stops.printing():
            progress.update(step, means["loss"], means[self.task.headline.name])
        self._log(state, step)
        return self.stops.number if jax.process_count() == 1 else stop, bool(overdue)

    def _of_defined(self, means: dict[str, float]) -> dict[str, float]:
        """Makes the headline a mean over the examples that have one, or 0 if none has."""
        if share := 1 - means.pop(UNDEFINED, 0):
            means[self.task.headline.name] /= share
        return means

    def _log(self, state: State, step: int) -> None:
        """`state` is that of `step` if it is one to validate, and may otherwise be a later one."""
        config, validate = self.config, self._validates(step)
        if not validate and step % config.log_every_steps:
            return
        line = self._of_defined(self.tally.take_means())
        if validate and len(self.validator.data.validation.labels):
            measured = self._validate(state, step)
            line.update({f"validation_{name}": x for name, x in measured.items() if x is not None})
            if pictures := self.validator.pictures(state, self.validator.data.validation):
                on_lead(lambda: self.logs.reconstructions(step, *pictures))
        self.tally.seconds = line["seconds"] = time.monotonic() - self.started
        on_lead(lambda: self.logs.metrics(step, line))

    def _validate(self, state: State, step: int) -> dict[str, float]:
        config, metric = self.config, self.task.headline
        scored, measured = self.validator.validate(state), self.validator.latest
        if not np.isfinite(measured["loss"]):
            raise self._diverged("validation loss is", step)
        shown = [f"{k} {metric.show(x)}" for k, x in measured.items() if k.endswith(metric.name)]
        text = "  ".join(shown).replace(f"_{metric.name}", "")
        if "primary_length" in measured:
            text += f"  primary length {measured['primary_length']:.2f}"
        with self.stops.printing():
            say(f"step {step}/{config.num_steps}  validation loss {measured['loss']:.4f}  {text}")
            self.validator.watch_for_collapse(scored)
        self.ends_early = self.validator.has_run_out()
        return measured

    def _save(self, state: State, step: int) -> None:
        arrays = serialization.to_state_dict(jax.device_get(state))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(arrays)):
            raise self._diverged("weights are", step)
        self.tally.seconds = time.monotonic() - self.started
        tree = {"state": arrays, "tally": jax.tree.map(np.asarray, vars(self.tally))}
        if self.validator.watched:
            tree["best"] = jax.tree.map(np.asarray, vars(self.validator.best))
        on_lead(lambda: self.folder.checkpoints.save(step, tree))

    def _diverged(self, what: str, step: int) -> Diverged:
        saved = on_lead(self.folder.checkpoints.steps)
        kept = f"The last good checkpoint, step {saved[-1]}, is kept. " if saved else ""
        elsewhere = f" and choose another {argument('workdir')}" if saved else ""
        return Diverged(
            f"The {what} not finite at step {step}. {kept}"
            f"Lower {setting('learning_rate')}{elsewhere}."
        )
