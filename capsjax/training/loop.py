"""The training loop: step, validate, log, save."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.sampler import Sampler
from capsjax.errors import Diverged, Stopped, argument, setting
from capsjax.runs.folder import RunFolder
from capsjax.tasks.base import Batch, Task, Values
from capsjax.training.devices import local_batch
from capsjax.training.evaluation import Evaluator
from capsjax.training.processes import highest, on_lead, say
from capsjax.training.progress import Progress
from capsjax.training.steps import State
from capsjax.training.stopping import StopRequests

SAVE_SECONDS = 45  # with a step and the save itself, under a minute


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
    train_step: Callable[[State, Batch], tuple[State, Values]]
    evaluator: Evaluator
    tally: Tally
    started: float  # by time.monotonic, less the seconds of earlier launches
    logs: Any  # `Logs`, which only the lead has
    validation: dict[str, float] = field(default_factory=dict)  # the latest
    step_seconds: list[float] = field(default_factory=list)  # of this launch
    stops: StopRequests = field(default_factory=StopRequests)

    def run(self, state: State) -> State:
        config, metric = self.config, self.task.headline
        sampler = Sampler(self.data.strata, config.batch_size, config.seed, config.data.balanced)

        def batch_of(step: int) -> Batch:
            return local_batch(self.data.draw(sampler.rows(step), config.seed, step))

        first = int(state.step)
        saved_at = time.monotonic()
        batch = batch_of(first)
        progress = Progress(first, config.num_steps, config.batch_size, metric)
        with self.stops, closing(progress):
            for step in range(first + 1, config.num_steps + 1):
                # Signals and clocks differ between processes. The step makes them agree.
                began = time.monotonic()
                overdue = began - saved_at > SAVE_SECONDS
                state, values = self.train_step(
                    state, with_requests(batch, self.stops.number, overdue)
                )
                batch = batch_of(step)  # while the device works
                values = jax.device_get(values)
                self.step_seconds.append(time.monotonic() - began)
                stop, overdue = values.pop("requests").tolist()
                if not np.isfinite(values["loss"]):
                    raise self._diverged("loss is", step)
                self.tally.add(values)
                with self.stops.printing():
                    progress.update(step, float(values["loss"]), float(values[metric.name]))
                self._log(state, step)

                every = config.checkpoint_every_steps
                if stop or step == config.num_steps or (step % every == 0 if every else overdue):
                    saved_at = time.monotonic()
                    self._save(state, step)
                if stop:
                    raise Stopped(f"Stopped and saved at step {step}.", stop)
        if stop := highest(self.stops.number):  # it came during the last step, or its save
            raise Stopped(f"Stopped and saved at step {config.num_steps}.", stop)
        return state

    def _log(self, state: State, step: int) -> None:
        config = self.config
        validate = step % config.eval_every_steps == 0 or step == config.num_steps
        if not validate and step % config.log_every_steps:
            return
        line = self.tally.take_means()
        if validate and len(self.data.validation.labels):
            self.validation = figures = self.evaluator.figures(state, self.data.validation)
            if not np.isfinite(figures["loss"]):
                raise self._diverged("validation loss is", step)
            metric = self.task.headline
            shown = [f"{k} {metric.show(x)}" for k, x in figures.items() if k.endswith(metric.name)]
            text = "  ".join(shown).replace(f"_{metric.name}", "")
            with self.stops.printing():
                say(
                    f"step {step}/{config.num_steps}  validation loss {figures['loss']:.4f}  {text}"
                )
            line.update({f"validation_{name}": x for name, x in figures.items()})
            if pictures := self.evaluator.pictures(state, self.data.validation):
                on_lead(lambda: self.logs.reconstructions(step, *pictures))
        self.tally.seconds = line["seconds"] = time.monotonic() - self.started
        on_lead(lambda: self.logs.metrics(step, line))

    def _save(self, state: State, step: int) -> None:
        arrays = serialization.to_state_dict(jax.device_get(state))
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(arrays)):
            raise self._diverged("weights are", step)
        self.tally.seconds = time.monotonic() - self.started
        tree = {"state": arrays, "tally": jax.tree.map(np.asarray, vars(self.tally))}
        on_lead(lambda: self.folder.checkpoints.save(step, tree))

    def _diverged(self, what: str, step: int) -> Diverged:
        saved = on_lead(self.folder.checkpoints.steps)
        kept = f"The last good checkpoint, step {saved[-1]}, is kept. " if saved else ""
        elsewhere = f" and choose another {argument('workdir')}" if saved else ""
        return Diverged(
            f"The {what} not finite at step {step}. {kept}"
            f"Lower {setting('learning_rate')}{elsewhere}."
        )


def with_requests(batch: Batch, stop: int, overdue: bool) -> Batch:
    requests = np.array([stop, overdue], np.int32)
    return {**batch, "requests": np.tile(requests, (*batch["positions"].shape, 1))}
