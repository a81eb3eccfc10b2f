import json
import shutil

import numpy as np
import pytest
from support import ROOT, assert_refused, contents, digits, metrics, succeeded, summary

import capsjax
from capsjax.data import sampler
from capsjax.training import loop

FIXTURES = ROOT / "tests" / "fixtures"


def test_a_finished_run_is_reported_and_left_alone(train, copied_run):
    before = contents(copied_run)
    out = succeeded(train("log_every_steps=7", workdir=copied_run))
    assert "already finished" in out
    assert f"{summary(copied_run)['test_accuracy']:.2%}" in out
    assert contents(copied_run) == before


def test_a_run_is_extended_even_if_its_data_has_moved(train, copied_run, tiny_data, tmp_path):
    moved = shutil.copy(tiny_data, tmp_path / "moved.npz")
    out = succeeded(train("num_steps=72", workdir=copied_run, data=moved))
    assert "from 60 to 72 steps" in out and "schedule is recomputed" in out
    assert (summary(copied_run)["steps"], summary(copied_run)["resumed_from_step"]) == (72, 60)
    assert [line["step"] for line in metrics(copied_run)] == list(range(4, 73, 4))


def test_a_run_stopped_after_its_last_step_is_finished_off(train, copied_run, tiny_run):
    (copied_run / "summary.json").unlink()
    assert_refused(train("num_steps=50", workdir=copied_run), "already at step 60")
    succeeded(train(workdir=copied_run))
    assert summary(copied_run) == {
        **summary(tiny_run),
        "resumed_from_step": 60,
        "step_seconds": None,
    }


def test_checkpoints_go_by_time_unless_steps_are_given(train, tmp_path, monkeypatch):
    for seconds, expected in [(3600, {"60"}), (0, {"48", "56", "60"})]:
        monkeypatch.setattr(loop, "SAVE_SECONDS", seconds)
        succeeded(train("checkpoint_every_steps=None", workdir=tmp_path / str(seconds)))
        assert {x.name for x in (tmp_path / str(seconds) / "checkpoints").iterdir()} == expected


def test_starts_from_another_runs_weights_with_new_classes(train, tiny_run, tmp_path):
    images, labels = digits((3, 4), 60)
    np.savez(tmp_path / "other.npz", x_train=images, y_train=labels)
    overrides = f"init_from={tiny_run}", "num_steps=1", "learning_rate=1e-9"
    assert "afresh: classes/weights" in succeeded(train(*overrides, data=tmp_path / "other.npz"))
    new, old = (
        capsjax.load(x).variables["params"]["primary"] for x in (tmp_path / "run", tiny_run)
    )
    np.testing.assert_allclose(new["kernel"], old["kernel"], atol=1e-7)


def test_a_run_keeps_its_stored_splits_whatever_a_new_cut_would_give(
    train, cli, copied_run, monkeypatch
):
    monkeypatch.setitem(sampler.STREAMS, "validation", 99)
    out = succeeded(cli("evaluate", copied_run, "--split=validation", "--format=json"))
    assert json.loads(out)["accuracy"] == summary(copied_run)["validation_accuracy"]
    assert "Resuming from step 60" in succeeded(train("num_steps=61", workdir=copied_run))


def test_a_newer_format_asks_for_an_upgrade(copied_run):
    (copied_run / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(capsjax.CapsjaxError, match="Upgrade"):
        capsjax.load(copied_run)


def test_an_edited_config_is_noticed(copied_run):
    file = copied_run / "config.json"
    file.write_text(file.read_text().replace('"class_dim": 4', '"class_dim": 5'))
    with pytest.raises(capsjax.CapsjaxError, match="does not fit"):
        capsjax.load(copied_run)


def test_a_format_1_run_opens_whole(cli, tiny_data, tmp_path):
    """Never write this fixture again: it stands for the folders that users already have."""
    folder = shutil.copytree(FIXTURES / "format_1", tmp_path / "run")
    scores = capsjax.load(folder).scores(digits((0, 1, 2), 5)[0])
    expected = json.loads((FIXTURES / "format_1_scores.json").read_text())
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    result = json.loads(succeeded(cli("evaluate", folder, "--data", tiny_data, "--format=json")))
    assert result["accuracy"] == summary(folder)["test_accuracy"]
    flags = f"--config.data.path={tiny_data}", "--config.num_steps=64", f"--workdir={folder}"
    succeeded(cli("train", f"--config={folder}/config.json", *flags))
    assert summary(folder)["resumed_from_step"] == 60
    assert [line["step"] for line in metrics(folder)] == list(range(4, 65, 4))
