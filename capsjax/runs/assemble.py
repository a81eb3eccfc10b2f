"""Reads a planned data set: its labels, its pixels and any scenes. It decides nothing about it."""

import hashlib
from dataclasses import replace

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SPLITS, ExampleTable
from capsjax.data.patches import Patches
from capsjax.data.plan import Plan
from capsjax.data.planned import Planned
from capsjax.data.preprocess import Preprocessing, headers_of
from capsjax.data.sampler import STREAMS
from capsjax.data.scenes import SCENES, Scene
from capsjax.data.stored import Stored, pieces_of
from capsjax.data.storing import labelled
from capsjax.errors import CapsjaxError, setting, warn
from capsjax.models import can_locate
from capsjax.registry import options_of
from capsjax.runs.planning import task_for
from capsjax.runs.record import stored_form, task_from
from capsjax.tasks import Task

IMBALANCE = 3  # largest class over smallest, past which the small ones would be neglected
DIMMEST = 16  # of 255: images that are no brighter were most likely scaled by mistake


def assemble(config: ConfigDict, planned: Planned) -> tuple[Dataset, Task]:
    table, plan, opener = planned
    task, to = task_for(config, planned), plan.preprocessing
    opener.load(table.used(), to)

    def read(rows: ExampleTable) -> Stored:
        part = opener.part(rows, plan.task)
        return labelled(opener.stored(rows, to), part, task.encode(part, to.sides))

    splits = {split: read(table.used(split)) for split in SPLITS}
    train = splits["train"]
    if not to.keeps_floats and not any(x["images"].max() > DIMMEST for x in pieces_of(train)):
        warn(f"The images are nearly black: no pixel is above {DIMMEST} of 255. Rescale them.")
    if not (plan.values or can_locate(config.model.name)):  # so the run always resizes
        to = replace(to, given_sides=None, given_lengths=None)
    strata = task.strata(train.labels)
    sizes = np.unique(strata, return_counts=True)[1]
    uneven = task.draws_evenly and bool(sizes.max() > IMBALANCE * sizes.min())
    about, held = plan.reasons.get("data", ""), (splits["validation"], splits["test"])
    data = Dataset(about, planned, to, train, *held, strata, uneven, splits)
    task = task.fitted(train.labels)
    data.origin, data.details = task.origin, _details(splits, to, plan)
    if to.windowed and train.originals:
        data.patches = Patches(train.originals, to, plan.masks)
    return _staged(config, data, task) if config.scene.name else (data, task)


def _details(splits: dict[str, Stored], to: Preprocessing, plan: Plan) -> str:
    """Digests what a run depends on beside the prepared pixels: spacings, and whole masks."""
    digest = hashlib.sha256()
    for pictures, masks in (x.originals for x in splits.values() if x.originals):
        if to.depth or to.windowed:
            grids = [(x.sides, x.spacing) for x in headers_of(pictures, to.decoding)]
            digest.update(repr(grids).encode())
        if to.windowed:
            for mask in masks:
                digest.update(np.ascontiguousarray(plan.masks.indices(mask)).data)
    return digest.hexdigest()


def scene_over(source: Stored, config: ConfigDict, num_classes: int) -> Scene:
    if config.scene.side is None:
        raise CapsjaxError(f"A scene needs a size. Set {setting('scene.side')}.")
    cls = SCENES[config.scene.name]
    options = {key: x for key, x in config.scene.items() if key in options_of(cls)}
    return cls(source, num_classes, **options)


def stream(config: ConfigDict, name: str) -> np.random.Generator:
    return np.random.default_rng((config.data.split_seed, STREAMS[name]))


def _staged(config: ConfigDict, data: Dataset, task: Task) -> tuple[Dataset, Task]:
    """Wraps each split in the config's scene."""
    scene, validation, test = (
        scene_over(x, config, task.num_outputs) for x in data.unstaged.values()
    )
    task, to = task_from({**stored_form(task), **scene.task}), data.preprocessing
    if config.task not in (None, stored_form(task)["name"]):
        raise CapsjaxError(
            f"{config.scene.name} scenes are no {config.task} task. Unset {setting('task')}."
        )
    staged = replace(
        data,
        description=f"{config.scene.name} scenes from {data.description}",
        preprocessing=replace(
            to, height=scene.side, width=scene.side, uncropped=to.sides if scene.crops else None
        ),
        scene=scene,
        validation=validation.validation(stream(config, "validation scenes")),
        test=test.test(stream(config, "test scenes")),
        other_tests=test.other_tests(stream(config, "other scenes")),
    )
    return staged, task
