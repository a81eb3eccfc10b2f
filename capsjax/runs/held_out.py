"""The labelled examples on which a trained run is scored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SPLITS
from capsjax.data.formats.images import Decoding
from capsjax.data.pictures import Part
from capsjax.data.planned import Planned
from capsjax.data.planner import other_examples
from capsjax.data.preprocess import Preprocessing, headers_of
from capsjax.data.scenes import SCENES
from capsjax.data.stored import Examples, Stored
from capsjax.data.storing import labelled, store
from capsjax.errors import CapsjaxError, argument, held_back, listing, warn
from capsjax.runs.assemble import scene_over, stream
from capsjax.runs.folder import RunFolder
from capsjax.runs.old_formats import tables as old_tables
from capsjax.runs.own_data import OtherData, changes_in, history_of, own_data, seen_by, without
from capsjax.runs.planning import keys_of
from capsjax.runs.seen import WHY, unseen
from capsjax.tasks import TASKS

FOLD = "fold"  # as a split, the part of the training examples on which a fold's run was tested
# In each function, the first folder is the run's. What the others have seen is left out too.
Folders = Sequence[RunFolder]


class Scorable(NamedTuple):
    """`resize` is as for `Run.predict`. It is set for a run's own data, which training resized."""

    description: str
    examples: Examples
    left_out: int = 0
    resize: bool | None = None


def examples_to_score(folders: Folders, data: Any = None, split: str | None = None) -> Scorable:
    """Describes and gives the examples of a split, which by default is the one that was tested on.

    The run's own data, in its place or given as `data`, is split as in training. Other data gives
    that split, or by default all its images if it has none. Unless it is the training split, it
    loses the examples that have been seen.
    """
    config, flag = folders[0].config(), argument("data")
    if split not in (None, *(choices := (*SPLITS, FOLD) if config.data.folds else SPLITS)):
        raise CapsjaxError(f"This run has no split {split!r}. Choose from {listing(choices)}.")
    if data is None and not (config.data.path or config.data.name):
        raise CapsjaxError(
            f"The run trained on arrays, which it does not store. Give them as {flag}."
        )
    try:
        own = own_data(folders[0], data)
        is_own = data is None or changes_in(data, own, config) == (None, 0)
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
        is_own = False
    if not is_own:
        return of_other_data(folders, listed(folders[0], data), split)
    if config.data.folds and (split == "test" or (split is None and data is not None)):
        with held_back():  # since training has given the data's warnings
            whole = listed(folders[0], config.data.path if data is None else data)
        if "test" in whole.table["split"]:  # which no fold has touched
            return of_other_data(folders, whole, "test")
    return _own_split(folders, own, "test" if split in (None, FOLD) else split)


def listed(folder: RunFolder, data: Any) -> Planned:
    return other_examples(data, keys_to_score(folder), folder.plan())


def of_other_data(folders: Folders, data: Planned, split: str | None) -> Scorable:
    (table, plan, opener), about = data, data.plan.reasons["data"]
    if split and split not in table["split"]:
        raise CapsjaxError(
            f"Found no {split} images among {about}, which is not the data that the run split. "
            f"Leave {argument('split')} out, or give other data."
        )
    split = split or ("test" if "test" in table["split"] else None)
    description = f"{f'the {split} split' if split else 'all'} of {about}"
    part = opener.part(table.used(split), plan.task)
    return only_unseen(folders, part, description, split == "train")


def keys_to_score(folder: RunFolder) -> dict[str, Any]:
    """Further data has the run's task, which under a scene is not that of its plan."""
    name = TASKS.name_of(type(folder.record().task))
    task = name if name in TASKS.built_in else folder.plan().task
    return keys_of(folder.config()) | {"task": task}


def split_in_words(data: Dataset, config: Any, split: str) -> str:
    if split == "test" and config.data.folds:
        return f"fold {config.data.fold} of {config.data.folds}, cut from {data.description}"
    return f"the {split} split of {data.description}"


def _own_split(folders: Folders, own: Dataset, split: str) -> Scorable:
    (folder, *others), resize = folders, None if own.patches else True
    description = split_in_words(own, config := folder.config(), split)
    if split == "train":
        return Scorable(description, own.draw(np.arange(len(own.train.labels))), 0, resize)
    if not len(own.unstaged[split].labels) + own.left_out[split]:
        raise CapsjaxError(
            f"The run held out no {split} images. Give others as {argument('data')}."
        )
    history = [] if folder.has_table() else history_of(folder, own)[1:]
    history += [x for other in others for x in history_of(other)]
    own = without(seen_by(history, own), config, own)
    _require_some(len(own.unstaged[split].labels), description, folders)
    return Scorable(description, getattr(own, split), own.left_out[split], resize)


def only_unseen(
    folders: Folders, part: Part, description: str, keeps_all: bool = False
) -> Scorable:
    """Prepares new examples as a run's own were, and leaves out those that have been seen."""
    config, record = folders[0].config(), folders[0].record()
    to, task, scene = record.preprocessing, record.task, SCENES.get(config.scene.name)
    sizes = {x.sides for x in headers_of(part.pictures, Decoding("first"))} if scene else set()
    sizes -= {config.data.image_size}
    needs_scene = scene and not scene.are_scenes(part.task, sizes, config.scene.side)
    if scene and needs_scene:
        to = folders[0].plan().preprocessing
        task = TASKS.find(scene.source_task)(task.class_names) if scene.source_task else task
    stored = labelled(store(part.pictures, to), part, task.encode(part, to.sides))
    rows = np.arange(len(part)) if keeps_all else unseen_rows(folders, stored, to, description)
    examples: Any = stored.subset(rows)
    if needs_scene:
        rng = stream(config, "test scenes")
        examples = scene_over(examples, config, task.num_outputs).test(rng)
    return Scorable(description, examples, len(part) - len(rows))


def unseen_rows(folders: Folders, stored: Stored, to: Preprocessing, about: str) -> np.ndarray:
    """Gives the rows that may be scored, of which there must be some."""
    own, *others = map(history_of, folders)
    is_new = unseen([x for history in (own, *others) for x in history], stored, to)
    is_new &= True if own else old_tables.unseen_by_name(folders[0].held_out(), stored)
    _require_some(int(is_new.sum()), about, folders)
    return np.flatnonzero(is_new)


def warn_of_seen(kept: int, left_out: int) -> None:
    if left_out:
        warn(f"Leaving out {left_out:,} of {kept + left_out:,} examples, since {WHY}.")


def _require_some(count: int, description: str, folders: Folders) -> None:
    if not count:
        remedy = "Give ones that none of the runs has seen" if folders[1:] else "Give new ones"
        raise CapsjaxError(
            f"No example is left of {description}, since {WHY}. {remedy}. If new groups only share "
            "their names with old ones, rename them."
        )
