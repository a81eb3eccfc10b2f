"""One launch of training, from a config to a summary. `launch` has the phases in their order."""

import dataclasses
import operator
import os
import tempfile
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.cache_folder import tidy_cache
from capsjax.config.reading import flatten
from capsjax.config.schema import KEYS
from capsjax.data.dataset import Dataset
from capsjax.data.plan import Plan
from capsjax.errors import CapsjaxError, argument, listing, setting, warn
from capsjax.files import replace_text
from capsjax.runs.assemble import assemble
from capsjax.runs.features import FrozenFeatures
from capsjax.runs.folder import GROUPS, PREDICTIONS, RunFolder
from capsjax.runs.novelty import Calibration
from capsjax.runs.old_formats.settings import inherit
from capsjax.runs.own_data import OtherData, changes_in, history_of, own_data, seen_by, without
from capsjax.runs.planning import given_plan, plan_for, with_share
from capsjax.runs.record import FORMAT_VERSION, Record
from capsjax.runs.seen import WHY, Trained
from capsjax.runs.validated import Validated
from capsjax.tables import csv_text
from capsjax.tasks.assessment import metrics_with_intervals, outcome_table
from capsjax.tasks.base import OF_CLASS, Metrics
from capsjax.tasks.by_group import by_group
from capsjax.tasks.classification import Classification
from capsjax.training import devices, messages
from capsjax.training.feed import Feed, features_last, with_features
from capsjax.training.loop import Loop
from capsjax.training.processes import elect_lead, from_lead, is_lead, on_lead, require_same, say
from capsjax.training.resolving import resolve
from capsjax.training.starting import keep_backbone_weights, starting_point
from capsjax.training.steps import State, Steps, build_steps
from capsjax.training.validation import Validator, watched_metric

LOCAL_KEYS = ("data.path", "model.backbone_weights")  # which may differ between machines


def launch(
    config: ConfigDict, folder: RunFolder, arrays: Any = None, overridden: Collection[str] = ()
) -> None:
    """Starts, resumes or extends the run in `folder`, on `arrays` or else on the config's data."""
    devices.check_batch_size(config.batch_size, config.accumulate_steps)
    elect_lead(max(folder.checkpoints.steps(), default=0))
    on_lead(folder.require_run_or_empty)
    tidy_cache()

    config, data, record = prepare(config, folder, arrays, overridden)
    _check_fractions(config, data, () if on_lead(folder.has_results) else overridden)
    settings = {key: x for key, x in flatten(config.to_dict()).items() if key not in LOCAL_KEYS}
    require_same(record.fingerprint + repr(settings), "config or data")
    watched_metric(config, record.task, len(data.validation.labels))  # to refuse a mistake at once

    steps = build_steps(config, data, record.task)
    say(messages.banner(config, data, record.task, steps.anatomy, folder.path))
    devices.require_device_memory(
        5 * 4 * steps.anatomy.parameters,  # float32 weights, gradients, Adam's moments, and a copy
        f"A model of {steps.anatomy.parameters:,} parameters",
        f"Lower {setting('data.image_size')}, or narrow the network.",
    )

    def finished() -> Metrics | None:
        return on_lead(lambda: _summary_if_finished(folder, config, data, record))

    with ExitStack() as stack:
        if not (summary := finished()):  # before taking the lock, which would write to the folder
            on_lead(lambda: stack.enter_context(folder.locked()))
            summary = finished()
        if summary:
            say(messages.already_finished(summary))
        else:
            with folder.writing():
                summary = _train(steps, data, record, folder)
    say(messages.conclusion(summary, config, data, record.task))


def prepare(
    config: ConfigDict, folder: RunFolder, arrays: Any = None, overridden: Collection[str] = ()
) -> tuple[ConfigDict, Dataset, Record]:
    """Loads the data and resolves the config. Any run in `folder` keeps its table and its plan."""
    data, first_format = None, FORMAT_VERSION
    if on_lead(folder.has_results):
        with tempfile.TemporaryDirectory() as copy:
            if jax.process_count() > 1:
                for name, text in on_lead(folder.texts).items():
                    Path(copy, name).write_bytes(text.encode("latin-1"))
            earlier = folder if is_lead() else RunFolder(copy)
            first_format = earlier.record().first_format
            inherit(config, earlier.config(), first_format, overridden)
            plan = given_plan(config)  # which is read afresh, so that an edit is noticed
            if not plan or on_lead(lambda: plan.samefile(folder.path)):
                data = _resumed(config, earlier, arrays)
    is_new = data is None or not on_lead(folder.has_table)
    planned = data.planned if data else with_share(config, plan_for(config, arrays))
    whole, task = assemble(config, planned)
    data, count = whole, len(whole.test.labels)
    if is_new:
        seen = on_lead(lambda: seen_by(_borrowed(config, folder, whole), whole))
        data = without(seen, config, whole)
        if count and not len(data.test.labels) and not on_lead(folder.has_results):
            raise CapsjaxError(
                f"None of the {count:,} test examples can be scored, since {WHY}. The examples of "
                f"{setting('init_from')} count too, so add new ones."
            )
    return resolve(config, data, task, overridden), data, Record.of(data, task, first_format)


def _resumed(config: ConfigDict, folder: RunFolder, arrays: Any) -> Dataset:
    """A file that has been added to the data since the run began is no obstacle."""
    path = config.data.path
    given = path if path and os.path.exists(os.path.expanduser(path)) else arrays
    try:
        if given is None and config.data.name != folder.config().data.name and not path:
            raise OtherData(f"It was not trained on {config.data.name}.")
        data = own_data(folder, given)
        relabelled, added = (None, 0) if given is None else changes_in(given, data, folder.config())
        if relabelled:
            raise OtherData(f"The label of {relabelled} has changed.")
    except OtherData as error:
        raise CapsjaxError(
            f"{folder.path} holds a run with other data. {error} Undo the change, or choose "
            f"another {argument('workdir')}."
        ) from None
    if added:
        warn(f"The run keeps to its own examples.csv, and does not use {added:,} newer examples.")
    return data


def _borrowed(config: ConfigDict, folder: RunFolder, data: Any) -> list[Trained]:
    """Gives what the weights were trained on before this run."""
    if folder.has_results():
        return history_of(folder, data)[1:]
    if not config.init_from:
        return []
    (source := RunFolder(config.init_from)).record()  # which refuses a folder that is no run
    if not (history := history_of(source)):
        warn(f"{source.path} is too old to know its training images. Make sure that yours are new.")
    return history


def _check_fractions(config: ConfigDict, data: Dataset, overridden: Collection[str]) -> None:
    """Speaks up about a fraction to hold out, where the data has that split already."""
    held_out = () if given_plan(config) else data.planned.plan.held_out
    for split in {"test", "validation"} - set(held_out):
        key = f"data.{split}_fraction"
        message = f"config.{key} has no effect, since the data has a {split} split. Leave it out."
        if key in overridden and split == "test":
            raise CapsjaxError(message)
        if config[key] != KEYS[key].default:
            warn(message)


def _decisions(plan: Plan, config: ConfigDict) -> tuple[Any, ...]:
    """Gives what the prepared examples do not show. Each fold measures its own scaling."""
    return plan.task, plan.masks, None if config.data.folds else plan.preprocessing


def _summary_if_finished(
    folder: RunFolder, config: ConfigDict, data: Dataset, record: Record
) -> Metrics | None:
    """Raises if the folder holds a different run. None means that there is training to do."""
    folder.require_run_or_empty()
    if not folder.has_results():
        return None
    earlier = folder.config()
    other_data = folder.has_table() and folder.record().fingerprint != record.fingerprint
    plans = (_decisions(x, config) for x in (folder.plan(), data.planned.plan))
    if (plan := given_plan(config)) and (other_data or operator.ne(*plans)):
        own = folder.path if folder.has_table() else earlier.data.path
        raise CapsjaxError(
            f"The plan in {plan}, or its data, is not what the run in {folder.path} began with. To "
            f"train on it, choose another {argument('workdir')}. To resume the run as it was, "
            f"set {setting('data.path', own)}."
        )
    if not other_data:  # an older release stored fewer of its choices
        earlier = resolve(earlier, data, record.task)
    old, new = flatten(earlier.to_dict()), flatten(config.to_dict())
    changes = [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in sorted(new | old, key=lambda key: None in (old.get(key), new.get(key)))
        if old.get(key) != new.get(key) and not (key in KEYS and KEYS[key].free_on_resume)
    ]
    if changes or other_data:
        what = "another config" if changes else "other data"
        raise CapsjaxError(
            f"{folder.path} holds a run with {what}: "
            f"{listing(changes) or 'the images or labels have changed'}. Only length and logging "
            f"may change on resuming. Undo the change, or choose another {argument('workdir')}."
        )
    keep_backbone_weights(config, earlier, record, folder)
    summary = folder.summary()
    done = summary and (summary["steps"] >= config.num_steps or summary.get("stopped_early"))
    return summary if done else None


def _train(steps: Steps, data: Dataset, record: Record, folder: RunFolder) -> Metrics:
    started, config, anatomy = time.monotonic(), steps.config, steps.anatomy
    state, tally, best = starting_point(steps, record, folder)
    if (
        anatomy.backbone
        and anatomy.frozen_work
        and features_last(config)
        and not record.task.labels_are_masks
    ):
        of_data = data.preprocessing, config.precision, record.fingerprint
        data = with_features(data, FrozenFeatures(anatomy.backbone, state.variables, *of_data))
        steps = dataclasses.replace(steps, fields=data.train.fields)
    feed = Feed(config, data, anatomy.work, anatomy.slow_in_loops)
    validator = Validator(steps, data, best)
    state, first = devices.place(state), int(state.step)
    train_burst, step_bytes = _compile(steps, state, feed, validator)

    def history() -> list[Trained]:
        return [Trained.of(data).with_verdicts(data), *_borrowed(config, folder, data)]

    on_lead(lambda: folder.begin(config, record, data, history()))
    loop = Loop(steps, feed, train_burst, validator, folder, tally, started - tally.seconds)
    state = loop.run(state)
    summary = _final_metrics(validator, state, folder) | {
        "devices": jax.device_count(),
        "resumed_from_step": first,
        "train_seconds": tally.seconds,
        "parameters": anatomy.parameters,
        "step_seconds": float(np.median(loop.step_seconds)) if loop.step_seconds else None,
        "step_bytes": step_bytes,
    }
    on_lead(lambda: folder.write("summary.json", summary))
    return summary


def _compile(
    steps: Steps, state: State, feed: Feed, validator: Validator
) -> tuple[Any, int | None]:
    """Gives the training step, and the bytes that it needs on each device, if XLA can tell."""
    size, step = steps.config.batch_size, devices.parallel(steps.train_burst, donate=True, shared=1)
    lowered = step.lower(state, feed.burst(0, 1), feed.resident)
    with ThreadPoolExecutor() as pool:  # XLA leaves a core idle for much of a compilation
        compiling = pool.submit(lowered.compile)
        if jax.process_count() == 1:  # several processes must compile in one order
            validator.compile(state)
    memory = compiling.result().memory_analysis()
    if not memory:
        return step, None
    # XLA leaves out an argument that the step never reads, as it may the resident images.
    given = memory.argument_size_in_bytes - sum(x.nbytes for x in feed.resident.values())
    needed = memory.temp_size_in_bytes + max(given, sum(x.nbytes for x in jax.tree.leaves(state)))
    remedy = f"Lower {setting('batch_size')}, or raise {setting('accumulate_steps')}."
    devices.require_device_memory(needed, f"A step of {size} images", remedy)
    return step, needed


def _final_metrics(validator: Validator, state: State, folder: RunFolder) -> Metrics:
    """Also writes each test example's result, and what novelty and probabilities need.

    Each metric of a split that is empty is None."""
    config = validator.config
    data = validator.data
    task = validator.task
    validation = validator.latest
    steps: Metrics = {"steps": int(state.step)}
    if config.patience:
        steps["stopped_early"] = steps["steps"] < config.num_steps
    if config.keep_best:
        steps["best_step"] = on_lead(lambda: validator.best.step)
        variables = from_lead(jax.device_get(state.variables) | validator.best.variables)
        state, validation = state._replace(variables=devices.place(variables)), {}
    if not validation and len(data.validation.labels):
        validation = validator.score(state, data.validation).measured
    if isinstance(task, Classification) and len(labels := data.validation.labels):
        step, (scores, signs) = (
            steps.get("best_step") or steps["steps"],
            validator.scores_and_signs(state),
        )
        validated = Validated.of(task, step, scores, task.marks(labels))
        on_lead(lambda: folder.store_calibration(Calibration(step, signs)))
        on_lead(lambda: folder.store_validated(validated))
        task = dataclasses.replace(task, platt=validated.platt)

    others: Metrics = {}
    test, count = {}, len(data.test.labels)
    if count:
        scored, identity = validator.score(state, data.test), data.test.identity
        validator.warn_of_collapse(scored)
        test = metrics_with_intervals(task, scored.statistics, identity.groups)
        table = outcome_table(task, scored.statistics, identity)
        on_lead(lambda: replace_text(folder.path / PREDICTIONS, csv_text(table)))
        others |= task.baselines(scored.statistics)
        if grouped := by_group(task, scored.statistics, data.test.labels, identity.groups):
            others |= {f"test_per_group_{name}": x for name, x in grouped["per_group"].items()}
            others["test_groups"] = len(each := grouped["each_group"])
            rows = [
                [name, *("" if x is None else str(x) for x in own.values())]
                for name, own in each.items()
            ]
            header = ["group", *next(iter(each.values()))]
            on_lead(lambda: replace_text(folder.path / GROUPS, csv_text([header, *rows])))
        for split, examples in data.other_tests.items():
            statistics, name = validator.score(state, examples).statistics, task.headline.name
            found = metrics_with_intervals(task, statistics, examples.identity.groups)
            others |= {f"{split}_test_{key}": found[key] for key in (name, f"{name}_interval")}

    names = [x.name for x in task.metrics]
    if isinstance(task, Classification) and task.is_binary:
        others["positive_class"] = task.class_names[task.positive]
        names += "sensitivity", "specificity", "f1"  # which are that class's
    measured = {f"test_{key}": test.get(key) for x in names for key in (x, f"{x}_interval")}
    measured |= {
        f"test_{OF_CLASS}{x.name}": test.get(OF_CLASS + x.name) for x in task.output_metrics
    }
    measured |= {**others, "test_examples": count}
    measured |= {f"{split}_left_out": number for split, number in data.left_out.items()}
    return measured | {f"validation_{name}": validation.get(name) for name in names} | steps
