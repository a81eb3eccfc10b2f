"""Findings about how well a model predicts. They ask nothing of its layers."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from capsjax import analysis
from capsjax.analysis.probe import require_one_class
from capsjax.analysis.regression_fit import RegressionFit
from capsjax.analysis.reliability import reliability_from
from capsjax.analysis.report.subject import CHOSEN, Finding, Subject
from capsjax.analysis.thresholds import curves_from
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.runs.folder import RunFolder

# A sentence names three confusions and any that tie with the third, but is hard to read past six.
CONFUSIONS, MOST_CONFUSIONS = 3, 6
LARGEST_ERRORS = 8  # of a regression, which is a table that fits on a phone's screen


def curves(subject: Subject) -> Finding:
    try:
        results = {name: analysis.training_curves(run) for name, run in subject.runs.items()}
    except CapsjaxError as error:  # a run opens without its log
        raise NotApplicable(str(error)) from None
    spread = any(
        "spread_loss" in line
        for run in subject.runs.values()
        for line in RunFolder(run.path).metrics()[:1]
    )
    own = next(iter(results.values()))
    validated = np.flatnonzero(np.isfinite(own.validation_values))
    return {
        "curves": partial(analysis.plot_training_curves, results),
        "spread": spread,
        "own": own,
        "last": validated[-1] if len(validated) else None,
        "validation_examples": RunFolder(subject.run.path).validation_examples(),
    }


def fit(subject: Subject) -> Finding:
    result = RegressionFit(subject.test.labels, subject.scores, np.array(subject.task.mean))
    errors = abs((result.predictions - result.targets) / subject.task.deviation).mean(1)
    return {
        "regression_fit": partial(analysis.plot_regression_fit, result, subject.run.class_names),
        "worst": np.argsort(-errors, kind="stable")[:LARGEST_ERRORS],
    }


def confusion(subject: Subject) -> Finding:
    require_one_class(subject.run)
    counts = np.array(subject.task.confusions(subject.scores, subject.test.labels))
    names = subject.run.class_names
    plot = partial(analysis.plot_confusion_matrix, counts, names)
    return {"confusion": plot, **worst_confusions(counts, names)}


def worst_confusions(counts: np.ndarray, names: Sequence[str]) -> Finding:
    """Lists the most frequent confusions. A tie is listed whole, or if too long, only counted."""
    wrong = counts - np.diag(counts.diagonal())
    least = max(1, np.sort(wrong, None)[-CONFUSIONS:][0])
    tied = np.sum(wrong == least) if np.sum(wrong >= least) > MOST_CONFUSIONS else 0
    pairs = np.argwhere(wrong > least if tied else wrong >= least)
    worst = sorted(
        ((names[i], names[j], wrong[i, j]) for i, j in pairs.tolist()), key=lambda x: -x[2]
    )
    return {"worst": worst, "tied": tied, "times_tied": least}


def thresholds(subject: Subject) -> Finding:
    roc, precision_recall = curves_from(subject.run, subject.scores, subject.test.labels)
    names, ranked = subject.run.class_names, sorted(roc, key=lambda curve: curve.area)
    interval = subject.metrics["classes"][names[ranked[0].label]]["auc_interval"]
    return {
        "roc": partial(analysis.plot_roc_curves, roc, names),
        "precision_recall": partial(analysis.plot_precision_recall_curves, precision_recall, names),
        "ranked": ranked,
        "stands_out": interval and ranked[1:] and interval[1] < ranked[1].area,
    }


def reliability(subject: Subject) -> Finding:
    result = reliability_from(subject.run, subject.scores, subject.test.labels)
    return {
        "reliability": partial(analysis.plot_reliability, result, subject.run.class_names),
        "validation_examples": len(subject.run.validated(keep=False).scores),
    }


def mistakes(subject: Subject) -> Finding:
    if not subject.wrong.any():
        raise NotApplicable("The model makes no mistakes on this split.")
    names = subject.run.class_names
    return {"mistakes": partial(analysis.plot_confident_mistakes, subject.mistakes, names)}


def saliency(subject: Subject) -> Finding:
    images = subject.test.images[subject.chosen[:CHOSEN]]
    result = analysis.saliency(subject.run, images, subject.explained)
    evidence = -np.sort(-abs(result.maps).reshape(len(result.maps), -1))
    in_top_quarter = evidence[:, : evidence.shape[1] // 4].sum(1)
    return {
        "saliency": partial(analysis.plot_saliency, result, subject.run.class_names),
        "count": len(evidence),
        "share": np.mean(in_top_quarter / np.maximum(evidence.sum(1), 1e-12)),
    }
