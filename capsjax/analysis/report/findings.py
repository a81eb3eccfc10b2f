"""Each finding gives the figures and values that its place in the page's template needs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from capsjax import analysis
from capsjax.analysis.attacks import Robustness
from capsjax.analysis.drawing import as_rgb, mosaic, panels, short, show, styled
from capsjax.analysis.mask_overlays import SHOWN, SHOWN_SIDE, SHOWN_VOLUMES, overlays_of
from capsjax.analysis.outcomes import rank_mistakes
from capsjax.analysis.probe import require_images, require_one_class, rule_of
from capsjax.analysis.regression_fit import RegressionFit
from capsjax.analysis.report.embedding import picture_uri
from capsjax.analysis.report.sliders import sliders_for
from capsjax.analysis.report.subject import CHOSEN, Subject
from capsjax.analysis.routing_effect import SIGNIFICANCE, mcnemar_p_value
from capsjax.analysis.steps import VIEWS, shown_classes, support_pictures
from capsjax.analysis.thresholds import curves_from
from capsjax.analysis.viewpoint import TRANSFORMATIONS
from capsjax.data.mask_classes import indices_in
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.runs.folder import RunFolder
from capsjax.runs.run import Run
from capsjax.tasks.assessment import confusions
from capsjax.tasks.classification import Classification
from capsjax.tasks.regression import Regression

Finding = dict[str, Any]  # a matplotlib figure's key is also the name of its file
# A sentence names three confusions and any that tie with the third, but is hard to read past six.
CONFUSIONS, MOST_CONFUSIONS = 3, 6
EPSILONS = (0, 0.03, 0.1, 0.3)  # the second is usual for photos, and the last for digits
# The attacks pass each image through the network and back some 250 times. So they take no more
# images than fit in this `Anatomy.work`, which is about ten seconds on a CPU.
ATTACKED, FEWEST_ATTACKED, ATTACK_WORK = 96, 32, 2e9
SIGNALS = 9  # three rows of curves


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
    return {"curves": analysis.plot_training_curves(results), "spread": spread}


def signals(subject: Subject) -> Finding:
    rows = list(dict.fromkeys([*subject.chosen, *subject.spread(SIGNALS)]))[:SIGNALS]
    said = (subject.spelt(x) for x in subject.task.predict(subject.scores[rows]))
    titles = [
        f"signal {row}: is {short(subject.label_of(row), 18)}, said {short(x, 18)}"
        for row, x in zip(rows, said, strict=True)
    ]
    return {"signals": analysis.plot_signals(subject.test.images[rows], titles)}


def fit(subject: Subject) -> Finding:
    result = RegressionFit(subject.test.labels, subject.scores, np.array(subject.task.mean))
    errors = abs((result.predictions - result.targets) / subject.task.deviation).mean(1)
    rows = np.argsort(-errors, kind="stable")[:SHOWN]
    return {
        "regression_fit": analysis.plot_regression_fit(result, subject.run.class_names),
        "worst": [(x, subject.label_of(x), subject.spelt(result.predictions[x])) for x in rows],
    }


def masks(subject: Subject) -> Finding:
    run, dice, (pictures, given) = (
        subject.run,
        subject.statistics["dice"],
        subject.examples.originals,
    )
    count = SHOWN_VOLUMES if run.record.preprocessing.depth else SHOWN
    order = np.argsort(dice, kind="stable")[: np.sum(~np.isnan(dice)) or None]
    spread = order[np.unique(np.linspace(0, len(order) - 1, count).round().astype(int))]
    chosen = {"worst_masks": order[:count], "masks": spread}
    if subject.named:
        chosen["chosen_masks"] = np.array(subject.named)
    figures = {}
    for key, rows in chosen.items():
        true = [indices_in(given[row], subject.task.classes) for row in rows]
        overlays = overlays_of(run, pictures, true, dice, rows, subject.resize)
        figures[key] = analysis.plot_worst_masks(overlays, run.class_names)
    return figures


@styled
def volumes(subject: Subject) -> Finding:
    rows = subject.chosen[:SHOWN]
    said = (subject.spelt(x) for x in subject.task.predict(subject.scores[rows]))
    titles = [
        f"volume {row}\nis {short(subject.label_of(row))}\nsaid {short(x)}"
        for row, x in zip(rows, said, strict=True)
    ]
    views = [np.split(as_rgb(subject.test.images[row], SHOWN_SIDE), 3, 1) for row in rows]
    figure, ((axes,),) = panels(1, 1, (0.5 + 1.15 * len(rows), 4.2))
    show(axes, list(zip(*views, strict=True)), titles, side=SHOWN_SIDE)
    return {"volumes": figure}


def confusion(subject: Subject) -> Finding:
    require_one_class(subject.run)
    counts, names = (
        np.array(confusions(subject.task, subject.scores, subject.test.labels)),
        subject.run.class_names,
    )
    return {
        "confusion": analysis.plot_confusion_matrix(counts, names),
        **worst_confusions(counts, names),
    }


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
    run = subject.run
    roc, precision_recall = curves_from(run, subject.scores, subject.test.labels)
    return {
        "roc": analysis.plot_roc_curves(roc, run.class_names),
        "precision_recall": analysis.plot_precision_recall_curves(
            precision_recall, run.class_names
        ),
    }


def saliency(subject: Subject) -> Finding:
    result = analysis.saliency(subject.run, subject.test.images[subject.chosen[:CHOSEN]])
    return {"saliency": analysis.plot_saliency(result, subject.run.class_names)}


def mistakes(subject: Subject) -> Finding:
    result = rank_mistakes(subject.run, *subject.test, subject.scores)
    return {"mistakes": analysis.plot_confident_mistakes(result, subject.run.class_names)}


def reconstructions(subject: Subject) -> Finding:
    run, images = subject.run, subject.test.images[subject.spread(12)]
    if subject.multiple:
        return {
            "separation": analysis.plot_separation(
                analysis.separation(run, images), run.class_names
            )
        }
    result = analysis.reconstructions(run, images)
    return {"reconstructions": analysis.plot_reconstructions(result, run.class_names)}


def perturbations(subject: Subject) -> Finding:
    result = analysis.perturbations(subject.run, subject.sample.images[0])
    name = subject.run.class_names[result.label]
    return {"perturbations": analysis.plot_perturbations(result), "name": name}


def sliders(subject: Subject) -> Finding:
    return sliders_for(subject.run, subject.test.images[subject.chosen])


def couplings(subject: Subject) -> Finding:
    run, alike = subject.run, subject.task.matching(subject.test.labels, subject.sample.labels[0])
    _require_choice(subject)
    peers = subject.test.images[alike][: len(subject.sample.labels)]
    finding: Finding = {"name": subject.label_of(subject.chosen[0])}
    for key, images, title in (
        ("couplings", subject.sample.images[:1], f"one image of {short(finding['name'])}"),
        ("class_couplings", peers, f"mean of {len(peers):,} images of {short(finding['name'])}"),
    ):
        results = {f"Trained: {title}": analysis.mean_couplings(run, images)}
        results["Untrained"] = analysis.mean_couplings(subject.untrained, images)
        finding[key] = analysis.plot_coupling_graph(results, run.class_names)
    return finding


def steps(subject: Subject) -> Finding:
    names = subject.run.class_names
    results = [analysis.routing_steps(subject.run, x) for x in subject.test.images[subject.chosen]]
    images = [
        {
            "names": [names[index] for index in shown_classes(result)],
            "scores": result.scores[:, shown_classes(result)].astype(float).round(3).tolist(),
            "pictures": [picture_uri(mosaic(rows)) for rows in support_pictures(result)],
        }
        for result in results
    ]
    return {
        "routing_steps": analysis.plot_routing_steps(results[0], names),
        "images": images,
        "views": VIEWS,
        "grid": results[0].by_capsule.shape[2:],
        "averaging": rule_of(subject.run).averages,
    }


def equivariance(subject: Subject) -> Finding:
    return {
        kind: analysis.plot_equivariance(subject.of_each(analysis.equivariance, kind))
        for kind in TRANSFORMATIONS
    }


def scrambling(subject: Subject) -> Finding:
    require_images(subject.run)
    tiles = range(2, 1 + min(4, *subject.run.image_shape[:2]))
    if not tiles:
        raise NotApplicable("The images are too small to cut into tiles.")
    results = subject.of_each(analysis.scrambling, tiles)
    falls = [(name, result.fall[1]) for name, result in results.items()]
    return {"scrambling": analysis.plot_scrambling(results), "falls": falls}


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
    return {"robustness": analysis.plot_robustness(results), "own": next(iter(results.values()))}


def changes(subject: Subject) -> Finding:
    _require_choice(subject)
    images, labels = subject.routing_sample
    shares = analysis.routing_changes(subject.run, images, labels)
    changed, mended, broken, right, right_if_equal = (round(x * len(labels)) for x in shares)
    p_value = mcnemar_p_value(mended, broken)
    return {
        "images": len(labels),
        "changed": changed,
        "mended": mended,
        "broken": broken,
        "right": right,
        "right_if_equal": right_if_equal,
        "p_value": p_value,
        "significant": p_value < SIGNIFICANCE,
    }


def iterations(subject: Subject) -> Finding:
    result = analysis.accuracy_by_iterations(subject.run, *subject.routing_sample)
    return {"iterations": analysis.plot_accuracy_by_iterations(result), "images": result.images}


def entropy(subject: Subject) -> Finding:
    images = subject.sample.images
    results = {"trained": analysis.entropy_by_iteration(subject.run, images)}
    results["untrained"] = analysis.entropy_by_iteration(subject.untrained, images)
    return {"entropy": analysis.plot_entropy_by_iteration(results, len(subject.run.class_names))}


def activity(subject: Subject) -> Finding:
    result = analysis.capsule_activity(subject.run, subject.sample.images)
    return {"activity": analysis.plot_capsule_activity(result)}


def _require_choice(subject: Subject) -> None:
    if rule_of(subject.run).equal_couplings:
        raise NotApplicable("Under uniform routing, every child couples equally to every class.")


FINDINGS: list[Callable[[Subject], Finding]] = [
    *(curves, confusion, thresholds, mistakes, saliency, reconstructions, perturbations, sliders),
    *(couplings, steps, equivariance, scrambling, attacks),
    *(changes, iterations, entropy, activity),
]


# The names of all their figures, so that a file of the user's is noticed before any work is done.
FIGURES = (
    *(
        "curves",
        "signals",
        "volumes",
        "regression_fit",
        "masks",
        "worst_masks",
        "chosen_masks",
        "confusion",
    ),
    *("roc", "precision_recall", "saliency", "mistakes", "separation", "reconstructions"),
    *("perturbations", "couplings", "class_couplings", "routing_steps", *TRANSFORMATIONS),
    *("scrambling", "robustness", "iterations", "entropy", "activity"),
)


OF_VOLUMES = curves, confusion, thresholds, changes, iterations, entropy


def _not_of_volumes(finding: Callable[[Subject], Finding]) -> Callable[[Subject], Finding]:
    @functools.wraps(finding)
    def refuse(subject: Subject) -> Finding:
        raise NotApplicable("It needs images, and this run takes volumes.")

    return refuse


def findings_for(subject: Subject) -> list[Callable[[Subject], Finding]]:
    """Chooses those that suit the task and the data."""
    to = subject.run.record.preprocessing
    of_data: list[Any] = [signals] if to.signal_length else [volumes] if to.depth else []
    if isinstance(subject.task, Classification) and to.depth:
        return [*of_data, *(x if x in OF_VOLUMES else _not_of_volumes(x) for x in FINDINGS)]
    if isinstance(subject.task, Classification):
        return [*of_data, *FINDINGS]
    if isinstance(subject.task, Regression):
        return [*of_data, curves, fit]
    return [curves, masks] if subject.task.labels_are_masks else [curves]
