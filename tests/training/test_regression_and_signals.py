"""Regression, signals and floats on made-up data, from training to every command."""

import base64
import csv
import io
import json
import re
import shutil

import jax
import numpy as np
import pytest
from sklearn import metrics
from support import (
    TINY,
    assert_refused,
    normal,
    saved_state,
    shared,
    succeeded,
    summary,
    write_table,
)

import capsjax
from capsjax import analysis
from capsjax.cli import main
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model
from capsjax.tasks.assessment import metrics_of
from capsjax.tasks.regression import Regression

SMALL = {
    "model.block_channels": "16,16",
    "model.block_kernels": "9,5",
    "model.block_strides": "2,1",
}
SMALL |= {"model.primary_types": 4, "model.fast": False, "learning_rate": 0.02, "num_steps": 150}
SMALL |= {"augment.zoom": 0.0, "augment.contrast": 0.0, "augment.brightness": 0.0}
FLAGS = ["--config=signals", *(f"--config.{key}={value}" for key, value in SMALL.items())]


def waves(count, seed=0):
    """Gives waves of about 1,000 volts, and for each its cycles, and its height in kilovolts."""
    rng = np.random.default_rng(seed)
    cycles, height, phase = rng.uniform([3, 0.5, 0], [9, 1.5, 7], (count, 3)).T[..., None]
    signals = 1000 * height * np.sin(2 * np.pi * cycles * np.linspace(0, 1, 48) + phase)
    return signals + 5000, np.c_[1000 * cycles, height]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def build(folder):
        signals, targets = waves(300)
        np.savez(folder / "waves.npz", x=signals, y=targets)
        flags = (
            *FLAGS,
            f"--config.data.path={folder / 'waves.npz'}",
            "--config.checkpoint_every_steps=75",
        )
        assert main(["train", *flags, f"--workdir={folder / 'run'}"]) == 0

    return shared(tmp_path_factory, "regression", build)


def test_it_learns_several_targets_in_their_own_units(study, cli):
    run, (signals, targets) = capsjax.load(study / "run"), waves(50, 1)
    predicted = run.predict(signals)
    assert min(metrics.r2_score(targets, predicted, multioutput="raw_values")) > 0.9
    measured = run.evaluate(signals, targets)
    assert measured["mae"] == pytest.approx(metrics.mean_absolute_error(targets, predicted), 1e-4)
    mean = np.broadcast_to(run.task.mean, targets.shape)
    assert measured["mean_baseline_rmse"] == pytest.approx(
        metrics.root_mean_squared_error(targets, mean)
    )
    again = json.loads(succeeded(cli("evaluate", run.path, "--format=json")))
    assert again["rmse"] == pytest.approx(run.summary["test_rmse"], 1e-4)
    assert "predicting the mean" in succeeded(cli("evaluate", run.path))


def test_predict_report_and_export(study, cli, tmp_path, assert_readable):
    run, signals = capsjax.load(study / "run"), waves(3, 1)[0]
    np.savetxt(tmp_path / "new.csv", signals, delimiter=",")
    result = cli("predict", run.path, tmp_path / "new.csv", "--format=csv")
    header, *rows = csv.reader(io.StringIO(succeeded(result)))
    assert header == ["path", "value_target_0", "value_target_1"] and result.err == ""
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), run.predict(signals), 1e-5)
    np.save(tmp_path / "millivolts.npy", 1000 * signals)
    assert "same units" in cli("predict", run.path, tmp_path / "millivolts.npy").err
    assert_refused(cli("predict", run.path, tmp_path / "new.csv", "--invert"), "--invert")

    flags = "--output", tmp_path / "page.html", "--figures", tmp_path, "--explain=target_1"
    succeeded(cli("report", run.path, *flags, "--compare", run.path))
    assert "Neither is measurably better" in (tmp_path / "page.html").read_text()
    assert {x.stem for x in tmp_path.glob("*.png")} == {
        "curves",
        "signals",
        "regression_fit",
        "saliency",
    }
    assert "need no scaling" in succeeded(cli("export", run.path, tmp_path / "model"))
    model = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    np.testing.assert_allclose(model.call(run.preprocess(signals)), run.predict(signals), 1e-4)
    assert_readable(tmp_path / "page.html")


def test_a_map_shows_what_raises_the_chosen_target_and_no_fit_counts_a_training_signal(study):
    run, signals = capsjax.load(study / "run"), waves(300)[0]
    tall = signals[np.argsort(signals.std(1))[-3:]]
    result = analysis.saliency(run, tall, "target_1")
    np.testing.assert_allclose(result.predictions, run.predict(tall)[:, 1], 1e-4)
    hidden = tall.copy()
    hidden[:, :7] = np.median(tall, 1, keepdims=True)  # the one patch that has the first sample
    np.testing.assert_allclose(
        result.maps[:, 0, 0], result.predictions - run.predict(hidden)[:, 1], atol=1e-4
    )
    fit = analysis.regression_fit(run, *waves(300))
    assert len(fit.targets) == run.evaluate(*waves(300))["examples"] < 100


def test_it_resumes_exactly(study, cli, tmp_path):
    run = shutil.copytree(study / "run", tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "150")
    (run / "summary.json").unlink()
    out = succeeded(cli("train", f"--config={run / 'config.json'}", f"--workdir={run}"))
    assert "Resuming from step 75" in out and "standardised by its training mean" in out
    jax.tree.map(np.testing.assert_array_equal, saved_state(run), saved_state(study / "run"))
    assert summary(run)["test_rmse"] == summary(study / "run")["test_rmse"]


@pytest.mark.slow
def test_signals_are_classified_and_their_report_draws_curves(cli, tmp_path, assert_readable):
    signals, targets = waves(120)
    kept = abs(targets[:, 0] - 6000) > 500
    table = np.c_[targets[:, 0] > 6000, signals][kept]
    np.savetxt(tmp_path / "waves.tsv", table, delimiter="\t")
    flags = *FLAGS, f"--config.data.path={tmp_path / 'waves.tsv'}", "--config.model.routing=uniform"
    succeeded(cli("train", *flags, f"--workdir={tmp_path / 'run'}"))
    assert summary(tmp_path / "run")["test_accuracy"] > 0.9
    succeeded(
        cli(
            "report",
            tmp_path / "run",
            "--examples=32",
            "--data",
            tmp_path / "waves.tsv",
            "--split=train",
        )
    )
    page = (tmp_path / "run" / "report.html").read_text()
    assert 'id="signals"' in page and "Scrambled" not in page
    drawings = [base64.b64decode(x).decode() for x in re.findall(r'svg\+xml;base64,([^"]+)', page)]
    words = re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page + "".join(drawings), flags=re.S)
    assert "signal 0" in words and not re.search(
        r"pixel|border|(?<!--)image(?!/)|caught", words, re.I
    )
    assert_readable(tmp_path / "run" / "report.html")


def test_floats_of_many_channels_are_learned_and_redrawn():
    labels = np.arange(120) % 2
    images = 300 + 20 * normal(0, 120, 14, 14, 6)
    images[..., 5] = -2 + 1e-3 * (
        labels[:, None, None] + normal(1, 120, 14, 14) / 4
    )  # lost in bytes
    run = capsjax.train(TINY, data=(images, labels), overrides={"loss.reconstruction_weight": 0.01})
    assert run.summary["test_accuracy"] == 1
    assert run.reconstructions(images[:2])[0, ..., 5].mean() < -0.1  # which a sigmoid cannot draw


@pytest.mark.parametrize("name", ["capsnet", "matrix", "efficient", "cnn"])
def test_every_network_takes_signals_and_regresses(name):
    config = capsjax.load_config("custom", {"model.name": name, "model.fast": False})
    config.model.stem_channels = (4,)
    model = build_model(config, 3, signals=True, regresses=True)
    anatomy = dissect(model, (90, 1, 2), 3)
    kernels = jax.tree.leaves_with_path(anatomy.variables["params"])
    assert {x.shape[1] for path, x in kernels if path[-1].key == "kernel" and x.ndim == 4} == {1}
    assert anatomy.output.logits is None and ("readout" in anatomy.variables["params"]) == (
        name != "cnn"
    )


def test_weighted_metrics_are_scikit_learns():
    targets, weights = 1e4 + normal(0, 40, 2).astype(float), np.abs(normal(1, 2, 40)).astype(float)
    predicted, task = targets + normal(2, 40, 2) / [2, 5], Regression(("a", "b"))
    found = task.estimates(task.statistics(predicted, targets), weights)
    judges = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    for name, judge in zip(("rmse", "mae", "r2"), judges, strict=True):
        expected = [judge(targets, predicted, sample_weight=x) for x in weights]
        assert found[name] == pytest.approx(expected)
    assert metrics_of(task, task.statistics(predicted, 0 * targets + 0.1))["r2"] is None


def test_large_targets_keep_their_digits(tmp_path):
    levels = np.arange(60) * 4
    images = np.uint8(
        levels[:, None, None] + np.random.default_rng(0).integers(9, size=(60, 14, 14))
    )
    times = 1.7e9 + levels / 8
    run = capsjax.train(
        TINY, tmp_path, (images, times), overrides={"model.name": "cnn", "model.cnn_channels": (4,)}
    )
    assert run.summary["test_rmse"] < 4 and abs(run.predict(images) - times).mean() < 4
    rows = np.loadtxt(tmp_path / "predictions.csv", delimiter=",", skiprows=1)
    assert rows[:, 1].tolist() == times[rows[:, 0].astype(int)].tolist()
    assert np.mean((rows[:, 2] - rows[:, 1]) ** 2) ** 0.5 == pytest.approx(
        run.summary["test_rmse"], 1e-2
    )


def test_a_column_key_may_come_with_data_from_python(tmp_path):
    file = write_table(
        tmp_path / "x.csv", ([n % 2 + 1, *np.int32(9 * normal(n, 14))] for n in range(20))
    )
    keys = {
        "data.label_column": "first",
        "data.signals": True,
        "num_steps": 1,
        "model.padding": "SAME",
    }
    assert capsjax.train(TINY, data=file, overrides=keys).class_names == ["1", "2"]
