"""Novelty, rejection and attacks."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, assert_refused, digits, succeeded

import capsjax
from capsjax import analysis
from capsjax.runs.novelty import Calibration


@pytest.mark.parametrize("count", [19, 200])
@pytest.mark.parametrize("signs", [1, 2])
def test_examples_like_the_validation_split_are_rejected_at_the_rate_asked_for(count, signs):
    rng, rates = np.random.default_rng(0), []
    for _ in range(300):
        known = Calibration(0, rng.normal(size=(count, signs)))
        rates.append(known.rejects(known.novelty(rng.normal(size=(100, signs))), 0.1).mean())
    assert np.mean(rates) == pytest.approx(0.1, abs=0.015)


def test_either_sign_alone_makes_an_example_novel():
    known = Calibration(0, np.random.default_rng(0).normal(size=(100, 2)))
    assert known.novelty(np.array([[9, -9], [-9, 9], [-9, -9]])).tolist() == [1, 1, 0]


def test_training_stores_what_the_validation_images_give(tiny_run, copied_run):
    (copied_run / "novelty.json").unlink()
    stored, again = (capsjax.load(x).calibration() for x in (tiny_run, copied_run))
    assert stored.signs.shape == (30, 2) and (copied_run / "novelty.json").exists()
    np.testing.assert_allclose(stored.signs, again.signs, 1e-3, 1e-5)


def test_predict_rejects_noise_and_few_digits(cli, tiny_run, tiny_data, tmp_path):
    noise = (
        np.random.default_rng(0).choice(np.uint8([0, 255]), (20, 7, 7)).repeat(4, 1).repeat(4, 2)
    )
    np.save(file := tmp_path / "x.npy", np.concatenate([noise, np.load(tiny_data)["x_test"]]))
    entries = json.loads(succeeded(cli("predict", tiny_run, file, "--reject=0.1", "--format=json")))
    unknown = np.array([x["class"] == "unknown" for x in entries])
    assert unknown[:20].all() and unknown[20:].mean() < 0.25
    run, scores = capsjax.load(tiny_run), [list(x["scores"].values()) for x in entries]
    assert [x["novelty"] for x in entries] == run.novelty(file).tolist()
    np.testing.assert_allclose(scores, run.scores(file), atol=1e-5)
    assert_refused(cli("predict", tiny_run, file, "--reject=0.01"), "30 validation", "takes 100")
    assert_refused(cli("predict", tiny_run, file, "--reject=5"), "0.05")


def test_a_released_run_without_its_data_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = capsjax.load(shutil.copytree(ROOT / "tests/fixtures/released/folders", "run"))
    with pytest.raises(capsjax.CapsjaxError, match=r"validation images.*run\.calibration"):
        run.novelty(digits((0,), 1)[0])


@pytest.mark.parametrize("kind", ["run", "other"])
def test_attacks_grow_stronger_until_nothing_is_right(report, kind):
    run = capsjax.load(getattr(report, kind))
    images, labels = (x[:40] for x in analysis.load_test_images(run))
    result = analysis.robustness(run, images, labels, [0, 0.1, 1], reject=0.1, steps=15)
    fgsm, pgd, _ = result.accuracy.values()
    assert pgd[0] == pytest.approx(np.mean(run.predict(images) == labels)) and pgd[0] > 0.8
    assert pgd[0] > fgsm[1] >= pgd[1] > pgd[2] == 0
    assert np.isnan(result.caught["pgd"][0]) and result.unnoticed["pgd"][0] == 0
    rejected = run.calibration().rejects(run.novelty(images), 0.1)
    assert result.false_alarms == pytest.approx(rejected.mean())
    if kind == "run":  # whose decoder catches what is far from any digit, unless the attack knows
        assert result.caught["pgd"][2] > 0.9 > 0.5 > result.caught["adaptive"][2]
