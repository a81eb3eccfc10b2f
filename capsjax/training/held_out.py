"""The labelled images on which a trained run is scored."""

import dataclasses
from pathlib import Path

import numpy as np

from capsjax.data.assemble import decode
from capsjax.data.dataset import Part, Split
from capsjax.data.labels import multi_hot
from capsjax.data.preprocess import sizes_of
from capsjax.data.scenes import Affine, Overlap, Scene, test_scenes
from capsjax.data.sources import open_source
from capsjax.errors import CapsjaxError
from capsjax.training.resolve import build_scene, load_data
from capsjax.training.run import Run


def test_data(run: Run, path: str | None = None) -> tuple[str, Split]:
    """A description and the images to score.

    The run's own data, here or moved to `path`, gives the test split of training. Other data
    gives its test split if it has one, and otherwise all its images.
    """
    own, record = run.config.data, run.record
    if path is None and own.path and not Path(own.path).exists():
        raise CapsjaxError(f"The run's data is no longer at {own.path}. Point to it with --data.")
    source = open_source(own.name, path or own.path, own.stereo)
    parts = {name: part for name, part in source.parts.items() if len(part)}
    if path is None or "test" not in parts:
        names = {name for part in parts.values() for name in part.classes()}
        if (sum(map(len, parts.values())), names) == (record.examples, set(record.class_names)):
            data = load_data(run.config, source)
            if data.fingerprint() == record.fingerprint:
                return f"the test split of {data.description}", Split(*data.test[:2])
        if path is None:
            raise CapsjaxError(
                f"The data has changed since training: {source.description}. "
                "Pass --data with the original, or with images that the run has not trained on."
            )
    chosen = [parts["test"]] if "test" in parts else list(parts.values())
    if chosen[0].labels.ndim == 2 and not record.label_counts.multiple:
        raise CapsjaxError(
            f"The run gives each image one class, but {source.description} has multi-label "
            "targets. Give each image one label, or train on those targets."
        )
    which, scene = "the test split" if "test" in parts else "all", _scene_to_draw(run, chosen[0])
    to = record.preprocessing
    if scene:
        to = dataclasses.replace(to, height=own.image_size[0], width=own.image_size[1])
    splits = [decode(part, to, record.class_names) for part in chosen]
    images, labels = map(np.concatenate, zip(*splits, strict=True))
    if scene:
        images, labels = test_scenes(scene, Split(images, labels), own.split_seed)[:2]
    if record.label_counts.multiple:
        labels = multi_hot(labels, len(record.class_names))
    description = scene.describe(source.description) if scene else source.description
    return f"{which} of {description}", Split(images, labels)


def _scene_to_draw(run: Run, part: Part) -> Scene | None:
    """None if the images are scenes already. The run's preprocessing makes a crop."""
    scene = build_scene(run.config, len(run.class_names))
    if isinstance(scene, Overlap) and part.labels.ndim == 1:
        return scene
    if isinstance(scene, Affine):
        canvas_sized = sizes_of(part.pictures) - {run.config.data.image_size} == {(scene.side,) * 2}
        return None if canvas_sized else scene
    return None
