import csv
import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import assert_refused, assessed, digits, succeeded, summary

import capsjax
from capsjax.tasks.classification import Classification
from capsjax.tasks.intervals import over_runs, wilson
from capsjax.tasks.probabilities import Platt


def noisy(seed, count, classes):
    """Gives scores with many ties, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    return (1 + rng.integers(8, size=(count, classes)) + 3 * np.eye(classes)[labels]) / 16, labels


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_are_scikit_learns(classes):
    (scores, labels), task = noisy(0, 200, classes), Classification(tuple("abcd"[:classes]))
    weights = np.random.default_rng(1).integers(4, size=(3, 200)).astype(float)
    found, said = task.estimates(task.statistics(scores, labels), weights), scores.argmax(1)
    for draw, weight in enumerate(weights):
        options = {"sample_weight": weight, "average": "binary" if classes == 2 else "macro"}
        pairs = [(labels == k, scores[:, k], said == k) for k in range(classes)]
        if classes == 2:
            pairs = [(labels == 1, scores[:, 1] / scores.sum(1), said == 1)]
        expected = {
            "accuracy": metrics.accuracy_score(labels, said, sample_weight=weight),
            "sensitivity": metrics.recall_score(labels, said, **options),
            "f1": metrics.f1_score(labels, said, **options),
            "auc": np.mean(
                [metrics.roc_auc_score(y, x, sample_weight=weight) for y, x, _ in pairs]
            ),
            "specificity": np.mean([np.average(~x[~y], weights=weight[~y]) for y, _, x in pairs]),
        }
        assert {name: found[name][draw] for name in expected} == pytest.approx(expected)


def test_an_interval_is_as_wide_as_theory_says_and_copies_in_a_group_do_not_narrow_it():
    (scores, labels), task = (
        noisy(0, 400, 2),
        Classification(("a", "b"), platt=Platt(1, (0, 0), True)),
    )
    alone = assessed(task, scores, labels)
    reach = 1.96 * np.sqrt(alone["accuracy"] * (1 - alone["accuracy"]) / 400)
    assert np.ptp(alone["accuracy_interval"]) == pytest.approx(2 * reach, 0.1)
    copies = scores.repeat(9, 0), labels.repeat(9)
    loose, grouped = assessed(task, *copies), assessed(task, *copies, np.arange(400).repeat(9))
    for key in (f"{metric.name}_interval" for metric in task.metrics):
        assert np.ptp(grouped[key]) == pytest.approx(np.ptp(alone[key]), 0.1)
        assert np.ptp(loose[key]) == pytest.approx(np.ptp(alone[key]) / 3, 0.15)


def test_a_perfect_score_is_not_given_as_certain():
    labels, task = np.arange(40) % 2, Classification(("a", "b"))
    measured = assessed(task, np.eye(2)[labels], labels)
    for name, trials in (("accuracy", 40), ("sensitivity", 20)):
        expected = stats.binomtest(trials, trials).proportion_ci(method="wilson")
        assert measured[f"{name}_interval"] == pytest.approx(list(expected))
    assert measured["auc_interval"] is None
    grouped = assessed(task, np.eye(2)[labels], labels, np.arange(40) // 8)
    assert grouped["accuracy_interval"] == pytest.approx(wilson(1, 5))
    assert assessed(task, np.eye(2)[labels], labels, np.zeros(40))["accuracy_interval"] is None


def test_the_interval_over_folds_allows_for_their_shared_training_images():
    reach = 2.776445 * np.sqrt((1 / 5 + 1 / 4) * 2.5)  # Student's t at 4 degrees of freedom
    assert over_runs([1, 2, 3, 4, 5], 5) == pytest.approx([3 - reach, 3 + reach], abs=1e-5)


def test_a_run_gives_each_prediction_and_the_metrics_that_follow_from_them(train, cli, tmp_path):
    images, labels = digits((4, 9), 200)
    names, groups = np.where(labels == 4, "=ill", "well"), np.arange(200) // 5
    np.savez(data := tmp_path / "two.npz", x=images, y=names, groups=groups)
    keys = "data.positive_class==ill", "data.test_fraction=0.4", "num_steps=20"
    assert "The positive class is '=ill'" in succeeded(train(*keys, data=data))
    run, file = tmp_path / "run", tmp_path / "again.csv"
    rows = list(csv.DictReader((run / "predictions.csv").read_text().splitlines()))
    assert list(rows[0])[:6] == [
        "example",
        "group",
        "label",
        "prediction",
        "score_=ill",
        "score_well",
    ]
    tested = [int(row["example"]) for row in rows]
    assert tested == json.loads((run / "splits.json").read_text())["test"]
    assert [row["label"] == "'=ill" for row in rows] == (labels[tested] == 4).tolist()
    found = [row["prediction"] == "'=ill" for row in rows if row["label"] == "'=ill"]
    assert summary(run)["test_sensitivity"] == pytest.approx(np.mean(found))
    assert summary(run)["test_sensitivity"] != summary(run)["test_specificity"]

    measured = json.loads(succeeded(cli("evaluate", run, "--format=json", "--predictions", file)))
    direct = capsjax.load(run).evaluate(images[tested], names[tested], groups=groups[tested])
    assert measured["groups"] == direct["groups"] == len(rows) / 5
    for key in ("auc", "f1", "accuracy_interval", "specificity_interval"):
        assert measured[key] == direct[key] == pytest.approx(summary(run)[f"test_{key}"])
    again = list(csv.DictReader(file.read_text().splitlines()))
    assert [x["prediction"] for x in again] == [x["prediction"] for x in rows]
    assert_refused(cli("evaluate", run, "--predictions", file), "--force")
    assert_refused(
        train("data.positive_class=ill", data=data, workdir=tmp_path / "b"), "=ill, well"
    )
