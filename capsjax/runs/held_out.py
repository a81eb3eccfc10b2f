"""The labelled examples on which a trained run is scored."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.examples import Examples
from capsjax.data.preprocess import sizes_of
from capsjax.data.scenes import SCENES
from capsjax.data.source import Part, Source
from capsjax.data.storing import is_large, store
from capsjax.errors import CapsjaxError, argument
from capsjax.runs.assemble import assemble, scene_over, stream
from capsjax.runs.opening import source_of
from capsjax.runs.record import Record
from capsjax.tasks import TASKS


def test_examples(config: ConfigDict, record: Record, data: Any = None) -> tuple[str, Examples]:
    """Describes and gives the examples to score.

    The run's own data, in its place or given as `data`, gives the test split of training. Other
    data gives its test split if it has one, and otherwise all its images.
    """
    own, flag = config.data, argument("data")
    if data is None and not (own.path or own.name):
        raise CapsjaxError(
            f"The run trained on arrays, which it does not store. Give them as {flag}."
        )
    if data is None and own.path and not Path(own.path).exists():
        raise CapsjaxError(f"The run's data is no longer at {own.path}. Point to it with {flag}.")
    source = source_of(config, data, record.first_format)
    parts = {name: part for name, part in source.parts.items() if len(part)}
    if (data is None or "test" not in parts) and (found := _own_test(config, record, source)):
        return found
    if data is None:
        raise CapsjaxError(
            f"The data has changed since training: {source.description}. "
            f"Pass {flag} with the original, or with images that the run has not trained on."
        )
    which = "the test split" if "test" in parts else "all"
    part = parts.get("test") or _joined(list(parts.values()))
    return f"{which} of {source.description}", examples_for(config, record, part)


def _own_test(config: ConfigDict, record: Record, source: Source) -> tuple[str, Examples] | None:
    """Gives the test split of training, if `source` is what the run trained on."""
    if sum(map(len, source.parts.values())) != record.examples:
        return None
    try:
        data, task = assemble(config, source)
    except CapsjaxError:
        return None
    if Record.of(data, task, record.first_format).fingerprint != record.fingerprint:
        return None
    if not len(data.test.labels):
        raise CapsjaxError(f"The run held out no test images. Give some as {argument('data')}.")
    return f"the test split of {data.description}", data.test


def _joined(parts: list[Part]) -> Part:
    if not parts:
        raise CapsjaxError("There are no images to score. Pass at least one.")
    if len(parts) == 1:
        return parts[0]
    labels, ids = (np.concatenate([getattr(x, key) for x in parts]) for key in ("labels", "ids"))
    return Part([x for part in parts for x in part.pictures], labels, ids, task=parts[0].task)


def examples_for(config: ConfigDict, record: Record, part: Part) -> Examples:
    """Prepares new images as the run's test images were, in a scene unless they are scenes."""
    to, task, size = record.preprocessing, record.task, config.data.image_size
    cls = SCENES.get(config.scene.name)
    if cls is None or cls.are_scenes(
        part.task, sizes_of(part.pictures) - {size}, config.scene.side
    ):
        return store(part, task.encode(part), to, is_large(len(part), to))
    to = dataclasses.replace(to, height=size[0], width=size[1])
    task = TASKS.find(cls.source_task)(task.class_names) if cls.source_task else task
    stored = store(part, task.encode(part), to, is_large(len(part), to))
    return scene_over(stored, config, task.num_outputs).test(stream(config, "test scenes"))
