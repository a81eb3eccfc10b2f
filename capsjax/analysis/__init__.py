"""Measurements of a trained run, and their plots: all that `capsjax report` shows.

A measurement takes a run from `capsjax.load`, and images as `Run.predict` does. It returns NumPy
arrays, or raises `NotApplicable`. Its `plot_*` function turns those into a matplotlib figure.
One that takes labels leaves out the examples that the weights have seen, as `Run.evaluate` does.
"""

from capsjax.analysis.attacks import plot_robustness, robustness
from capsjax.analysis.coupling import entropy, mean_couplings, plot_coupling_graph
from capsjax.analysis.curves import plot_training_curves, training_curves
from capsjax.analysis.mask_overlays import plot_worst_masks, worst_masks
from capsjax.analysis.objects import plot_objects
from capsjax.analysis.occlusion import plot_saliency, saliency
from capsjax.analysis.outcomes import (
    confident_mistakes,
    confusion_matrix,
    plot_confident_mistakes,
    plot_confusion_matrix,
    plot_reconstructions,
    reconstructions,
)
from capsjax.analysis.perturbation import perturbations, plot_perturbations
from capsjax.analysis.probe import counting_seen, load_test_images, untrained
from capsjax.analysis.regression_fit import plot_regression_fit, regression_fit
from capsjax.analysis.reliability import plot_reliability, reliability
from capsjax.analysis.routing_effect import (
    accuracy_by_iterations,
    capsule_activity,
    entropy_by_iteration,
    plot_accuracy_by_iterations,
    plot_capsule_activity,
    plot_entropy_by_iteration,
    routing_changes,
)
from capsjax.analysis.scrambled import plot_scrambling, scrambling
from capsjax.analysis.separation import plot_separation, separation
from capsjax.analysis.signal_curves import plot_signals
from capsjax.analysis.steps import plot_routing_steps, routing_steps
from capsjax.analysis.thresholds import (
    plot_precision_recall_curves,
    plot_roc_curves,
    precision_recall_curves,
    roc_curves,
)
from capsjax.analysis.viewpoint import equivariance, plot_equivariance
from capsjax.errors import NotApplicable

__all__ = [
    "NotApplicable",
    "accuracy_by_iterations",
    "capsule_activity",
    "confident_mistakes",
    "confusion_matrix",
    "counting_seen",
    "entropy",
    "entropy_by_iteration",
    "equivariance",
    "load_test_images",
    "mean_couplings",
    "perturbations",
    "plot_accuracy_by_iterations",
    "plot_capsule_activity",
    "plot_confident_mistakes",
    "plot_confusion_matrix",
    "plot_coupling_graph",
    "plot_entropy_by_iteration",
    "plot_equivariance",
    "plot_objects",
    "plot_perturbations",
    "plot_precision_recall_curves",
    "plot_reconstructions",
    "plot_regression_fit",
    "plot_reliability",
    "plot_robustness",
    "plot_roc_curves",
    "plot_routing_steps",
    "plot_saliency",
    "plot_scrambling",
    "plot_separation",
    "plot_signals",
    "plot_training_curves",
    "plot_worst_masks",
    "precision_recall_curves",
    "reconstructions",
    "regression_fit",
    "reliability",
    "robustness",
    "roc_curves",
    "routing_changes",
    "routing_steps",
    "saliency",
    "scrambling",
    "separation",
    "training_curves",
    "untrained",
    "worst_masks",
]
