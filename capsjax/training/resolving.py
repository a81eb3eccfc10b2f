"""Fills in all that a config leaves to the data, the network and the rule."""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from capsjax.config.checks import is_storable
from capsjax.config.reading import assign, complete, flatten
from capsjax.data.dataset import Dataset
from capsjax.data.preprocess import KEPT_AREA, PHOTO_AREA
from capsjax.errors import CapsjaxError
from capsjax.models.anatomy import dissect
from capsjax.models.options import blueprint, pretrained_backbone
from capsjax.runs.configs import drop_unused
from capsjax.runs.record import network_for
from capsjax.tasks import TASKS, Task
from capsjax.training.feed import features_last

# With no length set, a run lasts MOST_EPOCHS or WORK, about five minutes on two cores,
# whichever comes first. Counting work and not time keeps it reproducible.
WORK, MOST_EPOCHS, FEWEST_STEPS = 1.5e13, 30, 300
# Larger masks hold finer detail, which takes longer to learn: 64x64 gets 2,048 steps.
PIXELS_PER_STEP, STEPS_FOR_MASKS = 2, (1000, 8000)
# On patches, these end well within half an hour on two cores. One image's tiles are few.
STEPS_FOR_PATCHES, STEPS_FOR_TILES, STEPS_FOR_VOLUMES = 4000, 1000, 1200
PIXEL_VARIANCE = 1 / 16  # of ordinary images in [0, 1], where standardised floats have 1


def resolve(
    config: ConfigDict, data: Dataset, task: Task, overridden: Collection[str] = ()
) -> ConfigDict:
    """Gives a copy that depends on neither the data, the working directory nor any default."""
    config = complete(config.to_dict())
    *sides, channels = shape = data.preprocessing.shape
    area = math.prod(sides)
    # Where these are set and differ from the plan, they stay so, and resuming is refused.
    given, keys = data.train.fields["images"].shape[:-1], config.data
    asked = given[:1] if data.preprocessing.signal_length else given
    if keys.image_size is None or tuple(np.resize(keys.image_size, len(asked))) == asked:
        keys.image_size = given
    config.task, keys.channels = config.task or TASKS.name_of(type(task)), keys.channels or channels
    if keys.patches is None and data.planned.plan.values:
        keys.patches = data.preprocessing.windowed
    if config.augment.classes_only and task.has_amounts:
        for key in (x for x in config.augment if x != "fill" and f"augment.{x}" not in overridden):
            config.augment[key] = type(config.augment[key])()
    config.augment.classes_only = False
    for key in ("data.path", "init_from", "model.backbone_weights"):
        if config[key] is not None:
            assign(config, key, Path(config[key]).expanduser().resolve())
    if config.data.balanced is None:
        config.data.balanced = data.uneven
    if config.loss.reconstruction_weight is None:
        # The error is a sum over pixels: keep the share that the paper gives it at 28x28.
        config.loss.reconstruction_weight = 0.0005 * (28 * 28 / (area * channels))
        if data.preprocessing.keeps_floats:
            config.loss.reconstruction_weight *= PIXEL_VARIANCE
    if config.model.stem_channels is None:
        config.model.stem_channels = () if pretrained_backbone(config) else _stem(area)

    # The defaults are stored, so that neither an edit to a class nor a release can change the run.
    plan, values = blueprint(config), flatten(config.to_dict())
    for key, default in (plan.defaults | {"model.dtype": "float32"}).items():
        if values.get(key) is None and is_storable(default) and key not in plan.decided:
            assign(config, key, default)

    anatomy = dissect(network_for(config, task, data.preprocessing), shape, task.num_outputs)
    if (anatomy.output.scores.ndim > 2) != task.labels_are_masks:
        raise CapsjaxError(
            "The labels are masks, and the network does not score each pixel. "
            "Use configs/segmentation.py."
            if task.labels_are_masks
            else "The network scores each pixel, and the labels are no masks. "
            "Give masks, or use another config, such as configs/custom.py."
        )
    config.model.loss = task.choose_loss(anatomy, config)
    drop_unused(config)

    epoch = len(data.train.labels) / config.batch_size
    if config.num_steps is None and config.num_epochs is not None:
        config.num_steps = math.ceil(config.num_epochs * epoch)
    if config.num_steps is None and data.patches:
        for_images = STEPS_FOR_TILES if data.planned.plan.tile else STEPS_FOR_PATCHES
        config.num_steps = STEPS_FOR_VOLUMES if data.preprocessing.depth else for_images
    if config.num_steps is None and task.labels_are_masks:
        config.num_steps = int(np.clip(area // PIXELS_PER_STEP, *STEPS_FOR_MASKS))
    if config.num_steps is None:
        # A frozen part makes one pass, where one that learns makes three.
        work = anatomy.work + (0 if features_last(config) else anatomy.frozen_work / 3)
        affordable = WORK / work / config.batch_size
        config.num_steps = max(FEWEST_STEPS, math.ceil(min(affordable, MOST_EPOCHS * epoch)))
    if config.eval_every_steps is None:
        cheap = 4 * len(data.validation.labels) / config.batch_size  # under a tenth of the time
        steps = max(min(epoch, config.num_steps / 4), cheap, 25)
        if task.labels_are_masks:  # whose metrics, at the masks' own size, cost far more
            steps = max(steps, config.num_steps / 5)
        config.eval_every_steps = math.ceil(steps / config.log_every_steps) * config.log_every_steps
    return config


def _stem(area: int) -> tuple[int, ...]:
    """Chooses enough stride-2 convolutions to bring a large image to a size that capsules suit."""
    if area <= KEPT_AREA:
        return ()
    return tuple(min(16 << index, 64) for index in range(math.ceil(math.log(area / PHOTO_AREA, 4))))
