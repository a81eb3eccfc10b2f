"""Gives the table of examples and the plan that a config calls for."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.planned import Planned, plan_folder
from capsjax.data.planner import from_plan, make_plan
from capsjax.data.sampler import STREAMS, share_of_each_class
from capsjax.data.scenes import SCENES
from capsjax.errors import CapsjaxError, setting
from capsjax.models.options import pretrained_backbone
from capsjax.tasks import TASKS, Task

BACKBONE_SIDE = 224  # of the images on which the pretrained backbones did most of their learning
MASK_KEYS = (
    "ignore_label",
    "background",
    "smoothed",
    "instances",
    "mask_folder",
    "mask_orientation",
    "patches",
)


def keys_of(config: ConfigDict) -> dict[str, Any]:
    """Gives what the planner needs of a config. A scene's task is not that of its examples."""
    keys, scene = config.data.to_dict(), SCENES.get(config.scene.name)
    size = BACKBONE_SIDE if pretrained_backbone(config) and not keys["max_side"] else None
    task = None if scene and scene.source_task else config.task
    return keys | {
        "task": task,
        "given_size": keys["image_size"],
        "image_size": keys["image_size"] or size,
    }


def given_plan(config: ConfigDict) -> Path | None:
    return plan_folder(Path(config.data.path).expanduser()) if config.data.path else None


def plan_for(config: ConfigDict, arrays: Any = None) -> Planned:
    """Opens the plan that `data.path` names, or else plans the `arrays` or the config's data."""
    if config.data.signals and (config.data.volumes or config.task == "segmentation"):
        raise CapsjaxError(
            "Signals are no volumes, and cannot be segmented. Use configs/signals.py."
        )
    if arrays is None and (folder := given_plan(config)):
        planned = from_plan(folder, keys_of(config))
    else:
        planned = make_plan(config.data.path if arrays is None else arrays, keys_of(config))
    _check_keys(config, planned)
    return planned


def task_for(config: ConfigDict, planned: Planned) -> Task:
    """A task of the user's own takes the labels of one of ours."""
    name = planned.plan.task if config.task in (None, *TASKS.built_in) else config.task
    return TASKS.find(name).of(planned.plan, config)


def with_share(config: ConfigDict, planned: Planned) -> Planned:
    """Leaves out what lies beyond `data.train_fraction`. Nothing else depends on that."""
    if config.data.train_fraction == 1:
        return planned
    train, task = planned.table.used("train"), task_for(config, planned)
    labels = task.encode(
        planned.opener.part(train, planned.plan.task), planned.plan.preprocessing.sides
    )
    seed = config.data.split_seed, STREAMS["share"]
    kept = share_of_each_class(task.strata(labels), config.data.train_fraction, seed)
    return planned.leaving_out(np.delete(train.places, kept), "beyond data.train_fraction")


def _check_keys(config: ConfigDict, planned: Planned) -> None:
    """Refuses the keys that do not go with this task, or with this kind of data."""
    task, to, scene = planned.plan.task, planned.plan.preprocessing, SCENES.get(config.scene.name)
    if scene and scene.source_task not in (None, task):
        raise CapsjaxError(
            f"Only images of one class each can {config.scene.name}. Unset scene.name."
        )
    unfit = {
        "scene.name": to.noun != "images" or task == "segmentation",
        "augment.rotate": config.data.signals,
        "augment.slide": not config.data.signals,
        **{f"data.{key}": task != "segmentation" for key in MASK_KEYS},
        "data.signal_columns": not config.data.signals,
        "data.positive_class": task not in ("classification", "multi_label"),
    }
    for key in (key for key, is_unfit in unfit.items() if is_unfit and config[key]):
        raise CapsjaxError(
            f"{setting(key)} does not apply to the {task} of {to.noun}. Leave it out."
        )
    if pretrained_backbone(config) and to.keeps_floats:
        raise CapsjaxError(
            "A pretrained backbone needs grey or colour images of bytes, or of floats that span "
            "[0, 1]. Convert the data to those, or use a config without one."
        )
