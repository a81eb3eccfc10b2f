"""Chooses the findings for a run. Each gives what its place in the page's template needs."""

from collections.abc import Callable

from capsjax.analysis.report import capsules, changed_inputs, examples, predictions
from capsjax.analysis.report.comparison import comparison
from capsjax.analysis.report.subject import Finding, Subject
from capsjax.analysis.viewpoint import TRANSFORMATIONS
from capsjax.tasks.classification import Classification
from capsjax.tasks.regression import Regression

Finder = Callable[[Subject], Finding]

OF_CLASSES: list[Finder] = [
    *(predictions.confusion, predictions.thresholds, predictions.reliability),
    *(capsules.changes, capsules.iterations, capsules.entropy, capsules.activity),
]
OF_SIGNALS: list[Finder] = [
    *(predictions.mistakes, predictions.saliency, capsules.reconstructions, capsules.perturbations),
    *(capsules.couplings, changed_inputs.attacks),
]
OF_IMAGES: list[Finder] = [
    *OF_SIGNALS,
    *(capsules.sliders, capsules.steps, changed_inputs.equivariance, changed_inputs.scrambling),
]

# A plot's key in its finding is also the name of its file. They are listed so that a file of the
# user's is noticed before any work is done.
PLOTS = (
    *("curves", "signals", "volumes", "regression_fit", "masks", "worst_masks", "chosen_masks"),
    *("confusion", "roc", "precision_recall", "reliability", "saliency", "mistakes"),
    *("separation", "reconstructions", "perturbations", "couplings", "class_couplings"),
    *("routing_steps", *TRANSFORMATIONS, "scrambling", "robustness"),
    *("iterations", "entropy", "activity"),
)


def findings_for(subject: Subject) -> list[Finder]:
    """Chooses those that suit the task and the data."""
    noun, task = subject.run.record.preprocessing.noun, subject.task
    chosen: list[Finder] = [predictions.curves, *([comparison] if subject.other else [])]
    if task.labels_are_masks:
        return [*chosen, examples.masks]
    shown: dict[str, list[Finder]] = {"signals": [examples.signals], "volumes": [examples.volumes]}
    if isinstance(task, Classification):
        rest = {"images": OF_IMAGES, "signals": OF_SIGNALS}.get(noun, [])
        return [*chosen, *shown.get(noun, []), *OF_CLASSES, *rest]
    if isinstance(task, Regression):
        rest = [] if noun == "volumes" else [predictions.saliency]
        return [*chosen, *shown.get(noun, []), predictions.fit, *rest]
    return chosen
