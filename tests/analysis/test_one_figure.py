"""However a figure is asked for, it counts the same examples."""

import inspect
import re
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import TINY, digits

import capsjax
from capsjax import analysis
from capsjax.cli import main

TAKING_LABELS = {
    name
    for name in analysis.__all__
    if inspect.isfunction(function := getattr(analysis, name))
    and {"labels", "masks"} & inspect.signature(function).parameters.keys()
}
FURTHER = {"equivariance": ["shift"], "robustness": [[0.1]]}
OF_OTHER_TASKS = {"regression_fit", "worst_masks"}  # which the tests of those tasks check


@pytest.fixture(scope="module")
def given(tiny_run):
    run = capsjax.load(tiny_run)
    return run, analysis.load_test_images(run, split="train"), analysis.load_test_images(run)


@pytest.mark.parametrize("name", sorted(TAKING_LABELS - OF_OTHER_TASKS))
def test_no_measurement_counts_a_training_image(given, name):
    run, train, _ = given
    with pytest.raises(capsjax.CapsjaxError, match="No example is left"):
        getattr(analysis, name)(run, *train, *FURTHER.get(name, ()))


def test_training_images_among_new_ones_change_no_figure(given, capsys):
    run, train, test = given
    test = test.images, np.roll(test.labels, 1)  # so that there are mistakes
    mixed = [np.concatenate([x[:50], y]) for x, y in zip(train, test, strict=True)]
    counts = analysis.confusion_matrix(run, *mixed)
    assert "Leaving out 50 of 151" in capsys.readouterr().err
    measured = run.evaluate(*mixed)
    assert (
        counts.tolist() == measured["confusion_matrix"] == run.evaluate(*test)["confusion_matrix"]
    )
    areas = [curve.area for curve in analysis.roc_curves(run, *mixed)]
    assert np.mean(areas) == pytest.approx(measured["auc"])
    alone, among = (analysis.confident_mistakes(run, *x).rows for x in (test, mixed))
    assert among.tolist() == (alone + 50).tolist()
    assert analysis.confusion_matrix(analysis.counting_seen(run), *mixed).sum() == 151


def test_the_plans_verdict_holds_for_the_same_images_given_again(tmp_path):
    """One test image is left out for its group. Another is a copy, which the user has let in."""
    images, labels = digits((0, 1), 60)
    images[41] = images[0] + (images[0] < 255)
    groups = np.r_[0:40, 0, 41:60]
    arrays = {"x": images, "y": labels, "groups": groups}
    splits = {"train": slice(40), "test": slice(40, 60)}
    np.savez(
        data := tmp_path / "x.npz",
        **{f"{key}_{name}": x[rows] for key, x in arrays.items() for name, rows in splits.items()},
    )
    flags = f"--config={TINY}", f"--config.data.path={data}", "--config.data.validation_fraction=0"
    assert main(["plan", *flags, f"--output={tmp_path / 'plan'}"]) == 0
    table = tmp_path / "plan" / "examples.csv"
    text, count = re.subn(r'"?seen: a copy.*', "", table.read_text())
    table.write_text(text)
    keys = {"model.name": "linear", "num_steps": 1}
    run = capsjax.train(TINY, data=tmp_path / "plan", overrides=keys)
    measured = run.evaluate(images[40:], labels[40:])
    assert (count, measured["left_out"], measured["examples"]) == (1, 1, 19)
    assert measured["auc"] == pytest.approx(run.summary["test_auc"])


def test_every_measurement_keeps_the_runs_precision():
    traced = []

    class Noting(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, images, labels=None, *, train=False):
            traced.append(jax.config.jax_default_matmul_precision)
            return capsjax.Output(nn.sigmoid(nn.Dense(self.num_classes)(images.mean((1, 2)))))

    capsjax.register_model("noting", Noting)
    keys = {"model.name": "noting", "num_steps": 1, "precision": "high"}
    images, labels = digits((0, 1), 44)
    run = capsjax.train(TINY, data=(images[:40], labels[:40]), overrides=keys)
    run.scores(images)
    for measure in partial(analysis.robustness, epsilons=[0.1], steps=1), analysis.scrambling:
        traced.clear()
        measure(run, images[40:], labels[40:])
        assert set(traced) == {"high"}
