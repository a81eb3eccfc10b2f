"""Segmentation of made-up shapes, from training to every command."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from support import assert_refused, shared, succeeded, summary

import capsjax
from capsjax import analysis
from capsjax.cli import main
from capsjax.data.formats.masks import IGNORED
from capsjax.tasks.assessment import assess
from capsjax.tasks.mask_metrics import compare
from capsjax.tasks.segmentation import Segmentation

COLOURS = np.array([(0, 0, 0), (0, 0, 255), (255, 0, 0), (255, 255, 255)], np.uint8)
SMALL = {"model.options.levels": 1, "model.fast": False, "optimiser.name": "adam", "num_steps": 80}
SMALL |= {"learning_rate": 0.03, "augment.shift": 2, "augment.rotate": 0.0, "augment.zoom": 0.0}


def shapes(count, size=(20, 26), seed=0):
    """A green box of class 1 and a red one of class 2. The top row of each mask is 3, to ignore."""
    rng = np.random.default_rng(seed)
    masks = np.zeros((count, *size), np.uint8)
    for mask in masks:
        for label in (1, 2):
            top, left = rng.integers(np.array(size) // 2)
            mask[top : top + size[0] // 2, left : left + size[1] // 3] = label
    colours = np.array([(60, 60, 60), (40, 200, 40), (200, 40, 40)])
    images = (colours[masks] + rng.integers(40, size=(*masks.shape, 3))).astype(np.uint8)
    masks[:, 0] = 3
    return images, masks


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def build(folder):
        for index, (image, mask) in enumerate(zip(*shapes(60), strict=True)):
            for name, pixels in (("images", image), ("masks", COLOURS[mask])):
                (folder / "data" / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / "data" / name / f"{index}.png")
        keys = SMALL | {"data.path": folder / "data", "data.ignore_label": "#ffffff"}
        flags = [f"--config.{key}={value}" for key, value in keys.items()]
        assert main(["train", "--config=segmentation", f"--workdir={folder / 'run'}", *flags]) == 0

    return shared(tmp_path_factory, "segmentation", build)


def test_segcaps_learns_and_evaluate_agrees(study, cli):
    result = summary(study / "run")
    measured = json.loads(succeeded(cli("evaluate", study / "run", "--format=json")))
    assert result["test_dice"] > 0.85 and result["test_dice"] > result["test_iou"]
    assert measured["dice"] == pytest.approx(result["test_dice"], abs=1e-3)
    assert list(measured["classes"]) == ["0", "#0000ff", "#ff0000"]
    each = [x["iou"] for x in measured["classes"].values()]
    assert each == pytest.approx(result["test_class_iou"], abs=1e-3)
    assert "Each class" in succeeded(cli("evaluate", study / "run"))


def test_predict_writes_masks_at_each_size_and_replaces_nothing(study, cli, tmp_path):
    pairs = {
        name: shapes(1, size, 1) for name, size in (("a/x.png", (60, 78)), ("b/x.jpg", (41, 50)))
    }
    for name, (images, _) in pairs.items():
        (tmp_path / "new" / name).parent.mkdir(parents=True)
        Image.fromarray(images[0]).save(tmp_path / "new" / name)
    command = "predict", study / "run", tmp_path / "new", "--output", tmp_path / "out"
    assert_refused(cli(*command), "60x78", "--resize", "--no-resize")
    entries = json.loads(succeeded(cli(*command, "--resize", "--format=json")))
    for entry, (_, masks) in zip(entries, pairs.values(), strict=True):
        written = np.asarray(Image.open(entry["mask"]))
        assert np.mean((written == COLOURS[masks[0]]).all(-1)[1:]) > 0.9
    assert [Path(x["mask"]) for x in entries] == [tmp_path / "out" / x / "x.png" for x in "ab"]
    assert_refused(cli(*command, "--resize"), "masks already", "--force")
    assert_refused(cli(*command[:4], tmp_path / "new", "--resize", "--force"), "would replace")

    run, files = capsjax.load(study / "run"), [tmp_path / "new" / name for name in pairs]
    assert [x.shape for x in run.predict(files, resize=True)] == [(60, 78), (41, 50)]
    assert run.evaluate(files, [x["mask"] for x in entries], resize=True)["dice"] > 0.9
    images = shapes(2, seed=2)[0]
    assert run.evaluate(images, run.predict(images))["dice"] == 1


def test_a_larger_picture_at_the_same_scale_is_slid_over(study):
    run, (images, masks) = capsjax.load(study / "run"), shapes(6, seed=3)
    image, mask = (np.hstack([np.vstack(x[:3]), np.vstack(x[3:])]) for x in (images, masks))
    assert run.evaluate([image], [COLOURS[mask]], resize=False)["dice"] > 0.8
    assert run.scores([image], resize=False).shape == (1, 60, 52, 3)


def test_the_metrics_are_of_the_masks_as_given_and_not_as_shrunk(study):
    run, (images, masks) = capsjax.load(study / "run"), shapes(1, seed=4)
    large, mask = (x[0].repeat(5, 0).repeat(5, 1) for x in (images, masks))
    whole = run.evaluate([large], [COLOURS[mask]], resize=True)["dice"]
    mask[::5][mask[::5] == 0] = 1  # lines that lie between the pixels that shrinking keeps
    assert (
        whole
        > 0.85
        > 0.1 + run.evaluate([large], [COLOURS[mask]], resize=True)["classes"]["#0000ff"]["dice"]
    )


def test_the_report_shows_the_worst_first_and_the_export_scores_each_pixel(
    study, cli, tmp_path, assert_readable
):
    run = capsjax.load(study / "run")
    images, masks = analysis.load_test_images(run)
    masks[4] = masks[0]
    worst = analysis.worst_masks(run, images, masks, 3)
    assert worst.rows[0] == 4 and list(worst.dice) == sorted(worst.dice)
    with pytest.raises(capsjax.CapsjaxError, match="No example is left"):
        analysis.worst_masks(run, *analysis.load_test_images(run, split="train"))
    figure = analysis.plot_worst_masks(worst, run.class_names)
    keys = {
        x.get_text(): y
        for x, y in zip(figure.legends[0].texts, figure.legends[0].legend_handles, strict=True)
    }
    ink = np.round(255 * np.array(keys["error: missed"].get_facecolor()[:3]))
    assert (figure.axes[0].images[0].get_array() == ink).all(-1).any() and len(keys) > 3

    flags = "--output", tmp_path / "page.html", "--figures", tmp_path, "--compare", run.path
    succeeded(cli("report", run.path, *flags))
    counted = np.bincount(analysis.load_test_images(run).labels.ravel())[:3]
    assert run.summary["baseline_pixel_accuracy"] == counted.max() / counted.sum()
    for words in f"accuracy of {counted.max() / counted.sum():.2%}", "Neither is measurably better":
        assert words in (tmp_path / "page.html").read_text()
    assert {x.stem for x in tmp_path.glob("*.png")} == {"curves", "masks", "worst_masks"}
    assert "Confusion" not in (tmp_path / "page.html").read_text()
    assert "(batch, 20, 26, 3)" in succeeded(cli("export", run.path, tmp_path / "model"))
    model = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    np.testing.assert_allclose(model.call(run.preprocess(images)), run.scores(images), atol=1e-4)
    assert_readable(tmp_path / "page.html")


def test_the_u_net_learns_too_and_other_networks_are_refused():
    images, masks = shapes(60)
    overrides = SMALL | {"data.ignore_label": 3}
    run = capsjax.train("segmentation:unet", data=(images, masks), overrides=overrides)
    assert run.summary["test_dice"] > 0.85
    with pytest.raises(capsjax.CapsjaxError, match=r"configs/segmentation\.py"):
        capsjax.train("custom", data=(images, masks))


def test_the_metrics_of_a_case_worked_by_hand():
    labels = np.array([[[1, 1, 2, 0, IGNORED]], [[0, 0, 0, 0, 0]], [[0, 2, 2, 2, 0]]])
    said = np.array([[[1, 0, 0, 0, 2]], [[0, 0, 0, 0, 0]], [[0, 2, 2, 2, 2]]])
    task = Segmentation(("0", "1", "2"))
    each = [
        compare([np.eye(3)[x]], y, task.foreground, None) for x, y in zip(said, labels, strict=True)
    ]
    statistics = {name: np.stack([x[name] for x in each]) for name in each[0]}
    measured = assess(task, statistics, labels)
    assert measured["dice"] == pytest.approx(
        (2 / 3 + (0 + 6 / 7) / 2) / 2
    )  # the empty one has none
    assert measured["iou"] == pytest.approx((1 / 2 + (0 + 3 / 4) / 2) / 2)
    assert measured["pooled_dice"] == pytest.approx((2 / 3 + 6 / 8) / 2)
    assert measured["classes"]["2"]["dice"] == pytest.approx((0 + 6 / 7) / 2)


def test_the_loss_is_cross_entropy_and_dice_over_the_pixels_that_count():
    config = capsjax.load_config("segmentation", {"model.loss": "dice"})
    task = Segmentation(("0", "1"))
    scores = np.array([[[[0.1, 0.4], [0.3, 0.1], [0.9, 0.9]]]], "f")
    loss = task.loss(capsjax.Output(scores), np.array([[[1, 0, IGNORED]]], np.uint8), 0, config)
    expected = -(np.log(0.8) + np.log(0.75)) / 2 + 1 - (2 * 0.8 + 1) / (0.8 + 0.25 + 1 + 1)
    assert loss == pytest.approx([expected])
