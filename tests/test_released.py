"""Run folders, with what the code that wrote them made of them.

Those named format_2 are of that format, which commit 811ae36 wrote. The rest are from 8b76582.
Never write these fixtures again: they stand for what users already have.
"""

import hashlib
import json
import runpy
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from support import ROOT, contents, digits, metrics, shared, succeeded, summary

import capsjax
from capsjax import analysis
from capsjax.layers.rules.dynamic import Dynamic
from capsjax.runs.old_formats.settings import upgraded_summary
from capsjax.tasks.classification import Classification

RELEASED = ROOT / "tests" / "fixtures" / "released"
RUNS = sorted(path.parent.name for path in RELEASED.glob("*/run.json"))
# The releases scored copies of training images in the test splits of these. They are now left out.
WITH_COPIES = "folders", "format_2_folders", "multi_label"


@pytest.fixture(autouse=True)
def beside_their_data(tmp_path_factory, monkeypatch):
    write_all = runpy.run_path(RELEASED / "datasets.py")["write_all"]
    monkeypatch.chdir(shared(tmp_path_factory, "released", write_all))


@pytest.mark.parametrize("name", sorted(set(RUNS) - set(WITH_COPIES)))
def test_a_released_run_scores_evaluates_and_resumes_as_it_did(name, cli, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "run")
    expected, run = json.loads((RELEASED / f"{name}.json").read_text()), capsjax.load(folder)
    if "scores" in expected:
        found, scores = run.scores(digits((0, 1, 2), 5)[0]), expected["scores"]
    else:
        found = run.scores(analysis.load_test_images(run).images[:5])
        scores = expected["test_scores"]
    found = found[:, 8, 7] if found.ndim > 2 else found  # one pixel of each mask
    np.testing.assert_allclose(found, scores, 1e-5, atol=1e-4)

    # With the very command that began it, and then from the folder as this release has left it.
    flags = [*expected["overrides"], f"num_steps={expected['resumed']['step']}"]
    command = (
        "train",
        f"--config={RELEASED}/tiny.py",
        f"--workdir={folder}",
        *(f"--config.{x}" for x in flags),
    )
    for _ in range(2):
        images, labels = analysis.load_test_images(run)
        labels = labels.astype("f") if labels.dtype == float else labels  # as the release had them
        digest = hashlib.sha256(images.tobytes() + labels.tobytes())
        assert digest.hexdigest() == expected["test_sha256"]
        out = succeeded(cli(*command))
        run = capsjax.load(folder)
    assert "already finished" in out
    assert summary(folder)["resumed_from_step"] == (10 if name == "unfinished" else 20)
    last = metrics(folder)[-1]
    assert {key: last[key] for key in expected["resumed"]} == pytest.approx(
        expected["resumed"], 5e-3
    )


@pytest.mark.parametrize("name", WITH_COPIES)
def test_a_released_run_that_scored_copies_resumes_as_it_did_without_them(name, cli, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "run")
    expected, before = json.loads((RELEASED / f"{name}.json").read_text()), summary(folder)
    if "scores" in expected:
        found = capsjax.load(folder).scores(digits((0, 1, 2), 5)[0])
        np.testing.assert_allclose(found, expected["scores"], atol=1e-4)
    flags = (
        f"--config.{x}"
        for x in (*expected["overrides"], f"num_steps={expected['resumed']['step']}")
    )
    succeeded(cli("train", f"--config={RELEASED}/tiny.py", f"--workdir={folder}", *flags))
    assert metrics(folder)[-1]["loss"] == pytest.approx(expected["resumed"]["loss"], 5e-3)
    after = summary(folder)
    assert 0 < after["test_left_out"] == before["test_examples"] - after["test_examples"]


def test_a_released_run_gets_probabilities_and_is_changed_only_when_they_are_asked_for(tmp_path):
    folder = shutil.copytree(RELEASED / "format_2_best", tmp_path / "run")
    run, before = capsjax.load(folder), contents(folder)
    measured = run.evaluate(*(test := analysis.load_test_images(run)))
    assert measured["accuracy"] == summary(folder)["test_accuracy"] and contents(folder) == before
    errors = (
        capsjax.load(folder).probabilities(test.images) - np.eye(len(run.class_names))[test.labels]
    )
    assert measured["brier"] == pytest.approx((errors**2).sum(1).mean() / 2)
    assert (folder / "probabilities.npz").exists()


def test_a_run_records_each_version_that_has_trained_it(tiny_run, cli, tmp_path):
    def versions(folder):
        return json.loads((folder / "run.json").read_text())["versions"]

    now = {"capsjax": capsjax.__version__, "jax": jax.__version__}
    assert versions(tiny_run) == [now]
    folder = shutil.copytree(RELEASED / "cnn", tmp_path / "run")
    for steps in (21, 22):
        flags = f"--workdir={folder}", f"--config.num_steps={steps}"
        succeeded(cli("train", f"--config={folder}/config.json", *flags))
        assert versions(folder) == [{"capsjax": "0.1.0", "jax": None}, now]


def test_a_released_summary_of_two_classes_gives_them_by_name():
    old = {"test_sensitivity": 1.0, "test_specificity": 0.47, "test_specificity_interval": [0, 1]}
    new = upgraded_summary(old, Classification(("cancer", "normal")))
    assert (new["test_sensitivity[cancer]"], new["test_sensitivity[normal]"]) == (0.47, 1.0)
    assert new["test_sensitivity[cancer]_interval"] == [0, 1]


def test_a_released_run_is_not_scored_on_its_training_images(cli, tmp_path):
    folder, more = RELEASED / "folders", shutil.copytree("scans", tmp_path / "scans")
    Image.fromarray(np.full((28, 28), 99, np.uint16)).save(more / "0" / "new.png")
    result = cli("evaluate", folder, "--data", more, "--format=json")
    held = sum(map(len, json.loads((folder / "splits.json").read_text()).values()))
    assert 0 < json.loads(succeeded(result))["examples"] <= held + 1 and "Leaving out" in result.err


def test_a_released_run_of_a_users_rule_keeps_the_switches_that_it_had(tmp_path):
    class Biased(Dynamic):
        use_bias: bool = True  # which the release turned off

    capsjax.register_routing("biased", Biased)
    file = shutil.copytree(RELEASED / "crop", tmp_path / "run") / "config.json"
    file.write_text(file.read_text().replace('"dynamic"', '"biased"'))
    images = digits((0, 1, 2), 5)[0]
    expected = json.loads((RELEASED / "crop.json").read_text())["scores"]
    np.testing.assert_allclose(capsjax.train(file, file.parent).scores(images), expected, atol=1e-4)
