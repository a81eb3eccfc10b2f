"""A trained model's figures on labelled data, class by class."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

from capsjax.data.assemble import decode
from capsjax.data.dataset import Split
from capsjax.data.sources import open_source
from capsjax.errors import CapsjaxError
from capsjax.training.evaluation import accuracies, majority_baseline, warn_if_one_class
from capsjax.training.resolve import load_data
from capsjax.training.run import Run


def test_data(run: Run, path: str | None = None) -> tuple[str, Split]:
    """A description and the images to score.

    The run's own data, here or moved to `path`, gives the test split of training. Other data
    gives its test split if it has one, and otherwise all its images.
    """
    own, record = run.config.data, run.record
    if path is None and own.path and not Path(own.path).exists():
        raise CapsjaxError(f"The run's data is no longer at {own.path}. Point to it with --data.")
    source = open_source(own.name, path or own.path)
    parts = {name: part for name, part in source.parts.items() if len(part)}
    if path is None or "test" not in parts:
        names = {name for part in parts.values() for name in part.labels.tolist()}
        if (sum(map(len, parts.values())), names) == (record.examples, set(record.class_names)):
            data = load_data(run.config, source)
            if data.fingerprint() == record.fingerprint:
                return f"the test split of {source.description}", data.test
        if path is None:
            raise CapsjaxError(
                f"The data has changed since training: {source.description}. "
                "Pass --data with the original, or with images that the run has not trained on."
            )
    chosen = [parts["test"]] if "test" in parts else parts.values()
    splits = [decode(part, record.preprocessing, record.class_names) for part in chosen]
    which = "the test split" if "test" in parts else "all"
    return f"{which} of {source.description}", Split(
        *map(np.concatenate, zip(*splits, strict=True))
    )


def count_confusions(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return metrics.confusion_matrix(labels, scores.argmax(-1), labels=range(scores.shape[1]))


def assess(labels: np.ndarray, scores: np.ndarray, class_names: tuple[str, ...]) -> dict[str, Any]:
    """A figure that is undefined, such as the recall of an absent class, is None."""
    predictions = scores.argmax(-1)
    warn_if_one_class(labels, predictions, class_names)
    confusion = count_confusions(labels, scores)
    classes: dict[str, dict[str, Any]] = {}
    for index, name in enumerate(class_names):
        right = confusion[index, index]
        examples, chosen = confusion[index].sum(), confusion[:, index].sum()
        ranked = 0 < examples < len(labels)
        classes[name] = {
            "examples": int(examples),
            "precision": float(right / chosen) if chosen else None,
            "recall": float(right / examples) if examples else None,
            "auc": metrics.roc_auc_score(labels == index, scores[:, index]) if ranked else None,
        }
    areas = [figures["auc"] for figures in classes.values() if figures["auc"] is not None]
    return {
        "examples": len(labels),
        **accuracies(labels, predictions),
        "majority_baseline": majority_baseline(labels),
        "auc": float(np.mean(areas)) if areas else None,
        "classes": classes,
        "confusion_matrix": confusion.tolist(),
    }
