"""One launch of training, from a config to a summary."""

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.labels import SINGLE, LabelCounts, class_sizes
from capsjax.errors import CapsjaxError, listing
from capsjax.models.build import build_model
from capsjax.models.objective import build_objective
from capsjax.training import devices, resuming
from capsjax.training.config import flatten
from capsjax.training.evaluation import evaluate, majority_baseline, warn_if_one_class
from capsjax.training.folder import Record, RunFolder
from capsjax.training.logs import Logs
from capsjax.training.loop import Loop, Tally, with_requests
from capsjax.training.optimiser import build_optimiser
from capsjax.training.processes import from_lead, is_lead, on_lead, require_same, say
from capsjax.training.resolve import load_data, resolve
from capsjax.training.steps import State, Steps


def train(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Starts, resumes or extends the run in `workdir`, and returns its summary."""
    folder = RunFolder(workdir)
    devices.check_batch_size(config.batch_size, config.accumulate_steps)
    on_lead(folder.require_run_or_empty)
    data = load_data(config)
    config, record = resolve(config, data), Record.of(data)
    settings = {key: x for key, x in flatten(config.to_dict()).items() if key != "data.path"}
    require_same(record.fingerprint + repr(settings), "config or data")
    steps = build_steps(config, len(data.class_names), data.label_counts)
    shapes = jax.eval_shape(partial(steps.init, data.preprocessing.shape))
    _introduce(config, data, shapes, folder)

    finished = partial(resuming.finished_summary, folder, config, record)
    summary = on_lead(finished)  # before taking the lock, which would write to the folder
    with ExitStack() as stack:
        if summary is None:
            on_lead(lambda: stack.enter_context(folder.locked()))
            summary = on_lead(finished)
        if summary is not None:
            say(
                f"This run has already finished, at step {summary['steps']}. "
                "Raise its length to extend it, or choose another --workdir."
            )
        else:
            try:
                summary = _launch(config, data, record, steps, shapes, folder)
            except OSError as error:
                raise CapsjaxError(
                    f"Cannot write to {folder.path}: {error.strerror or error}. If the disk is "
                    "full, free some space. The same command resumes from the last checkpoint."
                ) from error
    say(
        f"Test accuracy {summary['test_accuracy']:.2%} on {summary['test_examples']:,} images "
        f"({data.description})\nBalanced accuracy {summary['test_balanced_accuracy']:.2%}, "
        f"majority-class baseline {summary['majority_baseline']:.2%}. "
        f"Trained for {summary['train_seconds']:,.0f} s."
    )
    if "undistorted_test_accuracy" in summary:
        say(
            f"Without the distortions, test accuracy is {summary['undistorted_test_accuracy']:.2%}."
        )
    return summary


def build_steps(config: ConfigDict, num_classes: int, counts: LabelCounts = SINGLE) -> Steps:
    """`config` is resolved."""
    return Steps(
        build_model(config, num_classes),
        build_objective(config),
        build_optimiser(config),
        config.seed,
        config.augment.to_dict(),
        config.accumulate_steps,
        devices.axis_name(),
        counts,
    )


def _parameters(state: State) -> int:
    return sum(x.size for x in jax.tree.leaves(state.variables["params"]))


def _introduce(config: ConfigDict, data: Dataset, shapes: State, folder: RunFolder) -> None:
    train, validation, test = (len(x.labels) for x in (data.train, data.validation, data.test))
    counts = zip(data.class_names, class_sizes(data.train.labels), strict=True)
    parameters = _parameters(shapes)
    cut = f" ({' and '.join(data.held_out)} cut with split seed {config.data.split_seed})"
    span = " to ".join(map(str, sorted({*data.label_counts})))
    several = f"; an image has {span}, and all must be right" if data.label_counts.multiple else ""
    evenly = ", classes drawn evenly" if config.data.balanced else ""
    say(
        f"Devices     {devices.describe_devices()}\n"
        f"Data        {data.description}\n"
        f"Images      {train:,} train, {validation:,} validation, {test:,} test, at "
        f"{'x'.join(map(str, data.preprocessing.shape))}{cut if data.held_out else ''}\n"
        f"Classes     {len(data.class_names)}: {listing(f'{name} ({n:,})' for name, n in counts)}"
        f"{several}\n"
        f"Parameters  {parameters:,}\n"
        f"Training    {config.num_steps:,} steps of {config.batch_size} images "
        f"({config.num_steps * config.batch_size / train:.1f} epochs){evenly}\n"
        f"Run folder  {folder.path}"
    )
    devices.require_device_memory(
        5 * 4 * parameters,  # float32 weights, gradients, Adam's two moments, and a copy to save
        f"A model of {parameters:,} parameters",
        "Lower --config.data.image_size or --config.model.primary_types.",
    )


def _launch(
    config: ConfigDict,
    data: Dataset,
    record: Record,
    steps: Steps,
    shapes: State,
    folder: RunFolder,
) -> dict[str, Any]:
    started = time.monotonic()
    state, tally = _starting_point(config, data, steps, shapes, folder)
    first = int(state.step)
    train_step, step_bytes = _compile(steps, state, data, config.batch_size)
    score = partial(
        evaluate,
        devices.parallel(steps.evaluate),
        batch_size=config.batch_size // config.accumulate_steps,
    )
    on_lead(lambda: folder.begin(config, record, data.held_out))
    with ExitStack() as stack:
        logs: Any = stack.enter_context(closing(Logs(folder.path, first))) if is_lead() else None
        loop = Loop(config, data, folder, train_step, score, tally, started - tally.seconds, logs)
        state = loop.run(state)

    validation = loop.validation
    if not validation and len(data.validation.labels):
        validation = score(state, data.validation).metrics
    test = score(state, data.test)
    if is_lead():
        warn_if_one_class(data.test.labels, test.predictions, data.class_names)
    summary = {
        "test_accuracy": test.metrics["accuracy"],
        "test_balanced_accuracy": test.metrics["balanced_accuracy"],
        "majority_baseline": majority_baseline(data.test.labels),
        "test_examples": len(test.predictions),
        "validation_accuracy": validation.get("accuracy"),
        "validation_balanced_accuracy": validation.get("balanced_accuracy"),
        "steps": config.num_steps,
        "devices": jax.device_count(),
        "resumed_from_step": first,
        "train_seconds": tally.seconds,
        "parameters": _parameters(shapes),
        "step_seconds": float(np.median(loop.step_seconds)) if loop.step_seconds else None,
        "step_bytes": step_bytes,
    }
    if data.undistorted is not None:
        summary["undistorted_test_accuracy"] = score(state, data.undistorted).metrics["accuracy"]
    on_lead(lambda: folder.write("summary.json", summary))
    return summary


def _starting_point(
    config: ConfigDict, data: Dataset, steps: Steps, shapes: State, folder: RunFolder
) -> tuple[State, Tally]:
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    tally = Tally()

    def find() -> None:
        nonlocal state, tally
        if folder.has_results():
            tree = resuming.resume(folder, config)
            state = resuming.fit(shapes, tree["state"], folder)
            tally = Tally(**jax.tree.map(lambda x: x.item(), tree["tally"]))
            return
        state = devices.run_once(partial(steps.init, data.preprocessing.shape))
        if config.init_from:
            state = resuming.borrow_weights(state, RunFolder(config.init_from))

    on_lead(find)
    return devices.place(from_lead(state)), tally


def _compile(steps: Steps, state: State, data: Dataset, batch_size: int) -> tuple[Any, int | None]:
    """The training step, and the bytes that it needs on each device, if XLA can tell."""
    batch = with_requests(devices.local_batch(data.batch(np.zeros(batch_size, int))), [], False)
    step = devices.parallel(steps.train, donate=True)
    memory = step.lower(state, batch).compile().memory_analysis()
    if not memory:
        return step, None
    needed = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    devices.require_device_memory(
        needed,
        f"A step of {batch_size} images",
        "Lower --config.batch_size, or raise --config.accumulate_steps.",
    )
    return step, needed
