"""Images with several classes: overlaid ones, and a user's own arrays."""

import json
import shutil

import jax
import numpy as np
import pytest
from support import (
    assert_refused,
    assessed,
    digits,
    load_data,
    reasons,
    relative_error,
    saved_state,
    shared,
    steps_for,
    succeeded,
    summary,
    tiny_arguments,
)

import capsjax
from capsjax import analysis
from capsjax.analysis.report import page
from capsjax.analysis.report.subject import Subject
from capsjax.cli import main
from capsjax.models.output import Output
from capsjax.tasks.losses import all_losses
from capsjax.tasks.multi_label import MultiLabel

OVERLAP = (
    *("scene.name=overlap", "scene.side=18", "model.decoder_widths=32"),
    *("loss.reconstruction_weight=0.02", "num_steps=400", "checkpoint_every_steps=200"),
)


@pytest.fixture(scope="module")
def overlap(tiny_data, tmp_path_factory):
    def build(folder):
        assert main(tiny_arguments(tiny_data, folder / "run", *OVERLAP)) == 0

    return capsjax.load(shared(tmp_path_factory, "overlap", build) / "run")


@pytest.fixture
def own_arrays(tmp_path):
    """A zero on the left, a one on the right, both or neither."""
    labels = np.random.default_rng(0).integers(2, size=(200, 2))
    halves = [digits((n,), 200)[0].reshape(-1, 28, 28) * labels[:, n, None, None] for n in (0, 1)]
    np.savez(tmp_path / "own.npz", images=np.dstack(halves).astype(np.uint8), labels=labels)
    return tmp_path / "own.npz"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((2, 2), [[1, 0, 1], [0, 1, 1]]),
        ((0, 3), [[1, 1, 1], [0, 0, 0]]),
        ((1, 2), [[1, 0, 1], [0, 0, 1]]),
    ],
)
def test_a_prediction_has_as_many_classes_as_training_images_may(counts, expected):
    scores = np.array([[0.9, 0.6, 0.7], [0.1, 0.2, 0.3]])
    for array in (scores, jax.numpy.asarray(scores)):
        assert MultiLabel(("a", "b", "c"), counts).predict(array).tolist() == expected


def test_an_image_is_right_only_if_every_class_is():
    labels = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]], bool)
    scores = np.array([[0.9, 0.8, 0.1], [0.9, 0.8, 0.7], [0.1, 0.2, 0.3]])
    result = assessed(MultiLabel(("a", "b", "c"), (2, 2)), scores, labels)
    assert (result["accuracy"], result["confusion_matrix"]) == (2 / 3, None)
    assert [x["precision"] for x in result["classes"].values()] == [1, 2 / 3, 1]
    assert [x["recall"] for x in result["classes"].values()] == [1, 1, 0.5]


def test_balanced_accuracy_is_mean_recall_and_each_label_has_its_accuracy():
    labels = np.array([[1, 0], [1, 1], [0, 0], [0, 1]], bool)
    scores = np.array([[0.9, 0.9], [0.9, 0.1], [0.1, 0.9], [0.1, 0.9]])
    result = assessed(MultiLabel(("a", "b"), (0, 2)), scores, labels)
    assert (result["accuracy"], result["balanced_accuracy"]) == (0.25, 0.75)
    assert [x["accuracy"] for x in result["classes"].values()] == [1, 0.25]
    assert result["label_accuracy"] == 0.625


def test_two_predictions_cannot_match_one_label(capsys):
    assessed(MultiLabel(("a", "b", "c"), (2, 2)), np.eye(3), np.eye(3, dtype=bool))
    assert "predicts 2 classes" in capsys.readouterr().err


def test_each_class_is_redrawn_against_its_object_or_else_their_sum_against_the_image():
    config = capsjax.default_config()
    config.model.loss, config.loss.reconstruction_weight = "margin", 1.0
    task = MultiLabel(("a", "b", "c"), (1, 2))
    labels = np.array([[False, True, True], [False, False, True]])
    assert task.hint(labels).tolist() == [[1, 2], [2, 0]]
    drawn = np.array([[0.25, 0.5], [0.5, 1.0]]).reshape(2, 2, 1, 1, 1)
    output = Output(np.array([[0.0, 1, 1], [0, 0, 1]]), reconstructions=drawn)
    batch = {"labels": labels, "images": np.ones((2, 1, 1, 1))}
    assert all_losses(task, output, {}, batch, 0, config)["loss"].tolist() == [0.25**2, 0.5**2]
    batch["objects"] = drawn[:, ::-1]
    assert all_losses(task, output, {}, batch, 0, config)["loss"].tolist() == [
        2 * 0.25**2,
        2 * 0.5**2,
    ]


def test_objects_move_with_their_image(overlap):
    layers = np.random.default_rng(0).random((8, 2, 6, 6, 1), np.float32)
    keys = jax.random.split(jax.random.key(0), 8)
    pixels = {"images": layers.sum(1), "objects": layers}
    moved = jax.jit(steps_for(overlap.config, load_data(overlap.config)).augmented)(keys, pixels)
    assert relative_error(moved["objects"].sum(1), moved["images"]) < 1e-6
    assert relative_error(moved["objects"], layers) > 0.1


def test_overlaid_digits_are_recognised_and_pulled_apart(overlap):
    assert summary(overlap.path)["test_accuracy"] > 0.65  # guessing gives a third
    test = load_data(overlap.config).test
    images, labels, layers = test.images, test.labels, test.objects
    result = analysis.separation(overlap, images)
    right = (overlap.predict(images) == labels).all(1)
    assert right.mean() == summary(overlap.path)["test_accuracy"]
    drawn = result.layers[np.arange(len(images))[:, None], result.classes.argsort(1)][right]
    own, swapped = (np.square(drawn - x[right] / 255).mean() for x in (layers, layers[:, ::-1]))
    assert own < 0.9 * swapped


def test_the_plot_gives_each_digit_a_colour(overlap):
    result = analysis.separation(overlap, analysis.load_test_images(overlap).images[:1])
    picture = analysis.plot_separation(result, overlap.class_names).axes[0].images[0].get_array()
    first, second = np.asarray(picture).reshape(4, 19, 19, 3)[2:, :18, :18] / 255
    np.testing.assert_allclose(first, result.layers[0, 0] * [1, 0.5, 0], atol=0.01)
    np.testing.assert_allclose(second, result.layers[0, 1] * [0, 0.5, 1], atol=0.01)


def test_the_report_shows_them_and_says_what_needs_one_class(overlap, tmp_path, assert_readable):
    subject = Subject(overlap, None, None, [0], 4)
    vars(subject)["untrained"] = overlap  # which spares a compilation
    text = page.render(subject, page.measure(subject))
    assert set(reasons(text)) == {
        "attacks",
        "confusion",
        "equivariance",
        "scrambling",
    }
    assert "pulled apart" in text and f"{summary(overlap.path)['test_accuracy']:.2%}" in text
    (tmp_path / "page.html").write_text(text, "utf-8")
    assert_readable(tmp_path / "page.html")


def test_each_class_has_a_probability_of_its_own_and_a_threshold_applies_to_each(overlap):
    images, labels = analysis.load_test_images(overlap)
    found = overlap.probabilities(images)
    assert found.sum(1).mean() == pytest.approx(2, abs=0.2)
    assert np.mean((found - labels) ** 2) == pytest.approx(overlap.summary["test_brier"], 1e-3)
    assert (overlap.predict(images, threshold=0.9) == (found >= 0.9)).all()


def test_resuming_draws_the_same_scenes(overlap, train, tmp_path):
    run = shutil.copytree(overlap.path, tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / "400")
    (run / "summary.json").unlink()
    assert "Resuming from step 200" in succeeded(train(*OVERLAP))
    assert relative_error(saved_state(run), saved_state(overlap.path)) == 0


def test_moved_digits_and_ready_scenes_both_give_the_runs_metric(overlap, cli, tiny_data, tmp_path):
    images, labels = analysis.load_test_images(overlap)
    np.savez(tmp_path / "ready.npz", images=images, labels=labels)
    for data in (shutil.copy(tiny_data, tmp_path), tmp_path / "ready.npz"):
        out = succeeded(cli("evaluate", overlap.path, "--data", data, "--format=json"))
        assert json.loads(out)["accuracy"] == summary(overlap.path)["test_accuracy"]


@pytest.mark.parametrize("model", [(), ("model.name=cnn", "model.cnn_channels=4")], ids=str)
def test_own_arrays_train_evaluate_and_predict(model, own_arrays, train, cli, tmp_path):
    assert "an image has 0 to 2" in succeeded(train(*model, data=own_arrays))
    accuracy = summary(tmp_path / "run")["test_accuracy"]
    assert accuracy > 0.9
    assert f"{accuracy:.2%}" in succeeded(cli("evaluate", tmp_path / "run"))
    entries = json.loads(succeeded(cli("predict", tmp_path / "run", own_arrays, "--format=json")))
    answers = {(x["class"], *x["classes"]) for x in entries}
    assert answers == {("(none)",), ("0", "0"), ("1", "1"), ("0 + 1", "0", "1")}


def test_what_cannot_take_several_classes_says_so(own_arrays, train, cli, tiny_run, overlap):
    assert_refused(train("model.routing=em", data=own_arrays), "from 0 to 2 classes", "margin")
    for flags in (
        "model.routing=self model.loss=binary_cross_entropy",
        "model.routing=inverted_attention model.loss=margin",
        "model.name=cnn model.loss=margin",
    ):
        assert_refused(train(*flags.split(), data=own_arrays), "scores sum to 1")
    assert_refused(train(*OVERLAP, data=own_arrays), "one class each")
    assert_refused(cli("evaluate", tiny_run, "--data", own_arrays), "multi-label")
    with pytest.raises(capsjax.CapsjaxError, match="zeros and ones"):
        analysis.confident_mistakes(overlap, np.zeros((2, 18, 18), np.uint8), [0, 1])
