"""What run.json says of a run's data and task: all that using the model needs."""

import dataclasses
from typing import Any

import flax.linen as nn
import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.preprocess import Preprocessing
from capsjax.data.stored import pieces_of
from capsjax.models.options import build_model
from capsjax.runs.old_formats.pixels import preprocessing_from
from capsjax.runs.old_formats.settings import upgraded_record
from capsjax.tasks import TASKS, Task
from capsjax.tasks.multi_label import MultiLabel

FORMAT_VERSION = 4
SAMPLED = 1000  # training images, which show their range of brightness well enough


@dataclasses.dataclass(frozen=True)
class Record:
    """Using a run needs this and its config, and none of its data.

    Attributes:
      examples: in all splits, whether used or not.
      brightness: the range of the training images' `Preprocessing.levels`.
      first_format: the format in which the run began, which only `old_formats` acts on.
    """

    task: Task
    preprocessing: Preprocessing
    fingerprint: str
    examples: int
    brightness: tuple[float, float]
    first_format: int = FORMAT_VERSION

    @classmethod
    def of(cls, data: Dataset, task: Task, first_format: int = FORMAT_VERSION) -> "Record":
        size, examples = len(data.train.labels), int(np.count_nonzero(data.planned.table["split"]))
        sample = data.draw(np.arange(0, size, 1 + size // SAMPLED))
        levels = np.concatenate([data.preprocessing.levels(x["images"]) for x in pieces_of(sample)])
        brightness = float(levels.min()), float(levels.max())
        return cls(
            task,
            data.preprocessing,
            data.fingerprint(task.class_names),
            examples,
            brightness,
            first_format,
        )

    def to_json(self) -> dict[str, Any]:
        fields, task = dataclasses.asdict(self), stored_form(self.task)
        names = task.pop("class_names")
        return {"format_version": FORMAT_VERSION, "class_names": names, **fields, "task": task}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        fields = upgraded_record(fields)
        return cls(
            task=task_from({**fields["task"], "class_names": fields["class_names"]}),
            preprocessing=preprocessing_from(fields["preprocessing"]),
            **_with_tuples({x.name: fields[x.name] for x in dataclasses.fields(cls)[2:]}),
        )


def network_for(config: ConfigDict, task: Task, to: Preprocessing) -> nn.Module:
    """Builds the config's network, as the task and the data need it."""
    of_data: Any = {"signals": bool(to.signal_length), "bounded": not to.keeps_floats}
    of_data |= {"volumes": bool(to.depth), "full_size": to.windowed, "known_sides": to.sides}
    if isinstance(task, MultiLabel) and task.wants_sigmoid(config.model.loss):
        of_data["sigmoid"] = True
    return build_model(config, task.num_outputs, **of_data, **task.network_fields)


def stored_form(task: Task) -> dict[str, Any]:
    fields = {x.name: getattr(task, x.name) for x in dataclasses.fields(task) if x.repr}
    return {"name": TASKS.name_of(type(task)), **fields}


def task_from(stored: dict[str, Any]) -> Task:
    fields = _with_tuples(stored)
    return TASKS.find(fields.pop("name"))(**fields)


def _with_tuples(fields: Any) -> dict[str, Any]:
    return {key: tuple(x) if isinstance(x, list) else x for key, x in dict(fields).items()}
