"""No figure counts an example that the weights were trained on."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from support import (
    TINY,
    assert_refused,
    digits,
    save,
    scored,
    succeeded,
    summary,
    write_table,
)

import capsjax
from capsjax.data.formats.named import SAMPLE

RNG = np.random.default_rng(0)
PHOTOS = np.array(
    [
        Image.fromarray(x).resize((28, 28), Image.BICUBIC)
        for x in RNG.integers(256, size=(90, 7, 7), dtype="u1")
    ]
)
LABELS, WHOLE = np.arange(90) % 3, {"validation_fraction": 0.0}


def as_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=70)
    return np.asarray(Image.open(file))


def resized(image):
    return np.asarray(Image.fromarray(image).resize((19, 19)).resize((28, 28)))


def arrays(folder, train, test, name="x.npz"):
    labels = {"y_train": np.arange(len(train)) % 3, "y_test": np.arange(len(test)) % 3}
    np.savez(folder / name, x_train=train, x_test=test, **labels)
    return folder / name


@pytest.mark.parametrize("copy", [np.copy, as_jpeg, resized])
@pytest.mark.parametrize(
    "images", [PHOTOS, digits(range(10), 90)[0].reshape(-1, 28, 28)], ids=["photos", "digits"]
)
def test_copies_leave_a_given_test_split_and_stay_together_in_a_cut(images, copy, tmp_path):
    copies = [copy(x) for x in images[:30]]
    data = scored("custom", arrays(tmp_path, images[:60], [*copies, *images[60:]]), **WHOLE)
    assert data.test.identity.ids.tolist() == list(range(30, 60)) and data.left_out["test"] == 30
    np.savez(tmp_path / "x.npz", x=[*images[:30], *copies], y=LABELS[:60])
    data = scored("custom", tmp_path / "x.npz")
    assert not set(data.test.identity.ids % 30) & set(data.train.identity.ids % 30)
    assert not any(data.left_out.values())


def test_other_digits_and_images_that_share_a_background_are_no_copies(tmp_path):
    assert scored("custom", SAMPLE).left_out["test"] < 0.005 * 2000
    noisy = np.uint8(PHOTOS[0] // 2 + RNG.integers(6, size=(90, 28, 28)))
    assert not scored("custom", arrays(tmp_path, noisy[:60], noisy[60:])).left_out["test"]
    darker = PHOTOS[:30] // 2
    assert not scored("custom", arrays(tmp_path, darker + 60, darker)).left_out["test"]


def test_a_published_test_split_stays_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "capsjax.data.formats.named.SAMPLE", arrays(tmp_path, PHOTOS[:60], PHOTOS[30:])
    )
    run = capsjax.train(TINY, overrides={"data.name": "mnist_sample", "num_steps": 1})
    assert run.summary["test_examples"] == len(run.labelled().examples.labels) == 60


def test_every_metric_leaves_the_copies_out_and_says_so(train, cli, tmp_path):
    file, run = arrays(tmp_path, PHOTOS[:60], PHOTOS[40:]), tmp_path / "run"
    out = succeeded(
        train("num_steps=1", "data.validation_fraction=0", "task=regression", data=file)
    )
    assert (summary(run)["test_examples"], summary(run)["test_left_out"]) == (30, 20)
    assert "another 20 test" in out and len((run / "predictions.csv").read_text().split()) == 31
    measured = json.loads(succeeded(cli("evaluate", run, "--format=json")))
    own = capsjax.load(run).evaluate([as_jpeg(x) for x in PHOTOS[40:]], LABELS[40:])
    assert [(x["examples"], x["left_out"]) for x in (measured, own)] == [(30, 20)] * 2
    succeeded(cli("report", run))
    assert 'id="left_out">20 more' in (run / "report.html").read_text()
    assert "on 60 images" in succeeded(cli("evaluate", run, "--split=train"))

    # A run that was split differently has trained on ten of the remaining thirty.
    other = arrays(tmp_path, PHOTOS[80:][np.arange(30) % 10], PHOTOS[:9], "other.npz")
    keys = "num_steps=1", "data.validation_fraction=0", "task=regression"
    succeeded(train(*keys, data=other, workdir=tmp_path / "other"))
    succeeded(cli("report", run, "--compare", tmp_path / "other"))
    assert 'id="left_out">30 more' in (run / "report.html").read_text()


def test_a_test_split_of_copies_alone_is_refused_before_training(train, tmp_path):
    result = train("data.validation_fraction=0", data=arrays(tmp_path, PHOTOS, PHOTOS[:9]))
    assert_refused(result, "None of the 9 test examples", "data.folds")
    assert not (tmp_path / "run").exists()


def test_what_any_earlier_run_was_trained_on_stays_out_even_at_another_size(
    train, tiny_data, tiny_run, tmp_path
):
    with np.load(tiny_data) as file:
        old = np.delete(
            file["x_train"], json.loads((tiny_run / "splits.json").read_text())["validation"], 0
        )
    old = old.reshape(-1, 28, 28)
    keys = "num_steps=1", "data.validation_fraction=0"
    second = arrays(tmp_path, PHOTOS[:30], [*old[:5], *PHOTOS[60:]])
    succeeded(train(*keys, f"init_from={tiny_run}", "data.image_size=16", data=second))
    assert summary(tmp_path / "run")["test_left_out"] == 5
    third = arrays(tmp_path, PHOTOS[30:60], [*old[:7], *PHOTOS[:2], *PHOTOS[60:]], "third.npz")
    succeeded(train(*keys, f"init_from={tmp_path / 'run'}", data=third, workdir=tmp_path / "third"))
    assert summary(tmp_path / "third")["test_left_out"] == 9


def test_other_data_loses_the_other_examples_of_a_training_group(train, cli, tmp_path):
    for index, image in enumerate(PHOTOS):
        save(image, tmp_path / f"{index}.png")
    header = "path", "label", "house_id"
    rows = [(f"{n}.png", n // 3 % 3, n // 3) for n in range(60)]
    keys = "num_steps=1", "data.validation_fraction=0", "data.test_fraction=0"
    succeeded(train(*keys, data=write_table(tmp_path / "x.csv", [header, *rows])))
    new = write_table(
        tmp_path / "new.csv", [header, *((f"{n}.png", n % 3, n - 50) for n in range(60, 90))]
    )
    measured = json.loads(
        succeeded(cli("evaluate", tmp_path / "run", "--data", new, "--format=json"))
    )
    assert (measured["examples"], measured["left_out"]) == (20, 10)
