"""Each part of the page: the figures and values that its place in the template needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from capsjax import analysis
from capsjax.analysis.drawing import mosaic, short
from capsjax.analysis.outcomes import rank_mistakes
from capsjax.analysis.probe import require_one_class, rule_of
from capsjax.analysis.report.embedding import picture_uri
from capsjax.analysis.report.sliders import sliders_for
from capsjax.analysis.report.subject import Subject
from capsjax.analysis.steps import VIEWS, shown_classes, support_pictures
from capsjax.analysis.viewpoint import TRANSFORMATIONS
from capsjax.data.labels import matching
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.layers.rules import Averaging, Uniform
from capsjax.models.build import loss_name
from capsjax.training.assessment import count_confusions

Part = dict[str, Any]  # a matplotlib figure's key is also the name of its file


def curves(subject: Subject) -> Part:
    try:
        results = {name: analysis.training_curves(run) for name, run in subject.runs.items()}
    except CapsjaxError as error:  # a run opens without its log
        raise NotApplicable(str(error)) from None
    spread = any(loss_name(run.config) == "spread" for run in subject.runs.values())
    return {"curves": analysis.plot_training_curves(results), "spread": spread}


def confusion(subject: Subject) -> Part:
    require_one_class(subject.run)
    counts, names = count_confusions(subject.test.labels, subject.scores), subject.run.class_names
    wrong = counts - np.diag(counts.diagonal())
    worst = zip(*np.unravel_index(np.argsort(-wrong, None)[:3], wrong.shape), strict=True)
    return {
        "confusion": analysis.plot_confusion_matrix(counts, names),
        "worst": [(names[i], names[j], wrong[i, j]) for i, j in worst if wrong[i, j]],
    }


def mistakes(subject: Subject) -> Part:
    result = rank_mistakes(*subject.test, subject.scores, subject.run.record.label_counts)
    return {"mistakes": analysis.plot_confident_mistakes(result, subject.run.class_names)}


def reconstructions(subject: Subject) -> Part:
    run, images = subject.run, subject.test.images[subject.spread(12)]
    if run.record.label_counts.multiple:
        return {
            "separation": analysis.plot_separation(
                analysis.separation(run, images), run.class_names
            )
        }
    result = analysis.reconstructions(run, images)
    return {"reconstructions": analysis.plot_reconstructions(result, run.class_names)}


def perturbations(subject: Subject) -> Part:
    result = analysis.perturbations(subject.run, subject.sample.images[0])
    name = subject.run.class_names[result.label]
    return {"perturbations": analysis.plot_perturbations(result), "name": name}


def sliders(subject: Subject) -> Part:
    return sliders_for(subject.run, subject.test.images[subject.chosen])


def couplings(subject: Subject) -> Part:
    run, alike = subject.run, matching(subject.test.labels, subject.sample.labels[0])
    _require_choice(subject)
    peers = subject.test.images[alike][: len(subject.sample.labels)]
    part: Part = {"name": subject.label_of(subject.chosen[0])}
    for key, images, title in (
        ("couplings", subject.sample.images[:1], f"one image of {short(part['name'])}"),
        ("class_couplings", peers, f"mean of {len(peers):,} images of {short(part['name'])}"),
    ):
        results = {f"Trained: {title}": analysis.mean_couplings(run, images)}
        results["Untrained"] = analysis.mean_couplings(subject.untrained, images)
        part[key] = analysis.plot_coupling_graph(results, run.class_names)
    return part


def steps(subject: Subject) -> Part:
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
        "averaging": issubclass(rule_of(subject.run), Averaging),
    }


def equivariance(subject: Subject) -> Part:
    return {
        kind: analysis.plot_equivariance(subject.of_each(analysis.equivariance, kind))
        for kind in TRANSFORMATIONS
    }


def scrambling(subject: Subject) -> Part:
    tiles = range(2, 1 + min(4, *subject.run.image_shape[:2]))
    if not tiles:
        raise NotApplicable("The images are too small to cut into tiles.")
    results = subject.of_each(analysis.scrambling, tiles)
    falls = [(name, result.fall[1]) for name, result in results.items()]
    return {"scrambling": analysis.plot_scrambling(results), "falls": falls}


def changes(subject: Subject) -> Part:
    _require_choice(subject)
    return analysis.routing_changes(subject.run, *subject.sample)._asdict()


def iterations(subject: Subject) -> Part:
    result = analysis.accuracy_by_iterations(subject.run, *subject.sample)
    return {"iterations": analysis.plot_accuracy_by_iterations(result)}


def entropy(subject: Subject) -> Part:
    images = subject.sample.images
    results = {"trained": analysis.entropy_by_iteration(subject.run, images)}
    results["untrained"] = analysis.entropy_by_iteration(subject.untrained, images)
    return {"entropy": analysis.plot_entropy_by_iteration(results, len(subject.run.class_names))}


def activity(subject: Subject) -> Part:
    result = analysis.capsule_activity(subject.run, subject.sample.images)
    return {"activity": analysis.plot_capsule_activity(result)}


def _require_choice(subject: Subject) -> None:
    if rule_of(subject.run) is Uniform:
        raise NotApplicable("Under uniform routing, every child couples equally to every class.")


PARTS: list[Callable[[Subject], Part]] = [
    *(curves, confusion, mistakes, reconstructions, perturbations, sliders, couplings, steps),
    *(equivariance, scrambling, changes, iterations, entropy, activity),
]
