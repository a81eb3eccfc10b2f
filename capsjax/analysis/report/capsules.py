"""Findings about a model's capsules, its routing and its decoder."""

from functools import partial

import numpy as np

from capsjax import analysis
from capsjax.analysis.drawing import mosaic, short
from capsjax.analysis.probe import rule_of
from capsjax.analysis.report.embedding import picture_uri
from capsjax.analysis.report.sliders import sliders_for
from capsjax.analysis.report.subject import Finding, Subject
from capsjax.analysis.routing_effect import SIGNIFICANCE, mcnemar_p_value
from capsjax.analysis.steps import VIEWS, RoutingSteps, shown_classes, support_pictures
from capsjax.errors import NotApplicable

REDRAWN = 12  # images, which fill the width of the page


def reconstructions(subject: Subject) -> Finding:
    run, rows = subject.run, subject.spread(REDRAWN)
    images, names = subject.test.images[rows], run.class_names
    if subject.multiple:
        plot = partial(analysis.plot_separation, analysis.separation(run, images), names)
        return {"separation": plot, "rows": rows}
    result, inputs = analysis.reconstructions(run, images), np.asarray(run.preprocess(images))
    return {
        "reconstructions": partial(analysis.plot_reconstructions, result, names),
        "rows": rows,
        "error": np.mean((result.redrawn - inputs) ** 2),
        "error_of_mean": inputs.var(0).mean(),
    }


def perturbations(subject: Subject) -> Finding:
    each = []
    for image in subject.test.images[subject.offered]:
        result = analysis.perturbations(subject.run, image)
        changes = abs(result.images[:, -1] - result.images[:, 0]).reshape(len(result.pose), -1)
        each.append(
            {
                "plot": partial(analysis.plot_perturbations, result),
                "name": subject.run.class_names[result.label],
                "order": np.argsort(-changes.mean(1), kind="stable"),
            }
        )
    return {"perturbations": each[0]["plot"], "each": each}


def sliders(subject: Subject) -> Finding:
    return sliders_for(subject.run, subject.test.images[subject.offered])


def couplings(subject: Subject) -> Finding:
    run, alike = subject.run, subject.task.matching(subject.test.labels, subject.sample.labels[0])
    _require_choice(subject)
    peers = subject.test.images[alike][: len(subject.sample.labels)]
    finding: Finding = {"peers": len(peers)}
    for key, images, title in (
        (
            "couplings",
            subject.sample.images[:1],
            f"{run.record.preprocessing.noun[:-1]} {subject.chosen[0]}",
        ),
        ("class_couplings", peers, f"the class {short(subject.label_of(subject.chosen[0]))}"),
    ):
        trained = analysis.mean_couplings(run, images)
        results = {f"Trained, on {title}": trained}
        results["Untrained"] = analysis.mean_couplings(subject.untrained, images)
        finding[key] = partial(analysis.plot_coupling_graph, results, run.class_names)
        finding.setdefault("values", trained.values)
    votes = np.bincount(finding["values"].argmax(1))
    return finding | {"favourite": run.class_names[votes.argmax()], "followers": votes.max()}


def steps(subject: Subject) -> Finding:
    run, images = subject.run, subject.test.images[subject.offered]
    results = [analysis.routing_steps(run, x) for x in images]
    first_bits = analysis.entropy_by_iteration(run, images[:1])[0]
    return {
        "routing_steps": partial(analysis.plot_routing_steps, results[0], run.class_names),
        "images": [_for_stepper(subject, *x) for x in zip(subject.offered, results, strict=True)],
        "views": VIEWS,
        "grid": results[0].by_capsule.shape[2:],
        "averaging": rule_of(run).averages,
        "starts_equal": np.isclose(first_bits, np.log2(len(run.class_names))),
    }


def _for_stepper(subject: Subject, row: int, result: RoutingSteps) -> Finding:
    scores = result.scores[:, shown_classes(result)]
    return {
        "row": row,
        "names": [subject.run.class_names[index] for index in shown_classes(result)],
        "scores": [[f"{x:.2f}" for x in iteration] for iteration in scores],
        "highest": int(scores[-1].argmax()),
        "pictures": [picture_uri(mosaic(rows)) for rows in support_pictures(result)],
    }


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
    return {"iterations": partial(analysis.plot_accuracy_by_iterations, result), "result": result}


def entropy(subject: Subject) -> Finding:
    images, classes = subject.sample.images, len(subject.run.class_names)
    results = {"trained": analysis.entropy_by_iteration(subject.run, images)}
    results["untrained"] = analysis.entropy_by_iteration(subject.untrained, images)
    return {
        "entropy": partial(analysis.plot_entropy_by_iteration, results, classes),
        "bits": results["trained"][-1],
        "most": np.log2(classes),
    }


def activity(subject: Subject) -> Finding:
    result = analysis.capsule_activity(subject.run, subject.sample.images)
    return {"activity": partial(analysis.plot_capsule_activity, result), "result": result}


def _require_choice(subject: Subject) -> None:
    if rule_of(subject.run).equal_couplings:
        raise NotApplicable("Under uniform routing, every child couples equally to every class.")
