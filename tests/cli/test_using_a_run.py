import csv
import io
import json
import resource
import shutil
import sys

import jax
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics
from support import ROOT, assert_refused, assessed, digits, finish, start, succeeded, summary

import capsjax
from capsjax.cli import main
from capsjax.tasks.classification import Classification

IMAGES, LABELS = (x[-37:] for x in digits((0, 1, 2), 401))  # none of which the run trained on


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
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        labels, scores.argmax(1), average=None
    )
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


def test_one_more_image_does_not_bring_the_training_images_in(cli, train, tmp_path):
    folder, run = save_classes(tmp_path / "data", {0: "a", 1: "b", 2: "c"}), tmp_path / "run"
    succeeded(train(data=folder))
    counts = {}
    for split in ("train", "validation", "test"):
        out = succeeded(cli("evaluate", run, f"--split={split}", "--format=json"))
        counts[split] = json.loads(out)["examples"]
    assert sum(counts.values()) == 37 and counts["test"] == summary(run)["test_examples"]
    Image.fromarray(255 - IMAGES[0]).save(folder / "a" / "new.png")
    next(folder.glob("b/*")).rename(folder / "b" / "renamed.png")
    result = cli("evaluate", run, "--data", folder, "--format=json")
    assert json.loads(succeeded(result))["examples"] == 38 - counts["train"]
    assert f"Leaving out {counts['train']} of 38" in result.err
    assert_refused(cli("evaluate", run, "--data", folder, "--split=test"), "no test images")


def test_with_only_train_and_val_the_headline_says_where_it_is_from(train, tmp_path):
    arrays = {
        "x_train": IMAGES[:20],
        "y_train": LABELS[:20],
        "x_val": IMAGES[20:],
        "y_val": LABELS[20:],
    }
    np.savez(tmp_path / "x.npz", **arrays)
    out = succeeded(train(data=tmp_path / "x.npz"))
    assert "were held out from its training images" in out
    assert (
        f"17 validation images, accuracy is {summary(tmp_path / 'run')['validation_accuracy']:.2%}"
        in out
    )


def test_a_binary_task_has_one_auc():
    scores = np.array([[0.9, 0.3], [0.2, 0.1], [0.8, 0.7], [0.1, 0.2]])
    task = Classification(("a", "b"))
    measured = assessed(task, scores, np.array([0, 0, 1, 1]))
    assert {measured["auc"], *(x["auc"] for x in measured["classes"].values())} == {1}
    assert str(task.tables(measured)).count("AUC") == 1


def test_a_name_that_the_output_cannot_encode_is_escaped(tiny_run, tmp_path, monkeypatch):
    files = [tmp_path / name for name in ("caf\udce9.png", "猫.png")]
    for file in files:
        Image.fromarray(IMAGES[0]).save(file)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["predict", str(tiny_run), *map(str, files)]) == 0
    assert all(x in sys.stdout.buffer.getvalue() for x in (b"caf\\udce9.png", b"\\u732b.png"))


def test_a_forced_export_to_a_full_disk_keeps_the_old_file(cli, tiny_run, tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    limits, serialise = resource.getrlimit(resource.RLIMIT_FSIZE), jax.export.Exported.serialize

    def then_fill_the_disk(self):
        content = serialise(self)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        return content

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.export.Exported, "serialize", then_fill_the_disk)
        try:
            result = cli("export", tiny_run, tmp_path / "model", "--force")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(result, "free space")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"model": b"old"}


def test_a_released_run_takes_a_table_of_zeros_and_ones_for_black_and_white(tmp_path):
    run, binary = capsjax.load(ROOT / "tests" / "fixtures" / "format_1"), IMAGES[:3] > 127
    np.savetxt(tmp_path / "x.csv", binary.reshape(3, -1), "%d", ",")
    np.testing.assert_array_equal(run.preprocess(tmp_path / "x.csv"), run.preprocess(binary))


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


def test_a_run_that_keeps_transformed_kernels_follows_its_batch_and_its_weights(train, tmp_path):
    wide = "model.conv_channels=64", "model.primary_types=8", "model.primary_stride=1"
    succeeded(train("model.fast=None", "num_steps=1", *wide))
    run, images = capsjax.load(tmp_path / "run"), digits((0, 1, 2), 16)[0]
    plain = jax.jit(run.model.clone(fast=False).apply)
    for count, factor in ((16, 1), (8, 1), (8, 2)):
        run.variables["params"]["primary"]["kernel"] *= factor
        expected = plain(run.variables, run.preprocess(images)).scores[:count]
        np.testing.assert_allclose(run.scores(images[:count]), expected, rtol=1e-3)
