"""Loads a config's data, and works out from it each key that the config left unset."""

import copy
import math
from pathlib import Path

from ml_collections import ConfigDict

from capsjax.data.assemble import assemble
from capsjax.data.dataset import Dataset, Source
from capsjax.data.labels import class_sizes
from capsjax.data.preprocess import KEPT_AREA, PHOTO_AREA
from capsjax.data.scenes import SCENES, Scene, stage
from capsjax.data.sources import open_source
from capsjax.errors import CapsjaxError
from capsjax.layers.routed import fields_of
from capsjax.models.build import MODELS, build_model, loss_name, work_per_example

IMBALANCE = 3  # largest class over smallest, past which classes are drawn evenly
# With no length set, a run lasts MOST_EPOCHS or WORK, about five minutes on two cores,
# whichever comes first. Counting work and not time keeps it reproducible.
WORK, MOST_EPOCHS, FEWEST_STEPS = 1.5e13, 30, 300


def load_data(config: ConfigDict, source: Source | None = None) -> Dataset:
    data, size = config.data, config.data.image_size
    dataset = assemble(
        source or open_source(data.name, data.path, data.stereo),
        size=(size, size) if isinstance(size, int) else size,
        channels=data.channels,
        test_fraction=data.test_fraction,
        validation_fraction=data.validation_fraction,
        train_fraction=data.train_fraction,
        split_seed=data.split_seed,
    )
    scene = build_scene(config, len(dataset.class_names))
    return stage(dataset, scene, data.split_seed) if scene else dataset


def build_scene(config: ConfigDict, num_classes: int) -> Scene | None:
    if config.scene.name is None:
        return None
    if config.scene.side is None:
        raise CapsjaxError("A scene needs a size. Pass --config.scene.side=N.")
    cls = SCENES[config.scene.name]
    return cls(
        classes=num_classes, **{k: x for k, x in config.scene.items() if k in fields_of(cls)}
    )


def resolve(config: ConfigDict, data: Dataset) -> ConfigDict:
    """A copy of `config` that depends on neither the data's shape nor the working directory."""
    config = copy.deepcopy(config)
    height, width, channels = data.preprocessing.shape
    config.data.image_size, config.data.channels = data.train.images.shape[1:3], channels
    for group, key in ((config.data, "path"), (config, "init_from")):
        if group[key] is not None:
            group[key] = str(Path(group[key]).expanduser().resolve())
    if config.data.balanced is None:
        counts, single = class_sizes(data.train.labels), data.train.labels.ndim == 1
        config.data.balanced = single and bool(counts.max() > IMBALANCE * counts.min())
    if data.label_counts.multiple:
        _suit_several_labels(config, data)
    if config.loss.reconstruction_weight is None:
        # The error is a sum over pixels: keep the share that the paper gives it at 28x28.
        config.loss.reconstruction_weight = 0.0005 * (28 * 28 / (height * width * channels))
    if config.model.stem_channels is None:
        config.model.stem_channels = _stem(height * width)

    epoch = len(data.train.labels) / config.batch_size
    if config.num_steps is None and config.num_epochs is not None:
        config.num_steps = math.ceil(config.num_epochs * epoch)
    elif config.num_steps is None:
        model = build_model(config, len(data.class_names))
        affordable = WORK / work_per_example(model, data.preprocessing.shape) / config.batch_size
        config.num_steps = max(FEWEST_STEPS, math.ceil(min(affordable, MOST_EPOCHS * epoch)))
    if config.eval_every_steps is None:
        cheap = 4 * len(data.validation.labels) / config.batch_size  # under a tenth of the time
        steps = max(min(epoch, config.num_steps / 4), cheap, 25)
        config.eval_every_steps = math.ceil(steps / config.log_every_steps) * config.log_every_steps
    return config


def _suit_several_labels(config: ConfigDict, data: Dataset) -> None:
    if config.model.loss is None and "sigmoid" in fields_of(MODELS[config.model.name]):
        config.model.loss = "binary_cross_entropy"
    fewest, most = data.label_counts
    if fewest < most and loss_name(config) in ("spread", "cross_entropy"):
        raise CapsjaxError(
            f"Images have from {fewest} to {most} classes, and the {loss_name(config)} loss only "
            "ranks them. Use dynamic routing with the margin loss, or binary_cross_entropy."
        )


def _stem(area: int) -> tuple[int, ...]:
    """Enough stride-2 convolutions to bring a large image down to a size that capsules suit."""
    if area <= KEPT_AREA:
        return ()
    return tuple(min(16 << index, 64) for index in range(math.ceil(math.log(area / PHOTO_AREA, 4))))
