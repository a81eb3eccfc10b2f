"""A medical study: cross-validation, then probabilities and a threshold for the class to find."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from support import TINY, assert_refused, digits, normal, shared, succeeded, summary

import capsjax
from capsjax import analysis
from capsjax.tasks.probabilities import Platt, threshold_for

IMAGES, DIGITS = digits((4, 9), 400)
NAMES = np.where(DIGITS == 4, "cancer", "normal")
TEST = IMAGES[300:], NAMES[300:]
KEYS = {"model.name": "linear", "num_steps": 30, "data.validation_fraction": 0.3}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def build(folder):
        arrays = {"x_train": IMAGES[:300], "y_train": NAMES[:300]}
        np.savez(folder / "scans.npz", **arrays, x_test=TEST[0], y_test=TEST[1])
        options = {"folds": 2, "metrics": ["sensitivity"], "overrides": KEYS}
        capsjax.sweep(TINY, folder / "sweep", folder / "scans.npz", **options)

    return shared(tmp_path_factory, "two_classes", build)


@pytest.fixture
def fold(study):
    return study / "sweep" / "fold=0of2+seed=0"


def evaluated(cli, *arguments):
    return json.loads(succeeded(cli("evaluate", *arguments, "--format=json")))


def test_unless_one_is_named_both_classes_are_given_by_name(cli, study, fold):
    run, measured = capsjax.load(fold), evaluated(cli, fold)
    recalls = [measured["classes"][name]["recall"] for name in ("cancer", "normal")]
    assert recalls[0] != recalls[1] and measured["positive_class"] == "normal"
    assert [summary(fold)[f"test_sensitivity[{x}]"] for x in ("cancer", "normal")] == recalls
    texts = [
        succeeded(cli("evaluate", fold)),
        succeeded(cli("train", f"--config={fold / 'config.json'}", f"--workdir={fold}")),
        *((study / "sweep" / f"results.{x}").read_text() for x in ("md", "tex")),
    ]
    for text in map(str.lower, texts):
        assert "sensitivity for cancer" in text and "sensitivity for normal" in text
        assert not re.search(r"^[ |]*(sensitivity|specificity|f1)(?! for)", text, re.M)
    assert [x.label for x in analysis.precision_recall_curves(run, *TEST)] == [0, 1]
    named = evaluated(cli, fold, "--positive-class=cancer")
    assert [named["sensitivity"], named["specificity"]] == recalls
    assert_refused(cli("evaluate", fold, "--positive-class=tumour"), "cancer, normal")


def test_a_fold_is_called_a_fold_and_the_files_own_test_split_can_be_reached(cli, study, fold):
    data = "--data", study / "scans.npz"
    for flags in (), (*data, "--split=fold"):
        measured = evaluated(cli, fold, *flags)
        assert measured["data"].startswith("fold 0 of 2") and measured["examples"] == 150
        assert measured["brier"] == pytest.approx(summary(fold)["test_brier"], 1e-4)
    for flags in data, ("--split=test",):
        measured = evaluated(cli, fold, *flags)
        assert measured["data"].startswith("the test split") and measured["examples"] == 100


def test_probabilities_are_stored_and_an_older_run_gets_them_from_its_data(study, fold, tmp_path):
    expected = capsjax.load(fold).probabilities(TEST[0])
    np.testing.assert_allclose(expected.sum(1), 1)
    brier = metrics.brier_score_loss(TEST[1] == "cancer", expected[:, 0])
    assert capsjax.load(fold).evaluate(*TEST)["brier"] == pytest.approx(brier)

    moved = shutil.copytree(fold, tmp_path / "run")
    config = moved / "config.json"
    config.write_text(config.read_text().replace("scans.npz", "gone.npz"))
    np.testing.assert_array_equal(capsjax.load(moved).probabilities(TEST[0]), expected)
    (moved / "probabilities.npz").unlink()
    with pytest.raises(capsjax.CapsjaxError, match=r"run\.calibration\(data\)"):
        capsjax.load(moved).probabilities(TEST[0])
    assert capsjax.load(moved).evaluate(*TEST)["brier"] is None
    capsjax.load(moved).calibration(study / "scans.npz")
    np.testing.assert_allclose(capsjax.load(moved).probabilities(TEST[0]), expected, atol=1e-4)


def test_a_threshold_reaches_its_sensitivity_and_is_the_same_everywhere(cli, fold, tmp_path):
    assert_refused(cli("evaluate", fold, "--threshold=0.2"), "--positive-class=cancer")
    flags = "--positive-class=cancer", "--sensitivity=0.98"
    assert_refused(cli("evaluate", fold, flags[0], "--sensitivity=98"), "0.9 for 90%")
    assert_refused(cli("evaluate", fold, flags[0], "--threshold=nan"), "from 0 to 1")
    usual, chosen = (evaluated(cli, fold, "--split=validation", *x) for x in (flags[:1], flags))
    assert usual["sensitivity"] < 0.98 <= chosen["sensitivity"] and chosen["sensitivity_interval"]

    run, threshold = capsjax.load(fold, "cancer"), chosen["threshold"]
    found = run.probabilities(TEST[0])[:, 0] >= threshold
    assert run.threshold(0.98) == threshold
    assert (run.predict(TEST[0], threshold=threshold) == 0).tolist() == found.tolist()
    assert (
        run.evaluate(*TEST, threshold=threshold)["sensitivity"] == found[TEST[1] == "cancer"].mean()
    )
    np.save(file := tmp_path / "new.npy", TEST[0])
    out = succeeded(
        cli("predict", fold, file, flags[0], f"--threshold={threshold}", "--format=csv")
    )
    rows = list(csv.DictReader(out.splitlines()))
    assert [x["class"] == "cancer" for x in rows] == found.tolist()
    assert [float(x["probability_cancer"]) >= threshold for x in rows] == found.tolist()


def test_a_sweep_is_the_mean_of_its_runs_and_counts_what_any_of_them_saw(cli, study, tmp_path):
    model, folder = capsjax.load(study / "sweep"), study / "sweep"
    mean = np.mean([capsjax.load(x).scores(TEST[0]) for x in folder.glob("fold=*")], 0)
    np.testing.assert_allclose(model.scores(TEST[0]), mean, atol=1e-6)
    np.save(file := tmp_path / "new.npy", TEST[0])
    entries = json.loads(succeeded(cli("predict", folder, file, "--format=json")))
    np.testing.assert_allclose([list(x["scores"].values()) for x in entries], mean, atol=1e-6)
    measured = evaluated(cli, folder, "--data", study / "scans.npz")
    assert measured["accuracy"] == np.mean(mean.argmax(1) == (TEST[1] == "normal"))
    assert analysis.roc_curves(model, *TEST)[0].area == pytest.approx(measured["auc"])

    trained = [len(x.labelled(split="train").examples.labels) for x in model.members]
    assert model.evaluate(IMAGES, NAMES)["left_out"] >= sum(trained) > 200
    for command in ("report", folder), ("export", folder, tmp_path / "x"):
        assert_refused(cli(*command), "is a sweep", "fold=0of2")


@pytest.mark.parametrize("classes", [2, 5])
def test_probabilities_are_the_true_ones_where_those_are_known(classes):
    """The scores are too timid, need not sum to 1, and take rare classes for common ones."""
    rng, logits = np.random.default_rng(0), 2 * normal(0, 6000, classes)
    true = special.softmax(logits - np.arange(classes) / 2, 1)
    present = rng.multinomial(1, true).astype(bool)
    scores = special.softmax(logits / 3, 1) * rng.uniform(0.9, 1.6, (6000, 1)) / 1.6
    found = Platt.fitted(scores[:3000], present[:3000], True).probabilities(scores[3000:])
    assert abs(found - true[3000:]).mean() < 0.03 < 0.1 < abs(scores - true).mean()


def test_noise_and_a_few_right_answers_give_no_certainty():
    present = np.eye(2, dtype=bool)[np.arange(400) % 4 // 3]
    scores = np.random.default_rng(0).uniform(size=(400, 2))
    for given in scores, scores - 0.3 * scores * present:  # the second rank worse than chance
        found = Platt.fitted(given, present, True).probabilities(scores)
        assert abs(found[:, 1] - 0.25).mean() < 0.03
    sure = 0.01 + 0.98 * present[:6]
    assert 0.75 < Platt.fitted(sure, present[:6], True).probabilities(sure).max() < 0.95


def test_a_threshold_lies_in_the_gap_below_the_last_example_that_it_must_find():
    probabilities, positive = np.array([0.9, 0.7, 0.5, 0.42, 0.4, 0.1]), np.arange(6) % 3 < 2
    found = [threshold_for(x, probabilities, positive) for x in (0.25, 0.5, 0.51, 1)]
    assert found == [0.8, 0.6, 0.41, 0.25]
