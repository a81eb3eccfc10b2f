"""Findings about images that are moved, scrambled or attacked."""

from functools import partial

import numpy as np

from capsjax import analysis
from capsjax.analysis.attacks import Robustness
from capsjax.analysis.probe import require_one_class
from capsjax.analysis.report.subject import Finding, Subject
from capsjax.analysis.viewpoint import TRANSFORMATIONS
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run

EPSILONS = (0, 0.03, 0.1, 0.3)  # the second is usual for photos, and the last for digits
# The attacks pass each image through the network and back some 250 times. So they take no more
# images than fit in this `Anatomy.work`, which is about ten seconds on a CPU.
ATTACKED, FEWEST_ATTACKED, ATTACK_WORK = 96, 32, 2e9


def equivariance(subject: Subject) -> Finding:
    results = {kind: subject.of_each(analysis.equivariance, kind) for kind in TRANSFORMATIONS}
    plots = {kind: partial(analysis.plot_equivariance, x) for kind, x in results.items()}
    return {**plots, "results": results}


def scrambling(subject: Subject) -> Finding:
    tiles = range(2, 1 + min(4, *subject.run.image_shape[:2]))
    if not tiles:
        raise NotApplicable("The images are too small to cut into tiles.")
    results = subject.of_each(analysis.scrambling, tiles)
    return {"scrambling": partial(analysis.plot_scrambling, results), "results": results}


def attacks(subject: Subject) -> Finding:
    require_one_class(subject.run)
    work = max(x.anatomy.work + x.anatomy.frozen_work for x in subject.runs.values())
    count = min(len(subject.sample.labels), ATTACKED, int(ATTACK_WORK / work))
    if len(subject.sample.labels) < FEWEST_ATTACKED:
        raise NotApplicable(f"It takes at least {FEWEST_ATTACKED} images. Raise --examples.")
    if count < FEWEST_ATTACKED:
        raise NotApplicable("Attacks on so large a network take long. Call analysis.robustness.")

    def first(run: Run, images: np.ndarray, labels: np.ndarray) -> Robustness:
        return analysis.robustness(run, images[:count], labels[:count], EPSILONS)

    results = subject.of_each(first)
    return {"robustness": partial(analysis.plot_robustness, results), "results": results}
