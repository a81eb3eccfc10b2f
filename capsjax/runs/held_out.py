"""The labelled examples on which a trained run is scored."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset, Prepared
from capsjax.data.examples import Examples, Stored
from capsjax.data.preprocess import Preprocessing, sizes_of
from capsjax.data.scenes import SCENES
from capsjax.data.source import Part
from capsjax.data.storing import is_large, store
from capsjax.errors import CapsjaxError, argument, held_back, listing, log
from capsjax.runs import old_formats
from capsjax.runs.assemble import assemble, scene_over, scored_splits, stream
from capsjax.runs.folder import RunFolder
from capsjax.runs.opening import source_of
from capsjax.runs.record import Record
from capsjax.runs.seen import WHY, Trained, unseen
from capsjax.runs.splits import SPLITS, is_published
from capsjax.tasks import TASKS


class Scorable(NamedTuple):
    """`resize` is as for `Run.predict`. It is set for a run's own data, which training resized."""

    description: str
    examples: Examples
    left_out: int = 0
    resize: bool | None = None


def examples_to_score(
    folder: RunFolder, data: Any = None, split: str | None = None, other: RunFolder | None = None
) -> Scorable:
    """Describes and gives the examples of a split, which by default is the test split.

    The run's own data, in its place or given as `data`, is split as in training. Other data gives
    that split, or by default all its images if it has none. Unless it is the training split, it
    loses the examples that the run has seen, and those that any `other` run has.
    """
    config, record, flag = folder.config(), folder.record(), argument("data")
    config.task = TASKS.name_of(type(record.task))  # which an old config lacks
    if split not in (None, *SPLITS):
        raise CapsjaxError(f"There is no split {split!r}. Choose from {listing(SPLITS)}.")
    if data is None and not (config.data.path or config.data.name):
        raise CapsjaxError(
            f"The run trained on arrays, which it does not store. Give them as {flag}."
        )
    if data is None and config.data.path and not Path(config.data.path).exists():
        raise CapsjaxError(
            f"The run's data is no longer at {config.data.path}. Point to it with {flag}."
        )
    if own := _as_trained(folder, data):
        split = split or "test"
        description = f"the {split} split of {own.description}"
        resize = None if own.patches else True
        if split == "train":
            return Scorable(description, own.draw(np.arange(len(own.train.labels))), 0, resize)
        if not len(getattr(own, split).labels):
            raise CapsjaxError(f"The run held out no {split} images. Give others as {flag}.")
        history = history_of(folder, own) + (history_of(other) if other else [])
        rows = unseen_rows(config, record, own, history, split)
        own = without_seen(config, own, record.task.num_outputs, {split: rows})
        _require_some(len(rows), description, other)
        return Scorable(description, getattr(own, split), own.left_out[split], resize)

    source = source_of(config, data, record, as_then=False)
    if data is None:
        raise CapsjaxError(
            f"The data has changed since training: {source.description}. "
            f"Pass it as {flag} to score the images that the run has not trained on."
        )
    parts = {name: part for name, part in source.parts.items() if len(part)}
    if not parts or (split and split not in parts):
        raise CapsjaxError(
            f"Found no {split or 'labelled'} images among {source.description}, which is not the "
            f"data that the run split. Leave {argument('split')} out, or give other data."
        )
    split = split or ("test" if "test" in parts else None)
    part = parts[split] if split else _joined(list(parts.values()))
    description = f"{f'the {split} split' if split else 'all'} of {source.description}"
    if split == "train":
        prepared, stage = _prepare(config, record, part)
        return Scorable(description, stage(prepared.stored))
    return only_unseen(folder, part, description, other)


def only_unseen(
    folder: RunFolder, part: Part, description: str, other: RunFolder | None = None
) -> Scorable:
    """Prepares new examples as a run's own were, and leaves out those that it has seen."""
    prepared, stage = _prepare(folder.config(), folder.record(), part)
    history = history_of(folder)
    is_new = unseen(history + (history_of(other) if other else []), prepared)
    if not history:
        is_new &= old_formats.unseen_by_name(folder.held_out(), prepared.stored)
    _require_some(is_new.sum(), description, other)
    stored = prepared.stored.subset(np.flatnonzero(is_new))
    return Scorable(description, stage(stored), int(np.sum(~is_new)))


def _require_some(count: int, description: str, other: RunFolder | None) -> None:
    if not count:
        remedy = "Compare runs of the same splits, or give" if other else "Give"
        raise CapsjaxError(
            f"No example is left of {description}, since {WHY}. {remedy} new ones. If new groups "
            "only share their names with old ones, rename them."
        )


def history_of(folder: RunFolder, own: Dataset | None = None) -> list[Trained]:
    """Gives all that a run's weights were trained on.

    An older folder needs its `own` data for that, and may otherwise know less, or nothing.
    """
    if history := folder.history():
        return history
    config, record = folder.config(), folder.record()
    if own := own or _as_trained(folder, None):
        history = [Trained.of(own.unstaged["train"])]
    else:
        digests = old_formats.trained_digests(folder.path)
        history = [] if digests is None else [Trained(_unstaged(config, record), digests)]
    source = RunFolder(config.init_from or folder.path)
    started_there = source.is_run() and not source.path.samefile(folder.path)
    return history + (history_of(source) if started_there else [])


def unseen_rows(
    config: ConfigDict, record: Record, data: Dataset, history: Sequence[Trained], split: str
) -> list[int]:
    """Gives the rows of one of a run's own splits that may be scored."""
    stays_whole = is_published(config) and split == "test" and split not in data.held_out
    if config.data.folds and split in data.held_out and history:
        # Splitting has kept near copies together, and the folds must test each example once.
        history = [history[0]._replace(sketches=None), *history[1:]]
    is_new = unseen(history, data.unstaged[split], stays_whole)
    if old_formats.overlooks_near_copies(record.first_format, is_new):
        exact = [x._replace(sketches=None) for x in history]
        is_new = unseen(exact, data.unstaged[split], stays_whole)
    return np.flatnonzero(is_new).tolist()


def without_seen(
    config: ConfigDict, data: Dataset, num_classes: int, rows: dict[str, list[int]]
) -> Dataset:
    """Keeps only these rows of each of these splits."""
    kept = {name: data.unstaged[name].take(np.array(x, int)) for name, x in rows.items()}
    left_out = {name: len(data.unstaged[name].pictures) - len(x) for name, x in rows.items()}
    data = dataclasses.replace(data, unstaged=data.unstaged | kept, left_out=left_out)
    if not any(left_out.values()):
        return data
    return dataclasses.replace(data, **scored_splits(config, data, num_classes))


def _as_trained(folder: RunFolder, data: Any) -> Dataset | None:
    """Gives the data set of training, if `data` is what the run trained on."""
    config, record = folder.config(), folder.record()
    config.task = config.task or TASKS.name_of(type(record.task))
    try:
        with held_back() as warnings:  # which hold only if it is
            source = source_of(config, data, record)
            if sum(map(len, source.parts.values())) != record.examples:
                return None
            found, task = assemble(config, source, record, folder.held_out())
    except CapsjaxError:
        return None
    if Record.of(found, task, record).fingerprint != record.fingerprint:
        return None
    for warning in warnings:
        log.handle(warning)
    return found


def _joined(parts: list[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    if len({part.labels.shape[1:] for part in parts}) > 1:
        raise CapsjaxError(
            f"The splits' labels differ in shape. Choose one with {argument('split')}."
        )
    labels, ids = (np.concatenate([getattr(x, key) for x in parts]) for key in ("labels", "ids"))
    named = [part.groups for part in parts if part.groups is not None]
    groups = np.concatenate(named) if len(named) == len(parts) else None
    return Part([x for part in parts for x in part.pictures], labels, ids, groups, parts[0].task)


def _unstaged(config: ConfigDict, record: Record) -> Preprocessing:
    """Gives the preprocessing of a run's pictures before any scene is made of them."""
    return record.preprocessing.at(config.data.image_size)


def _prepare(
    config: ConfigDict, record: Record, part: Part
) -> tuple[Prepared, Callable[[Stored], Examples]]:
    """Prepares new images as the run's own were. It also gives what makes test scenes of them."""
    to, task, cls = record.preprocessing, record.task, SCENES.get(config.scene.name)
    other_sizes = set(sizes_of(part.pictures)) - {config.data.image_size} if cls else set()
    needs_scene = cls and not cls.are_scenes(part.task, other_sizes, config.scene.side)
    if cls and needs_scene:
        to = _unstaged(config, record)
        task = TASKS.find(cls.source_task)(task.class_names) if cls.source_task else task

    def stage(stored: Stored) -> Examples:
        if not needs_scene:
            return stored
        return scene_over(stored, config, task.num_outputs).test(stream(config, "test scenes"))

    stored = store(part, task.encode(part, to.sides), to, is_large(len(part), to))
    return Prepared(stored, part.pictures, to), stage
