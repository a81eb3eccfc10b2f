"""From a config and a source to a task and its data set: splits, labels, pixels and scenes."""

import dataclasses
import math
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset, Prepared
from capsjax.data.examples import Stored, pieces_of
from capsjax.data.patches import Patches, digest_of_masks, shrinking_damages
from capsjax.data.planning import large_size, plan
from capsjax.data.preprocess import Preprocessing, sizes_of
from capsjax.data.scenes import SCENES, Scene
from capsjax.data.source import Part, Source
from capsjax.data.splitting import share_of_each_class
from capsjax.data.storing import is_large, store
from capsjax.errors import CapsjaxError, held_back, log, setting, warn
from capsjax.models import can_locate
from capsjax.models.options import pretrained_backbone
from capsjax.registry import options_of
from capsjax.runs.record import Record, stored_form, task_from
from capsjax.runs.splits import STREAMS, Rows, keeping_copies_together, make_splits, stored_rows
from capsjax.tasks import TASKS, Task
from capsjax.tasks.segmentation import Segmentation

BACKBONE_SIDE = 224  # of the images on which the pretrained backbones did most of their learning
IMBALANCE = 3  # largest class over smallest, past which the small ones would be neglected
MASK_KEYS = "ignore_label", "background", "smoothed", "mask_folder", "mask_orientation", "patches"
DIMMEST = 16  # of 255: images that are no brighter were most likely scaled by mistake


def assemble(
    config: ConfigDict,
    source: Source,
    earlier: Record | None = None,
    held_out: dict[str, list] | None = None,
) -> tuple[Dataset, Task]:
    """A run that has this data gives its `earlier` scaling, and the ids that it `held_out`.

    The splits are whole. `held_out.without_seen` makes them fit to score.
    """
    keys, given = config.data, {name: part for name, part in source.parts.items() if len(part)}
    if "train" not in given:
        raise CapsjaxError(
            f"Found no training images among {source.description}. Add a train split."
        )
    count = sum(map(len, given.values()))
    if keys.folds and given.pop("test", None):
        warn("The folds are made from the training images. The data's own test split stays unseen.")
    needed = config.scene.name and SCENES[config.scene.name].source_task
    if needed and given["train"].task != needed:
        raise CapsjaxError(
            f"Only images of one class each can {config.scene.name}. Unset scene.name."
        )
    stored = stored_rows(given, held_out)
    rows = stored or make_splits(config, given)
    if keys.test_fraction and not len(rows["test"][1]):
        groups = source.settled.get("groups")
        remedy = (
            f", or if {groups} should not hold groups, set {setting('data.group_column', 'none')}"
        )
        raise CapsjaxError(
            "There are too few images or groups to hold any out for testing. "
            f"Add more{remedy if groups else ''}."
        )
    if earlier and earlier.task.labels_are_masks:  # which knows how its masks are read
        task = earlier.task
    else:
        task = TASKS.find(needed or config.task or given["train"].task).of(
            source, _parts(given, rows), config
        )
    _check_keys(config, task)

    def planned(rows: Rows) -> Preprocessing:
        return _plan(config, _parts(given, rows), task, earlier, source.settled)

    with held_back() as warnings:  # which a second splitting may outdate
        first = planned(rows)
    to, stores = _store_all(given, task, first, config)
    if (
        not stored
        and (again := keeping_copies_together(config, given, rows, stores["train"], to)) is not rows
    ):
        rows, warnings = again, []
        if (second := planned(rows)) != first:  # so that the scaling owes nothing to a test image
            to, stores = _store_all(given, task, second, config)
    for warning in warnings:
        log.handle(warning)
    splits = {
        split: Prepared(stores[name], given[name].pictures, to).take(chosen)
        for split, (name, chosen) in rows.items()
    }
    train = splits["train"].stored
    if not to.keeps_floats and not any(
        piece["images"].max() > DIMMEST for piece in pieces_of(train)
    ):
        warn(f"The images are nearly black: no pixel is above {DIMMEST} of 255. Rescale them.")
    if keys.train_fraction < 1:  # last, so that nothing else depends on it
        seed = keys.split_seed, STREAMS["share"]
        share = share_of_each_class(task.strata(train.labels), keys.train_fraction, seed)
        splits["train"] = splits["train"].take(share)
    train, validation, test = (x.stored for x in splits.values())
    held_out = {
        name: given["train"].ids[rows[name][1]].tolist()
        for name in ("test", "validation")
        if name not in given
    }
    strata = task.strata(train.labels)
    sizes = np.unique(strata, return_counts=True)[1]
    uneven = task.draws_evenly and bool(sizes.max() > IMBALANCE * sizes.min())
    data = Dataset(source.description, to, train, validation, test, strata, uneven, held_out, count)
    task = task.fitted(train.labels)
    data.unstaged, data.origin = splits, task.origin
    data.settled, data.first_pair = source.settled, source.first_pair
    if to.windowed and train.originals and isinstance(task, Segmentation):
        data.patches = Patches(train.originals, to, task.classes)
        data.whole_masks = digest_of_masks(
            (x for part in given.values() for x in part.labels), task.classes
        )
    if not (keys.image_size or keys.max_side or to.keeps_floats or pretrained_backbone(config)):
        data.shrunk_from = large_size(splits["train"].pictures)
    return _staged(config, data, task) if config.scene.name else (data, task)


def _parts(given: dict[str, Part], rows: Rows) -> dict[str, Part]:
    return {split: given[name].take(chosen) for split, (name, chosen) in rows.items()}


def _plan(
    config: ConfigDict,
    parts: dict[str, Part],
    task: Any,
    earlier: Record | None,
    settled: dict[str, Any],
) -> Preprocessing:
    keys, has_backbone = config.data, pretrained_backbone(config)
    size = keys.image_size or settled.get("tile")
    size = size or (BACKBONE_SIDE if has_backbone and not keys.max_side else None)
    size = (size,) * (2 + keys.volumes) if isinstance(size, int) else size
    keeps_scale = task.labels_are_masks or (can_locate(config.model.name) and not keys.signals)
    given = sizes_of(parts["train"].pictures) if keeps_scale else []
    usual = tuple(np.median(given, 0).round().astype(int).tolist()) if given else None
    windowed = keys.patches
    if windowed is None and earlier:
        windowed = earlier.preprocessing.windowed
    if windowed is None and usual and task.labels_are_masks:
        windowed = keys.volumes or "tile" in settled
        scale = (keys.max_side or math.inf) / max(usual)
        if not (windowed or size) and scale < 1:
            shrunk = tuple(max(1, round(scale * side)) for side in usual)
            windowed = shrinking_damages(parts["train"].labels, task.classes, shrunk)
    to = plan(
        [part.pictures for part in parts.values()],
        size,
        keys.channels,
        earlier.preprocessing if earlier else None,
        signals=keys.signals,
        max_side=keys.max_side,
        pages=settled.get("pages") or keys.pages,
        windowed=bool(windowed),
    )
    if usual:
        lengths = [max(sides) for sides in given]
        to = dataclasses.replace(to, given_sides=usual, given_lengths=(min(lengths), max(lengths)))
    if has_backbone and to.keeps_floats:
        raise CapsjaxError(
            "A pretrained backbone needs grey or colour images of bytes, or of floats that span "
            "[0, 1]. Convert the data to those, or use a config without one."
        )
    return to


def _check_keys(config: ConfigDict, task: Task) -> None:
    """Refuses the keys that do not go with this task, or with signals."""
    if config.data.signals and task.labels_are_masks:
        raise CapsjaxError("Signals cannot be segmented. Give each one class, or numbers.")
    unfit = {
        "scene.name": config.data.signals or config.data.volumes or task.labels_are_masks,
        "data.volumes": config.data.signals,
        "augment.rotate": config.data.signals,
        "augment.slide": not config.data.signals,
        **{f"data.{key}": not task.labels_are_masks for key in MASK_KEYS},
        "data.signal_columns": not config.data.signals,
        "data.positive_class": not hasattr(task, "positive_class"),
    }
    for key in (key for key, is_unfit in unfit.items() if is_unfit and config[key]):
        kind = f"{TASKS.name_of(type(task))} of {'signals' if config.data.signals else 'images'}"
        raise CapsjaxError(f"{setting(key)} does not apply to the {kind}. Leave it out.")


def _store_all(
    parts: dict[str, Part], task: Task, to: Preprocessing, config: ConfigDict
) -> tuple[Preprocessing, dict[str, Stored]]:
    """Prepares each part. If all the images turn out to be grey, they keep one channel."""
    large = is_large(sum(map(len, parts.values())), to)
    stores = {
        name: store(part, task.encode(part, to.sides), to, large) for name, part in parts.items()
    }
    images = (piece["images"] for examples in stores.values() for piece in pieces_of(examples))
    may_be_grey = not (config.data.channels or to.keeps_floats or to.pages)
    if may_be_grey and to.channels == 3 and all((x == x[..., :1]).all() for x in images):
        to = dataclasses.replace(to, channels=1)
        for name, old in stores.items():
            stores[name] = store(parts[name], old.labels, to, large, ready=old.images[..., :1])
    return to, stores


def scene_over(source: Stored, config: ConfigDict, num_classes: int) -> Scene:
    if config.scene.side is None:
        raise CapsjaxError(f"A scene needs a size. Set {setting('scene.side')}.")
    cls = SCENES[config.scene.name]
    options = {key: x for key, x in config.scene.items() if key in options_of(cls)}
    return cls(source, num_classes, **options)


def stream(config: ConfigDict, name: str) -> np.random.Generator:
    return np.random.default_rng((config.data.split_seed, STREAMS[name]))


def scored_splits(config: ConfigDict, data: Dataset, num_classes: int) -> dict[str, Any]:
    """Gives the fields of `Dataset` that are made of its unstaged validation and test examples."""
    validation, test = (data.unstaged[name].stored for name in ("validation", "test"))
    if not config.scene.name:
        return {"validation": validation, "test": test}
    scenes = [scene_over(x, config, num_classes) for x in (validation, test)]
    return {
        "validation": scenes[0].validation(stream(config, "validation scenes")),
        "test": scenes[1].test(stream(config, "test scenes")),
        "other_tests": scenes[1].other_tests(stream(config, "other scenes")),
    }


def _staged(config: ConfigDict, data: Dataset, task: Task) -> tuple[Dataset, Task]:
    """Wraps each split in the config's scene."""
    scene = scene_over(data.train, config, task.num_outputs)
    task, to = task_from({**stored_form(task), **scene.task}), data.preprocessing
    if config.task not in (None, stored_form(task)["name"]):
        raise CapsjaxError(
            f"{config.scene.name} scenes are no {config.task} task. Unset {setting('task')}."
        )
    uncropped = to.sides if scene.crops else None
    staged = dataclasses.replace(
        data,
        description=f"{config.scene.name} scenes from {data.description}",
        preprocessing=dataclasses.replace(
            to, height=scene.side, width=scene.side, uncropped=uncropped
        ),
        scene=scene,
        **scored_splits(config, data, task.num_outputs),
    )
    return staged, task
