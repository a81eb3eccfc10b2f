"""Run folders that commit 1bb4cd5 wrote, of every task and from each kind of file.

`expected.json` has what that code made of them. Never write these fixtures again.
"""

import hashlib
import json
import runpy
import shutil

import numpy as np
import pytest
from support import ROOT, metrics, shared, succeeded

import capsjax
from capsjax import analysis

FIXTURES = ROOT / "tests" / "fixtures" / "format_3"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
LEAKY = {"flipped", "list"}  # the release scored mirror images, and a patient spelt P7 beside p7
TINY = FIXTURES.parent / "released" / "tiny.py"


@pytest.fixture(autouse=True)
def beside_their_data(tmp_path_factory, monkeypatch):
    write_all = runpy.run_path(FIXTURES / "datasets.py")["write_all"]
    monkeypatch.chdir(shared(tmp_path_factory, "format_3", write_all))


def digest_of_test_split(run):
    images, labels = analysis.load_test_images(run)
    return hashlib.sha256(b"".join(x.tobytes() for x in (*images, *labels))).hexdigest()


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - LEAKY))
def test_it_scores_evaluates_and_resumes_as_it_did(name, cli, tmp_path):
    folder, expected = shutil.copytree(FIXTURES / name, tmp_path / "run"), EXPECTED[name]
    run = capsjax.load(folder)
    scores = np.asarray(run.scores(expected["new"]))[:3]
    means = scores.reshape(len(scores), -1, scores.shape[-1]).mean(1)
    np.testing.assert_allclose(means, expected["mean_scores"], 1e-4, atol=1e-4)
    measured = json.loads(succeeded(cli("evaluate", folder, "--format=json")))
    assert {key: measured[key] for key in expected["evaluated"]} == pytest.approx(
        expected["evaluated"], 1e-3
    )
    assert digest_of_test_split(run) == expected["test_sha256"]

    flags = (f"--config.{x}" for x in (*expected["overrides"], "num_steps=8"))
    succeeded(cli("train", f"--config={TINY}", f"--workdir={folder}", *flags))
    last = metrics(folder)[-1]
    assert {key: last[key] for key in expected["resumed"]} == pytest.approx(
        expected["resumed"], 5e-3
    )
    assert (folder / "examples.csv").exists()
    run = capsjax.load(folder)
    assert digest_of_test_split(run) == expected["test_sha256"]
    assert len(run.scores(expected["new"])) >= len(scores)


@pytest.mark.parametrize("name", sorted(LEAKY))
def test_what_the_weights_had_seen_is_now_left_out(name, cli, tmp_path):
    folder, expected = shutil.copytree(FIXTURES / name, tmp_path / "run"), EXPECTED[name]
    scorable = capsjax.load(folder).labelled()
    kept = len(scorable.examples.labels)
    assert 0 < kept <= scorable.left_out == expected["evaluated"]["examples"] - kept
    flags = (f"--config.{x}" for x in (*expected["overrides"], "num_steps=8"))
    succeeded(cli("train", f"--config={TINY}", f"--workdir={folder}", *flags))
    assert metrics(folder)[-1]["loss"] == pytest.approx(expected["resumed"]["loss"], 5e-3)
