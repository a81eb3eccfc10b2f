"""One launch of training, from a config to a summary."""

import time
from collections.abc import Collection
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.config.reading import complete, flatten
from capsjax.config.schema import KEYS
from capsjax.data.dataset import Dataset
from capsjax.errors import CapsjaxError, argument, setting, warn
from capsjax.models.anatomy import dissect
from capsjax.models.build import build_model
from capsjax.runs.assemble import assemble
from capsjax.runs.checkpoints import fit
from capsjax.runs.folder import RunFolder
from capsjax.runs.opening import source_of
from capsjax.runs.record import Record
from capsjax.tasks.base import Figures, Task
from capsjax.training import devices, resuming
from capsjax.training.announcing import banner, conclusion
from capsjax.training.evaluation import Evaluator
from capsjax.training.feed import Feed
from capsjax.training.loop import Loop, Tally
from capsjax.training.optimiser import build_optimiser
from capsjax.training.processes import elect_lead, from_lead, is_lead, on_lead, require_same, say
from capsjax.training.resolve import resolve
from capsjax.training.steps import State, Steps


def prepare(
    config: ConfigDict, folder: RunFolder, arrays: Any = None
) -> tuple[ConfigDict, Dataset, Record]:
    """Loads the data and resolves the config, keeping what any run in `folder` has settled."""
    stored = on_lead(lambda: folder.record().to_json() if folder.has_results() else None)
    earlier = Record.from_json(stored) if stored else None
    if earlier and earlier.first_format == 1:
        resuming.keep_choices(config, complete(on_lead(lambda: folder.config().to_dict())))
    data, task = assemble(
        config, source_of(config, arrays, earlier.first_format if earlier else None), earlier
    )
    return resolve(config, data, task), data, Record.of(data, task, earlier)


def launch(
    config: ConfigDict, folder: RunFolder, arrays: Any = None, overridden: Collection[str] = ()
) -> None:
    """Starts, resumes or extends the run in `folder`, on `arrays` or else on the config's data."""
    devices.check_batch_size(config.batch_size, config.accumulate_steps)
    elect_lead(max(folder.checkpoints.steps(), default=0))
    on_lead(folder.require_run_or_empty)
    config, data, record = prepare(config, folder, arrays)
    task = record.task
    _check_fractions(config, data, overridden if record.first_format > 1 else ())
    settings = {key: x for key, x in flatten(config.to_dict()).items() if key != "data.path"}
    require_same(record.fingerprint + repr(settings), "config or data")

    steps = build_steps(config, data, task)
    anatomy = dissect(steps.model, data.preprocessing.shape, task.num_outputs)
    say(banner(config, data, task, anatomy, folder.path))
    devices.require_device_memory(
        5 * 4 * anatomy.parameters,  # float32 weights, gradients, Adam's moments, a copy to save
        f"A model of {anatomy.parameters:,} parameters",
        f"Lower {setting('data.image_size')}, or narrow the network.",
    )
    fill = partial(resolve, data=data, task=task)
    finished = partial(resuming.finished_summary, folder, config, record, fill)
    summary = on_lead(finished)  # before taking the lock, which would write to the folder
    with ExitStack() as stack:
        if summary is None:
            on_lead(lambda: stack.enter_context(folder.locked()))
            summary = on_lead(finished)
        if summary is not None:
            say(
                f"This run has already finished, at step {summary['steps']}. "
                f"Raise its length to extend it, or choose another {argument('workdir')}."
            )
        else:
            try:
                summary = _train(steps, Feed(config, data, anatomy.work), record, folder)
            except BrokenPipeError:  # the output has closed, and the disk is not to blame
                raise
            except OSError as error:
                raise CapsjaxError(
                    f"Cannot write to {folder.path}: {error.strerror or error}. If the disk is "
                    "full, free some space. Training again resumes from the last checkpoint."
                ) from error
    say(conclusion(summary, data, task))


def _check_fractions(config: ConfigDict, data: Dataset, overridden: Collection[str]) -> None:
    """Speaks up about a fraction to hold out, where the data has that split already."""
    for split in {"test", "validation"} - data.held_out.keys():
        key = f"data.{split}_fraction"
        message = f"config.{key} has no effect, since the data has a {split} split. Leave it out."
        if key in overridden and split == "test":
            raise CapsjaxError(message)
        if config[key] != KEYS[key].default:
            warn(message)


def build_steps(config: ConfigDict, data: Dataset, task: Task) -> Steps:
    """`config` must be resolved."""
    model, fields = build_model(config, task.num_outputs), data.draw(np.arange(1)).fields
    return Steps(config, model, task, fields, build_optimiser(config), devices.axis_name())


def _train(steps: Steps, feed: Feed, record: Record, folder: RunFolder) -> Figures:
    from capsjax.training.logs import Logs  # late, since it loads TensorBoard's writer

    started, config, task, data = time.monotonic(), steps.config, steps.task, feed.data
    state, tally = _starting_point(steps, folder)
    first = int(state.step)
    train_burst, step_bytes = _compile(steps, state, feed)
    piece = config.batch_size // config.accumulate_steps
    evaluator = Evaluator(devices.parallel(steps.evaluate), task, piece)
    on_lead(lambda: folder.begin(config, record, data))
    with ExitStack() as stack:
        logs: Any = stack.enter_context(closing(Logs(folder.path, first))) if is_lead() else None
        started -= tally.seconds
        loop = Loop(config, data, task, folder, feed, train_burst, evaluator, tally, started, logs)
        state = loop.run(state)
    summary = _final_figures(evaluator, state, data, loop.validation) | {
        "steps": config.num_steps,
        "devices": jax.device_count(),
        "resumed_from_step": first,
        "train_seconds": tally.seconds,
        "parameters": sum(x.size for x in jax.tree.leaves(state.variables["params"])),
        "step_seconds": float(np.median(loop.step_seconds)) if loop.step_seconds else None,
        "step_bytes": step_bytes,
    }
    on_lead(lambda: folder.write("summary.json", summary))
    return summary


def _final_figures(
    evaluator: Evaluator, state: State, data: Dataset, validation: Figures
) -> Figures:
    """Scores the held-out splits. Each figure of a split that is empty is None."""
    task, count = evaluator.task, len(data.test.labels)
    if not validation and len(data.validation.labels):
        validation = evaluator.figures(state, data.validation)
    test = evaluator.figures(state, data.test, warn=is_lead()) if count else {}
    names = [x for x in test or validation or [task.headline.name] if not x.endswith("loss")]
    figures = {f"test_{name}": test.get(name) for name in names}
    figures |= {**(task.baselines(data.test.labels) if count else {}), "test_examples": count}
    figures |= {f"validation_{name}": validation.get(name) for name in names}
    for name, examples in data.other_tests.items() if count else ():
        headline = task.headline.name
        figures[f"{name}_test_{headline}"] = evaluator.figures(state, examples)[headline]
    return figures


def _starting_point(steps: Steps, folder: RunFolder) -> tuple[State, Tally]:
    shapes = jax.eval_shape(steps.init)
    state, tally = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), Tally()

    def find() -> None:
        nonlocal state, tally
        if folder.has_results():
            tree = resuming.resume(folder, steps.config)
            state = fit(shapes, tree["state"], folder.path)
            tally = Tally(**jax.tree.map(lambda x: x.item(), tree["tally"]))
            return
        state = devices.run_once(steps.init)
        if steps.config.init_from:
            state = resuming.borrow_weights(state, RunFolder(steps.config.init_from))

    on_lead(find)
    return devices.place(from_lead(state)), tally


def _compile(steps: Steps, state: State, feed: Feed) -> tuple[Any, int | None]:
    """Gives the training step, and the bytes that it needs on each device, if XLA can tell."""
    size, step = steps.config.batch_size, devices.parallel(steps.train_burst, donate=True, shared=1)
    memory = step.lower(state, feed.burst(0, 1), feed.resident).compile().memory_analysis()
    if not memory:
        return step, None
    needed = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    needed -= sum(x.nbytes for x in feed.resident.values())
    remedy = f"Lower {setting('batch_size')}, or raise {setting('accumulate_steps')}."
    devices.require_device_memory(needed, f"A step of {size} images", remedy)
    return step, needed
