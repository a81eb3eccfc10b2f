"""The labelled examples on which a trained run is scored."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SPLITS
from capsjax.data.formats.images import Decoding
from capsjax.data.pictures import Part
from capsjax.data.planner import other_examples
from capsjax.data.preprocess import headers_of
from capsjax.data.scenes import SCENES
from capsjax.data.stored import Examples
from capsjax.data.storing import labelled, store
from capsjax.errors import CapsjaxError, argument, listing
from capsjax.runs.assemble import scene_over, stream
from capsjax.runs.folder import RunFolder
from capsjax.runs.old_formats import tables as old_tables
from capsjax.runs.own_data import OtherData, changes_in, history_of, own_data, seen_by, without
from capsjax.runs.planning import keys_of
from capsjax.runs.seen import WHY, unseen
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
    config, flag = folder.config(), argument("data")
    if split not in (None, *SPLITS):
        raise CapsjaxError(f"There is no split {split!r}. Choose from {listing(SPLITS)}.")
    if data is None and not (config.data.path or config.data.name):
        raise CapsjaxError(
            f"The run trained on arrays, which it does not store. Give them as {flag}."
        )
    try:
        own = own_data(folder, data)
        if data is None or changes_in(data, own, config) == (None, 0):
            return _own_split(folder, own, split or "test", other)
    except OtherData as error:
        if data is None and config.data.path and not Path(config.data.path).exists():
            raise CapsjaxError(
                f"The run's data is no longer at {config.data.path}. Point to it with {flag}."
            ) from None
        if data is None:
            raise CapsjaxError(
                f"The data has changed since training. {error} Pass it as {flag} to score the "
                "images that the run has not trained on."
            ) from None

    table, plan, opener = other_examples(data, keys_to_score(folder), folder.plan())
    about = plan.reasons["data"]
    if split and split not in table["split"]:
        raise CapsjaxError(
            f"Found no {split} images among {about}, which is not the data that the run split. "
            f"Leave {argument('split')} out, or give other data."
        )
    split = split or ("test" if "test" in table["split"] else None)
    description = f"{f'the {split} split' if split else 'all'} of {about}"
    part = opener.part(table.used(split), plan.task)
    return only_unseen(folder, part, description, other, split == "train")


def keys_to_score(folder: RunFolder) -> dict[str, Any]:
    """Further data has the run's task, which under a scene is not that of its plan."""
    name = TASKS.name_of(type(folder.record().task))
    task = name if name in TASKS.built_in else folder.plan().task
    return keys_of(folder.config()) | {"task": task}


def _own_split(folder: RunFolder, own: Dataset, split: str, other: RunFolder | None) -> Scorable:
    description, resize = f"the {split} split of {own.description}", None if own.patches else True
    if split == "train":
        return Scorable(description, own.draw(np.arange(len(own.train.labels))), 0, resize)
    if not len(own.unstaged[split].labels) + own.left_out[split]:
        raise CapsjaxError(
            f"The run held out no {split} images. Give others as {argument('data')}."
        )
    history = [] if folder.has_table() else history_of(folder, own)[1:]
    history += history_of(other) if other else []
    own = without(seen_by(history, own), folder.config(), own)
    _require_some(len(own.unstaged[split].labels), description, other)
    return Scorable(description, getattr(own, split), own.left_out[split], resize)


def only_unseen(
    folder: RunFolder,
    part: Part,
    description: str,
    other: RunFolder | None = None,
    keeps_all: bool = False,
) -> Scorable:
    """Prepares new examples as a run's own were, and leaves out those that it has seen."""
    config, record = folder.config(), folder.record()
    to, task, scene = record.preprocessing, record.task, SCENES.get(config.scene.name)
    sizes = {x.sides for x in headers_of(part.pictures, Decoding("first"))} if scene else set()
    sizes -= {config.data.image_size}
    needs_scene = scene and not scene.are_scenes(part.task, sizes, config.scene.side)
    if scene and needs_scene:
        to = folder.plan().preprocessing
        task = TASKS.find(scene.source_task)(task.class_names) if scene.source_task else task
    stored = labelled(store(part.pictures, to), part, task.encode(part, to.sides))
    is_new = np.ones(len(part), bool)
    if not keeps_all:
        history = history_of(folder)
        is_new = unseen(history + (history_of(other) if other else []), stored, to)
        is_new &= True if history else old_tables.unseen_by_name(folder.held_out(), stored)
    _require_some(int(is_new.sum()), description, other)
    examples: Any = stored.subset(np.flatnonzero(is_new))
    if needs_scene:
        rng = stream(config, "test scenes")
        examples = scene_over(examples, config, task.num_outputs).test(rng)
    return Scorable(description, examples, int(np.sum(~is_new)))


def _require_some(count: int, description: str, other: RunFolder | None) -> None:
    if not count:
        remedy = "Compare runs of the same splits, or give" if other else "Give"
        raise CapsjaxError(
            f"No example is left of {description}, since {WHY}. {remedy} new ones. If new groups "
            "only share their names with old ones, rename them."
        )
