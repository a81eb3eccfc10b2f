"""A trained model's figures on labelled data, class by class."""

from typing import Any

import numpy as np
from sklearn import metrics

from capsjax.data.labels import SINGLE, LabelCounts, multi_hot
from capsjax.training.evaluation import accuracies, majority_baseline, warn_if_one_class


def count_confusions(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return metrics.confusion_matrix(labels, scores.argmax(-1), labels=range(scores.shape[1]))


def assess(
    labels: np.ndarray,
    scores: np.ndarray,
    class_names: tuple[str, ...],
    counts: LabelCounts = SINGLE,
) -> dict[str, Any]:
    """A figure that is undefined, such as the recall of an absent class, is None."""
    predictions = counts.predict(scores)
    warn_if_one_class(labels, predictions, class_names)
    present, said = (multi_hot(x, len(class_names)).T for x in (labels, predictions))
    classes: dict[str, dict[str, Any]] = {}
    for index, name in enumerate(class_names):
        right = (present[index] & said[index]).sum()
        examples, chosen = present[index].sum(), said[index].sum()
        ranked = 0 < examples < len(labels)
        classes[name] = {
            "examples": int(examples),
            "precision": float(right / chosen) if chosen else None,
            "recall": float(right / examples) if examples else None,
            "auc": metrics.roc_auc_score(present[index], scores[:, index]) if ranked else None,
        }
    areas = [figures["auc"] for figures in classes.values() if figures["auc"] is not None]
    return {
        "examples": len(labels),
        **accuracies(labels, predictions),
        "majority_baseline": majority_baseline(labels),
        "auc": float(np.mean(areas)) if areas else None,
        "classes": classes,
        "confusion_matrix": None if counts.multiple else count_confusions(labels, scores).tolist(),
    }
