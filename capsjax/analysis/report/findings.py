"""Chooses the findings for a run. Each gives what its place in the page's template needs."""

import functools
from collections.abc import Callable

from capsjax.analysis.report import capsules, changed_inputs, examples, predictions
from capsjax.analysis.report.subject import Finding, Subject
from capsjax.analysis.viewpoint import TRANSFORMATIONS
from capsjax.errors import NotApplicable
from capsjax.tasks.classification import Classification
from capsjax.tasks.regression import Regression

Finder = Callable[[Subject], Finding]

OF_ANY_CLASSIFIER: list[Finder] = [
    *(predictions.curves, predictions.confusion, predictions.thresholds),
    *(capsules.changes, capsules.iterations, capsules.entropy),
]
NOT_OF_VOLUMES: list[Finder] = [
    *(predictions.mistakes, predictions.saliency, capsules.reconstructions, capsules.perturbations),
    *(capsules.sliders, capsules.couplings, capsules.steps, capsules.activity),
    *(changed_inputs.equivariance, changed_inputs.scrambling, changed_inputs.attacks),
]
FINDINGS = [*OF_ANY_CLASSIFIER, *NOT_OF_VOLUMES]

# A plot's key in its finding is also the name of its file. They are listed so that a file of the
# user's is noticed before any work is done.
PLOTS = (
    *("curves", "signals", "volumes", "regression_fit", "masks", "worst_masks", "chosen_masks"),
    *("confusion", "roc", "precision_recall", "saliency", "mistakes"),
    *("separation", "reconstructions", "perturbations", "couplings", "class_couplings"),
    *("routing_steps", *TRANSFORMATIONS, "scrambling", "robustness"),
    *("iterations", "entropy", "activity"),
)


def findings_for(subject: Subject) -> list[Finder]:
    """Chooses those that suit the task and the data."""
    to, task = subject.run.record.preprocessing, subject.task
    of_data: list[Finder] = [examples.signals] if to.signal_length else []
    of_data += [examples.volumes] if to.depth else []
    if isinstance(task, Classification):
        rest = map(_refused_for_volumes, NOT_OF_VOLUMES) if to.depth else NOT_OF_VOLUMES
        return [*of_data, *OF_ANY_CLASSIFIER, *rest]
    if isinstance(task, Regression):
        return [*of_data, predictions.curves, predictions.fit]
    return [predictions.curves, *([examples.masks] if task.labels_are_masks else [])]


def _refused_for_volumes(finder: Finder) -> Finder:
    @functools.wraps(finder)
    def refuse(subject: Subject) -> Finding:
        raise NotApplicable("It needs images, and this run takes volumes.")

    return refuse
