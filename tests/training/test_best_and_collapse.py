import numpy as np
import pytest
from support import (
    PROGRAMS,
    assert_refused,
    finish,
    metrics,
    start,
    succeeded,
    summary,
    tiny_arguments,
)

import capsjax
from capsjax import analysis


@pytest.fixture
def misleading(tiny_data, tmp_path):
    """The validation labels are wrong, so that learning soon makes their loss worse."""
    arrays = dict(np.load(tiny_data))
    arrays |= {"x_val": arrays["x_test"][:32], "y_val": (arrays["y_test"][:32] + 1) % 3}
    np.savez(tmp_path / "misleading.npz", **arrays)
    return tmp_path / "misleading.npz"


@pytest.mark.slow
def test_the_best_weights_are_kept_and_patience_runs_out_even_across_a_stop(
    train, misleading, tmp_path
):
    keys = "keep_best=true", "patience=4", "best_by=loss", "eval_every_steps=4"
    assert "Stopped early" in succeeded(train(*keys, data=misleading))
    folder, result = tmp_path / "run", summary(tmp_path / "run")
    best = min(metrics(folder), key=lambda line: line["validation_loss"])
    assert (result["best_step"], result["steps"]) == (best["step"], best["step"] + 16)
    assert result["stopped_early"] and result["validation_auc"] == best["validation_auc"]
    run = capsjax.load(folder)
    assert run.step == best["step"] and analysis.training_curves(run).steps[-1] == result["steps"]
    assert run.evaluate(*analysis.load_test_images(run))["auc"] == pytest.approx(result["test_auc"])
    assert "already finished" in succeeded(train(*keys, data=misleading))

    arguments = tiny_arguments(misleading, tmp_path / "stopped", *keys)
    assert (
        finish(start(PROGRAMS / "faulty.py", "SIGTERM", best["step"] + 4, *arguments)).status == 143
    )
    succeeded(train(*keys, data=misleading, workdir=tmp_path / "stopped"))
    other = summary(tmp_path / "stopped")
    assert best["step"] < other["resumed_from_step"] < other["steps"] == result["steps"]
    assert (other["best_step"], other["test_auc"]) == (result["best_step"], result["test_auc"])


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ("keep_best=true data.validation_fraction=0", "need validation images"),
        ("patience=2 best_by=dice", "Choose from loss, accuracy"),
        ("best_by=auc", "unless keep_best or patience"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(train, tmp_path, keys, phrase):
    assert_refused(train(*keys.split()), phrase)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_saturation_is_named_at_once_and_its_remedy_cures_it(train, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    images = rng.normal(200, 3, (300, 14, 14))
    images[labels == 1, 4:9, 4:9] += 10  # a faint spot on a bright ground
    np.savez(data := tmp_path / "faint.npz", x=images.astype(np.uint8), y=labels)
    keys = "learning_rate=0.1", "augment.fill=edge", "model.conv_channels=16"
    result = train(*keys, data=data)
    assert result.err.count("Every validation prediction") == 1
    assert "saturated" in result.err and "--config.model.normalise_primary=True" in result.err
    assert metrics(tmp_path / "run")[-1]["primary_length"] > 0.95

    result = train(*keys, "model.normalise_primary=true", data=data, workdir=tmp_path / "cured")
    assert result.err == "" and summary(tmp_path / "cured")["test_accuracy"] > 0.95
    lengths = [x for line in metrics(tmp_path / "cured") for k, x in line.items() if "length" in k]
    assert len(lengths) == 15 + 3 and 0.2 < min(lengths) < max(lengths) < 0.7


def test_normalised_statistics_are_those_of_the_saved_weights(train, tiny_data, tmp_path):
    """After two large steps, a running average would still be near its start."""
    keys = "model.normalise_primary=true", "num_steps=2", "schedule.name=constant"
    succeeded(train(*keys, "learning_rate=0.1"))
    run = capsjax.load(tmp_path / "run")
    images = run.preprocess(np.load(tiny_data)["x_train"])
    lengths = run.model.apply(run.variables, images, internals=True).primary.activations
    # Before the squash, the squared length is 1 from the standardiser and 0.7² from its offset.
    assert np.mean(lengths / (1 - lengths)) == pytest.approx(1.49, 0.2)


def test_shrinking_photos_points_to_their_config(train, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(8, 70, 90), dtype=np.uint8)
    np.savez(data := tmp_path / "large.npz", x=images, y=np.arange(8) % 2)
    out = succeeded(train("data.image_size=None", "num_steps=1", data=data))
    assert "shrunk from about 70x90" in out and "--config=photos" in out
