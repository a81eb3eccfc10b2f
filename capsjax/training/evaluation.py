"""Scores a split during training, counting each image exactly once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from capsjax.data.dataset import Examples
from capsjax.data.labels import class_sizes, matching, name_of
from capsjax.errors import warn
from capsjax.training.devices import local_batch
from capsjax.training.steps import Batch, State, Values

PICTURES = 12


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    predictions: np.ndarray
    images: np.ndarray  # a few, from all over the split
    reconstructions: np.ndarray | None  # of those


def evaluate(
    step: Callable[[State, Batch], Values], state: State, split: Examples, batch_size: int
) -> Evaluation:
    size = len(split.labels)
    shown = np.unique(np.linspace(0, size - 1, PICTURES).astype(int))
    parts = []
    for start in range(0, size, batch_size):
        rows = np.arange(start, start + batch_size)  # the last image fills the last batch
        values = jax.device_get(step(state, local_batch(split, rows.clip(max=size - 1))))
        order = np.argsort(values.pop("positions"))[: size - start]
        part = {name: value[order] for name, value in values.items()}
        if "reconstructions" in part:
            part["reconstructions"] = part["reconstructions"][np.isin(rows[: len(order)], shown)]
        parts.append(part)
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    predictions, rebuilt = whole.pop("predictions"), whole.pop("reconstructions", None)
    metrics = {name: float(value.mean(dtype=np.float64)) for name, value in whole.items()}
    metrics.update(accuracies(split.labels, predictions))
    return Evaluation(metrics, predictions, split.images[shown], rebuilt)


def accuracies(labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Balanced accuracy is a mean, over the classes in `labels`, of accuracy on their images."""
    right, counts = matching(labels, predictions), class_sizes(labels)
    hits = np.bincount(labels, right) if labels.ndim == 1 else labels[right].sum(0)
    shares = hits[counts > 0] / counts[counts > 0] if counts.any() else right
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(shares.mean())}


def majority_baseline(labels: np.ndarray) -> float:
    """The accuracy of always answering with the commonest class, or set of classes."""
    return float(np.unique(labels, axis=0, return_counts=True)[1].max() / len(labels))


def warn_if_one_class(
    labels: np.ndarray, predictions: np.ndarray, class_names: tuple[str, ...]
) -> None:
    if majority_baseline(predictions) == 1 > majority_baseline(labels):
        name = name_of(predictions[0], class_names)
        warn(
            f"Every prediction is the one class {name!r}. Train for longer, "
            "lower the learning rate, or draw classes evenly with --config.data.balanced=true."
        )
