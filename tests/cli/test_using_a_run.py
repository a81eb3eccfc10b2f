import csv
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from support import assert_refused, digits, finish, start, succeeded, summary

import capsjax

IMAGES, LABELS = digits((0, 1, 2), 37)


@pytest.fixture(scope="module")
def run(tiny_run):
    return capsjax.load(tiny_run)


def save_classes(root, names):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        if label in names:
            (root / names[label]).mkdir(exist_ok=True, parents=True)
            Image.fromarray(image).save(root / names[label] / f"{index:02}.png")
    return root


def test_load_gives_every_output_and_the_plain_model(run):
    out = run.model.apply(run.variables, run.preprocess(IMAGES[:2]))
    assert run.class_names == ["0", "1", "2"]
    for field in ("scores", "lengths", "capsules", "reconstructions"):
        np.testing.assert_allclose(getattr(run, field)(IMAGES)[:2], getattr(out, field), atol=1e-5)


def test_any_number_and_form_of_images(run, tmp_path):
    expected = run.scores(IMAGES)
    Image.fromarray(IMAGES[0]).save(tmp_path / "one.png")
    pillow = [Image.fromarray(image).convert("RGB") for image in IMAGES]
    for images in (IMAGES / 255, IMAGES[..., None], list(IMAGES), pillow):
        np.testing.assert_allclose(run.scores(images), expected, atol=1e-5)
    np.testing.assert_allclose(run.scores(tmp_path / "one.png"), expected[:1], atol=1e-5)
    assert run.predict(IMAGES[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("images", "phrase"),
    [(IMAGES * 1.0, "255"), (IMAGES * np.nan, "NaN"), (IMAGES[:, None], "channels-first")],
)
def test_prediction_misreads_nothing(run, images, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        run.predict(images)


def test_evaluate_agrees_with_training_and_with_scikit_learn(cli, run, tiny_run, tiny_data):
    result = json.loads(succeeded(cli("evaluate", tiny_run, "--format=json")))
    with np.load(tiny_data) as data:
        labels, scores = data["y_test"], run.scores(data["x_test"])
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, scores.argmax(1))
    assert result["accuracy"] == summary(tiny_run)["test_accuracy"]
    assert result["balanced_accuracy"] == pytest.approx(recall.mean())
    assert [x["precision"] for x in result["classes"].values()] == pytest.approx(precision)
    assert [x["recall"] for x in result["classes"].values()] == pytest.approx(recall)
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(3)[labels], scores))
    assert f"{result['accuracy']:.2%}" in succeeded(cli("evaluate", tiny_run))


def test_evaluate_matches_classes_by_name(cli, tiny_run, tmp_path):
    folder = save_classes(tmp_path, {1: "1", 2: "2"})
    result = json.loads(succeeded(cli("evaluate", tiny_run, "--data", folder, "--format=json")))
    assert (result["examples"], result["classes"]["0"]["recall"]) == (sum(LABELS > 0), None)
    assert result["accuracy"] > 0.8
    assert_refused(cli("evaluate", tiny_run, "--data", save_classes(folder, {0: "cat"})), "'cat'")


def test_moved_data_gives_the_same_held_out_images(cli, train, tmp_path):
    names = {0: "=1+1", 1: "b, c", 2: "d"}
    succeeded(train("data.train_fraction=0.5", data=save_classes(tmp_path / "here", names)))
    moved, run = shutil.move(tmp_path / "here", tmp_path / "there"), tmp_path / "run"
    assert_refused(cli("evaluate", run), "--data")
    result = json.loads(succeeded(cli("evaluate", run, "--data", moved, "--format=json")))
    assert result["examples"] == summary(run)["test_examples"] < 10
    rows = list(csv.DictReader(io.StringIO(succeeded(cli("predict", run, moved, "--format=csv")))))
    assert {row["class"] for row in rows} == {"'=1+1", "b, c", "d"}


def test_predict_in_each_format(cli, run, tiny_run, tmp_path):
    np.save(tmp_path / "rest.npy", IMAGES[1:])
    Image.fromarray(IMAGES[0]).save(tmp_path / "first.png")
    command = "predict", tiny_run, tmp_path / "first.png", tmp_path / "rest.npy"
    entries = json.loads(succeeded(cli(*command, "--format=json")))
    np.testing.assert_allclose([list(x["scores"].values()) for x in entries], run.scores(IMAGES))
    rows = list(csv.reader(io.StringIO(succeeded(cli(*command, "--format=csv")))))
    table = [line.split() for line in succeeded(cli(*command)).splitlines()]
    expected = [[x["path"], str(k)] for x, k in zip(entries, run.predict(IMAGES), strict=True)]
    assert [row[:2] for row in rows[1:]] == [row[:2] for row in table[1:]] == expected


def test_dark_on_light_gets_a_hint_and_invert_fixes_it(cli, tiny_run, tmp_path):
    np.save(tmp_path / "paper.npy", 255 - IMAGES)
    command = "predict", tiny_run, tmp_path / "paper.npy", "--format=json"
    assert "Try --invert" in cli(*command).err
    result = cli(*command, "--invert")
    assert result.err == ""
    assert np.mean([int(x["class"]) for x in json.loads(result.out)] == LABELS) > 0.9


def test_wrong_paths_are_named(cli, tiny_run, tmp_path):
    assert_refused(cli("predict", tmp_path, "x.png"), "not a run")
    assert_refused(cli("predict", tiny_run, "nowhere.png"), "nowhere.png")
    assert_refused(cli("predict", tiny_run, tmp_path), "no images")
    assert_refused(cli("export", tiny_run, tiny_run / "run.json"), "--force")


CONSUMER = """
import json, sys, jax, numpy as np
model = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
images = np.load(sys.argv[2])
print(json.dumps([model.call(images[:count]).tolist() for count in (1, 37)]))
assert not {"capsjax", "flax"} & set(sys.modules)
"""


def test_an_export_runs_without_capsjax_at_any_batch_size(cli, run, tiny_run, tmp_path):
    succeeded(cli("export", tiny_run, tmp_path / "model.stablehlo"))
    np.save(tmp_path / "x.npy", run.preprocess(IMAGES))
    out = succeeded(finish(start("-c", CONSUMER, tmp_path / "model.stablehlo", tmp_path / "x.npy")))
    one, many = json.loads(out)
    np.testing.assert_allclose(many, run.scores(IMAGES), atol=1e-5)
    np.testing.assert_allclose(one, many[:1], atol=1e-5)
