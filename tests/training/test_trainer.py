import json

import jax
import numpy as np
import pytest
from support import (
    digits,
    load_path,
    metrics,
    relative_error,
    saved_state,
    steps_for,
    succeeded,
    summary,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import capsjax
from capsjax import load_config
from capsjax.ops.kernels.fast_or_plain import known_platform
from capsjax.training.devices import local_batch


def test_a_tiny_network_learns_and_scores_every_test_image(tiny_run, tiny_data):
    measured = summary(tiny_run)
    with np.load(tiny_data) as data:
        right = capsjax.load(tiny_run).predict(data["x_test"]) == data["y_test"]
    assert measured["test_accuracy"] == right.mean() > 0.9
    assert (measured["test_examples"], measured["steps"]) == (101, 60)
    assert (measured["devices"], measured["resumed_from_step"]) == (jax.device_count(), 0)
    assert measured["validation_accuracy"] == metrics(tiny_run)[-1]["validation_accuracy"]


def test_the_run_folder(tiny_run):
    assert sorted(path.name for path in (tiny_run / "checkpoints").iterdir()) == ["40", "50", "60"]
    lines = metrics(tiny_run)
    assert [line["step"] for line in lines] == list(range(4, 61, 4))
    assert [line["step"] for line in lines if "validation_loss" in line] == [20, 40, 60]
    weight = json.loads((tiny_run / "config.json").read_text())["loss"]["reconstruction_weight"]
    for line in lines:
        total = line["margin_loss"] + weight * line["reconstruction_loss"]
        assert line["loss"] == pytest.approx(total, rel=1e-5)
    assert len(json.loads((tiny_run / "splits.json").read_text())["validation"]) == 30


def test_tensorboard_reads_losses_accuracy_and_reconstructions(tiny_run):
    events = EventAccumulator(str(tiny_run)).Reload()
    for name in ("loss", "margin_loss", "reconstruction_loss", "accuracy"):
        expected = [line[name] for line in metrics(tiny_run)]
        assert [x.value for x in events.Scalars(f"train/{name}")] == pytest.approx(expected)
        assert len(events.Scalars(f"validation/{name}")) == 3
    picture = events.Images("reconstructions")[-1]
    assert (picture.step, picture.height, picture.width) == (60, 2 * 14, 12 * 14)


def test_prints_the_splits_and_the_result_with_no_bar_outside_a_terminal(train, tmp_path):
    out = succeeded(train())
    assert "270 train, 30 validation, 101 test" in out
    assert f"{summary(tmp_path / 'run')['test_accuracy']:.2%}" in out
    assert "\r" not in out


def test_weight_0_removes_the_decoder_and_bfloat16_learns(train, tmp_path):
    succeeded(train("loss.reconstruction_weight=0", "model.dtype=bfloat16"))
    run = capsjax.load(tmp_path / "run")
    assert "decoder" not in run.variables["params"]
    assert {x.dtype.name for x in jax.tree.leaves(run.variables)} == {"float32"}
    assert summary(tmp_path / "run")["test_accuracy"] > 0.9
    with pytest.raises(capsjax.CapsjaxError, match="decoder"):
        run.reconstructions(np.zeros((1, 14, 14)))


def test_accumulation_gives_the_same_updates(train, tiny_run, tmp_path):
    succeeded(train("accumulate_steps=2"))
    ours, theirs = (saved_state(run)["variables"] for run in (tmp_path / "run", tiny_run))
    assert relative_error(ours, theirs) < 1e-3


def test_imbalance_is_reported_and_one_class_is_warned_of(train, tmp_path):
    images = np.zeros((200, 14, 14), np.uint8)
    images[:, 0, 0] = np.random.default_rng(0).permutation(200)  # so that none is a copy
    np.savez(tmp_path / "blank.npz", x_train=images, y_train=np.arange(200) < 20)
    result = train(data=tmp_path / "blank.npz")
    assert "classes drawn evenly" in result.out
    assert "baseline 90.00%, and 50.00% in balanced" in result.out
    assert "balanced accuracy 50.00%" in " ".join(result.out.split())
    assert "Every prediction is the one class" in result.err


def test_fewer_images_than_a_batch(train, tmp_path):
    np.savez(tmp_path / "few.npz", x_train=digits((0, 1), 4)[0], y_train=[0, 0, 1, 1])
    assert "2 train, 0 validation, 2 test" in succeeded(train(data=tmp_path / "few.npz"))
    assert summary(tmp_path / "run")["validation_accuracy"] is None


@pytest.mark.usefixtures("unset_precision")
@pytest.mark.parametrize("platform", ["cuda", "tpu", "cpu"])
def test_the_train_step_lowers_for_each_platform(tiny_data, platform):
    data = load_path(tiny_data)
    steps = steps_for(load_config("mnist"), data)
    state = jax.eval_shape(steps.init)
    batch = local_batch(data.dataset.train, np.arange(128))
    with known_platform(None):  # so that the export's target decides
        exported = jax.export.export(jax.jit(steps.train), platforms=[platform])(state, batch)
    updated = exported.out_tree.unflatten(exported.out_avals)[0]
    assert jax.tree.all(jax.tree.map(lambda x, y: x.shape == y.shape, updated, state))
