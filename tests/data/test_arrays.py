import numpy as np
import pytest
from support import load_path, read_path

import capsjax

IMAGES = np.random.default_rng(0).integers(256, size=(60, 20, 22), dtype=np.uint8)
LABELS = np.arange(60) % 3


@pytest.fixture
def load(tmp_path):
    def load(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return load_path(tmp_path / "data.npz")

    return load


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES[..., None], LABELS[:, None]),
        (IMAGES / 255, LABELS.astype(float)),
        (IMAGES.astype(np.int64), np.eye(3)[LABELS]),
        (np.stack([IMAGES] * 3, -1), LABELS.astype(str)),
    ],
)
def test_each_spelling_is_the_same_data(load, images, labels):
    expected = load(x_train=IMAGES, y_train=LABELS).fingerprint()
    assert load(train_images=images, train_labels=labels).fingerprint() == expected


def test_labels_may_start_at_1(load):
    data = load(x_train=IMAGES, y_train=LABELS + 1)
    assert (data.class_names, set(data.train.labels)) == (("1", "2", "3"), {0, 1, 2})


def test_medmnist_splits_are_kept(load):
    parts = {"train": slice(30), "val": slice(30, 40), "test": slice(40, 60)}
    data = load(
        **{f"{name}_images": IMAGES[rows] for name, rows in parts.items()},
        **{f"{name}_labels": LABELS[rows] for name, rows in parts.items()},
    )
    np.testing.assert_array_equal(data.validation.images[..., 0], IMAGES[30:40])
    np.testing.assert_array_equal(data.test.labels, LABELS[40:])


@pytest.mark.parametrize(
    ("images", "labels", "phrase"),
    [
        (np.where(IMAGES == 7, np.nan, 0.5), LABELS, "NaN"),
        (IMAGES[:, None], LABELS, "channels-first"),
        (IMAGES, 2 * np.eye(3)[LABELS], "more than zeros and ones"),
        (IMAGES, np.zeros((60, 3)), "row of zeros"),
        (IMAGES, LABELS[1:], "60 images but 59 labels"),
        (IMAGES, np.where(LABELS, LABELS, np.nan), "NaN"),
        (IMAGES, LABELS.astype(object), "never loaded"),
        (IMAGES, LABELS * 0, "at least two"),
    ],
)
def test_what_could_be_misread_is_refused(load, images, labels, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(x_train=images, y_train=labels)


def test_unknown_keys_are_listed(load):
    with pytest.raises(capsjax.CapsjaxError, match=r"pictures.*x_train"):
        load(pictures=IMAGES)


def test_multi_hot_rows_stay_with_their_images(load):
    rows = np.random.default_rng(1).integers(2, size=(60, 12))
    data = load(x_train=IMAGES, y_train=rows)
    assert data.class_names == tuple(map(str, range(12)))
    by_image = {image.tobytes(): row.tolist() for image, row in zip(IMAGES, rows, strict=True)}
    for split in (data.train, data.validation, data.test):
        images, labels = split.images, split.labels
        assert len(labels) and labels.tolist() == [by_image[x.tobytes()] for x in images]


@pytest.mark.parametrize(
    ("train", "test", "phrase"),
    [
        (1 - np.eye(3)[LABELS], np.eye(4)[LABELS], "same columns"),
        (1 - np.eye(3)[LABELS], LABELS, "same columns"),
        (np.eye(3)[LABELS], 1 - np.eye(3)[LABELS], "x_test.* has several classes or none"),
    ],
)
def test_splits_with_unlike_targets_are_refused(load, train, test, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(x_train=IMAGES, y_train=train, x_test=IMAGES, y_test=test)


def test_test_images_without_labels_are_left_for_predict(load, tmp_path, capsys):
    data = load(x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:5])
    assert data.examples == 60 and "x_test" in capsys.readouterr().err
    _, pictures = read_path(tmp_path / "data.npz", data)
    np.testing.assert_array_equal(pictures[..., 0], IMAGES[:5])


def test_the_plan_names_unused_keys(load):
    data = load(x=IMAGES, y=LABELS, X_train=IMAGES, y_train=LABELS, Ages=LABELS)
    assert data.planned.plan.reasons["reading"].endswith(": x, y, Ages")


@pytest.mark.parametrize("key", ["groups_train", "train_groups", "patient_id_train"])
def test_no_group_crosses_splits(load, key, capsys):
    data = load(x_train=IMAGES, y_train=LABELS, **{key: np.arange(60) // 6})
    for rows in data.held_out.values():
        assert set(np.unique(np.array(rows) // 6, return_counts=True)[1]) == {6}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("groups", "phrase"), [(np.arange(5), "each of the 60"), (np.full(60, np.nan), "Row 0")]
)
def test_faulty_groups_are_refused(load, groups, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(x=IMAGES, y=LABELS, groups=groups)
