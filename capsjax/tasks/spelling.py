"""Translates between a task's labels and the form in which a program gives and gets them."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from capsjax.data import mask_files
from capsjax.data.source import Part
from capsjax.tasks.base import Task
from capsjax.tasks.classification import Classification
from capsjax.tasks.regression import Regression
from capsjax.tasks.segmentation import Segmentation


@singledispatch
def predictions(task: Task, scores: np.ndarray) -> Any:
    """Gives what `Run.predict` does."""
    return task.predict(scores)


@predictions.register
def _(task: Regression, scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if task.num_outputs == 1 else scores


@singledispatch
def adopted(task: Task, part: Part, given: np.ndarray) -> Part:
    """Respells labels that a program has `given` in the form of `predictions`."""
    return part


@adopted.register
def _(task: Classification, part: Part, given: np.ndarray) -> Part:
    """Indices stand for classes, where no class has a number for its name."""
    are_indices = given.dtype.kind in "ui" and given.ndim == 1
    if not are_indices or any(name.lstrip("-").isdecimal() for name in task.class_names):
        return part
    names = {str(index): name for index, name in enumerate(task.class_names)}
    return replace(part, labels=np.array([names.get(x, x) for x in part.labels.tolist()]))


@adopted.register
def _(task: Segmentation, part: Part, given: np.ndarray) -> Part:
    """Indices stand for classes, where those are colours."""
    codes = np.array([mask_files.code_of(name) for name in task.class_names])
    are_indices = part.labels.ndim == 3 and 0 <= given.min() <= given.max() < len(codes)
    if codes.max() < mask_files.COLOUR or not are_indices:
        return part
    return replace(part, labels=codes[part.labels.astype(int)])
