"""The planner finds groups and labels, and asks where the values allow two readings."""

import json

import nibabel
import numpy as np
import pytest
from PIL import Image
from support import load_data, normal, resolve, save, scored, write_table

import capsjax
from capsjax import CapsjaxError
from capsjax.data.formats.masks import IGNORED

RNG = np.random.default_rng(0)
SCENES = np.array(
    [
        Image.fromarray(x).resize((24, 24), Image.BICUBIC)
        for x in RNG.integers(40, 216, size=(120, 6, 6), dtype="u1")
    ]
)


def noisy(image, seed, amount=4):
    return np.uint8((image + amount * normal(seed, *image.shape)).clip(0, 255))


def assert_whole(data, owner_of):
    """No owner has examples in two splits, and none was left out to get there."""
    pairs = set(zip(map(owner_of, data.table.ids), data.table["split"], strict=True))
    assert len(pairs) == len(dict(pairs)) and not data.table["note"].any()
    assert len(data.test.labels) > 0


def write_volume(values, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), file)


def test_a_code_in_the_file_names_is_asked_about_and_the_answer_works(tmp_path):
    for n, image in enumerate(SCENES):
        save(image, tmp_path / "ab"[n // 6 % 2] / f"lab-{n // 6 + 22}X-{40 * (1 + n % 2)}-{n}.png")
    with pytest.raises(CapsjaxError, match="group_pattern = '") as caught:
        scored("custom", tmp_path)
    data = scored("custom", tmp_path, group_pattern=str(caught.value).split("'")[1])
    assert_whole(data, lambda x: x.split("-")[1])


def test_one_stray_label_does_not_clear_a_column_and_case_does_not_part_a_group(tmp_path):
    for n, image in enumerate(SCENES):
        save(image, tmp_path / f"{n}.png")
    names = "Cat", "dog", "cat.", "ｄｏｇ"
    rows = [[f"{n}.png", names[n // 6 % 4], n // 6] for n in range(120)]
    rows[0][1] = "dog"
    with pytest.raises(CapsjaxError, match="group_column = record"):
        scored("custom", write_table(tmp_path / "a.csv", [["path", "label", "record"], *rows]))
    rows = [[x, y, f"{'Pp'[n % 2]}{z}"] for n, (x, y, z) in enumerate(rows)]
    data = scored("custom", write_table(tmp_path / "b.csv", [["path", "label", "patient"], *rows]))
    assert_whole(data, lambda x: int(x[:-4]) // 6)
    assert len(data.task.class_names) == 2


@pytest.mark.parametrize(
    "copies",
    [
        lambda x: [noisy(x, n) for n in range(20)],
        lambda x: [x, x[::-1], x[:, ::-1], np.rot90(x), np.rot90(x, 2), x.T],
    ],
    ids=["frames", "turned"],
)
def test_the_pictures_of_one_scene_stay_in_one_split(copies, tmp_path):
    images = np.array([copies(x) for x in SCENES[:40]])
    labels = np.repeat(np.arange(40) % 2, images.shape[1])
    np.savez(tmp_path / "x.npz", x=images.reshape(-1, 24, 24), y=labels)
    assert_whole(scored("custom", tmp_path / "x.npz"), lambda x: x // images.shape[1])


def test_the_pictures_of_a_fixed_camera_are_no_copies(tmp_path):
    images, labels = np.array([noisy(SCENES[0], n) for n in range(300)]), np.arange(300) % 2
    images[labels == 1, 4:6, 4:6] //= 2
    splits = {"x_train": images[:200], "x_test": images[200:]}
    np.savez(tmp_path / "x.npz", **splits, y_train=labels[:200], y_test=labels[200:])
    assert len(scored("custom", tmp_path / "x.npz").test.labels) == 100


def test_noise_has_neither_groups_nor_copies_nor_questions(tmp_path):
    rng = np.random.default_rng(1)
    images, labels = rng.integers(256, size=(500, 20, 20), dtype="u1"), rng.integers(2, size=500)
    np.savez(tmp_path / "x.npz", x=images, y=labels, age=rng.integers(20, 70, size=500))
    table = scored("custom", tmp_path / "x.npz").table
    assert not table["group"].any() and not table["note"].any()


def test_point_sources_keep_their_brightness(tmp_path):
    images = np.uint16(SCENES[:60])
    images[np.arange(60), 5, np.arange(60) % 24] = 20_000 * (1 + np.arange(60) % 2)
    np.savez(tmp_path / "x.npz", x=images, y=np.arange(60) % 2)
    with pytest.raises(CapsjaxError, match="scaling = full"):
        scored("custom", tmp_path / "x.npz")
    train = scored("custom", tmp_path / "x.npz", scaling="full").train.take(np.arange(30))
    np.testing.assert_array_equal(train["images"].max((1, 2, 3)) > 200, train["labels"])


def test_ct_keeps_its_density_whatever_pads_it_and_nan_is_ordinary(tmp_path):
    for n in range(24):
        scan = 40 + 60 * (n % 2) + 10 * normal(n, 10, 10, 10)
        scan[:2], scan[-1, -1] = -1000, (-3024, np.nan, -1000)[n % 3]
        write_volume(scan, tmp_path / "ab"[n % 2] / f"{n}.nii")
    data = scored("volumes", tmp_path)
    train = data.train.take(np.arange(len(data.train.labels)))
    levels = np.median(data.preprocessing.scaled(train["images"]), (1, 2, 3, 4))
    assert levels[train["labels"] == 0].max() + 0.1 < levels[train["labels"] == 1].min()


def write_masks(folder, masks):
    for n, mask in enumerate(masks):
        save(SCENES[n], folder / "images" / f"{n}.png")
        save(np.uint8(mask), folder / "masks" / f"{n}.png")
    return folder


def test_thin_layers_are_asked_about(tmp_path):
    rows = np.indices((24, 24))[0]
    write_masks(tmp_path, [85 * (rows - 5 - n).clip(0, 3) for n in range(12)])
    with pytest.raises(CapsjaxError, match="smoothed = False"):
        scored("segmentation", tmp_path)
    plan = scored("segmentation", tmp_path, smoothed=False).plan
    assert plan.classes == ("0", "85", "170", "255")


def test_numbered_objects_are_asked_about(tmp_path):
    masks = np.zeros((12, 24, 24))
    for n, mask in enumerate(masks):
        for number in range(1, 3 + n % 4):
            mask[4 * number : 4 * number + 3, n : n + 4] = number
    with pytest.raises(CapsjaxError, match="instances = True"):
        scored("segmentation", write_masks(tmp_path, masks))
    plan = scored("segmentation", tmp_path, instances=True).plan
    np.testing.assert_array_equal(plan.masks.indices(np.uint8(masks[3])), masks[3] > 0)


def test_dataset_json_names_the_classes_and_what_to_ignore(tmp_path):
    mask = np.uint8(np.indices((24, 24))[0] // 8)
    for n in range(10):
        save(SCENES[n], tmp_path / f"imagesTr/s{n}_0000.png")
        save(mask, tmp_path / f"labelsTr/s{n}.png")
    labels = {"background": 0, "lesion": 1, "ignore": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    plan = scored("segmentation", tmp_path).plan
    assert plan.classes == ("background", "lesion")
    assert plan.masks.indices(mask)[::8, 0].tolist() == [0, 1, IGNORED]


@pytest.mark.parametrize("second", ["flair", "t2"])
def test_a_folder_for_each_case_is_no_class(second, tmp_path):
    for n in range(8):
        for seed, name in enumerate(("t1", second)):
            write_volume(normal(20 * n + seed + 9, 9, 9, 9), tmp_path / f"c{n}/c{n}_{name}.nii.gz")
    with pytest.raises(CapsjaxError, match="patients or cases"):
        scored("volumes", tmp_path)
    for n in range(8):
        write_volume(np.uint8(normal(n, 9, 9, 9) > 1), tmp_path / f"c{n}/c{n}_seg.nii.gz")
    plan = scored("volumes", tmp_path).plan
    assert (plan.task, plan.preprocessing.channels) == ("segmentation", 2)


def test_several_labels_read_alike_from_one_cell_and_from_columns(tmp_path):
    names = np.array(["mildew", "rust", "scab"])
    marks = (np.arange(42)[:, None] % 7 + 1) >> [[0, 1, 2]] & 1
    for n in range(42):
        save(SCENES[n], tmp_path / f"{n}.png")
    cells = [[f"{n}.png", " ".join(names[x > 0])] for n, x in enumerate(marks)]
    columns = [[f"{n}.png", *x] for n, x in enumerate(marks)]
    words = [[f"{n}.png", *(x > 0)] for n, x in enumerate(marks)]
    whole = {"test_fraction": 0.0, "validation_fraction": 0.0}
    for rows, keys in (
        ([["path", "label"], *cells], {}),
        ([["path", *names], *columns], {"label_column": ",".join(names)}),
        ([["path", *names], *words], {"label_column": ",".join(names)}),
    ):
        data = scored("custom", write_table(tmp_path / "x.csv", rows), **whole, **keys)
        assert data.task.class_names == tuple(names)
        np.testing.assert_array_equal(data.train.labels, marks)


def test_python_may_give_signals_of_unequal_lengths():
    signals = [normal(n, 20 + n) for n in range(20)]
    data = load_data(capsjax.load_config("signals"), (signals, np.arange(20) % 2))
    assert data.preprocessing.signal_length == 39 and data.examples == 20


@pytest.mark.parametrize(
    "name", ["custom", "signals", "spectra", "regression", "segmentation", "volumes"]
)
def test_no_config_for_users_data_flips_or_augments_a_regression(name, tmp_path):
    assert not capsjax.load_config(name).augment.flip
    if name != "segmentation":
        shape = {"signals": (30,), "volumes": (9, 9, 9)}.get(name, (24, 24))
        np.savez(tmp_path / "x.npz", x=normal(0, 20, *shape), y=normal(1, 20))
        data = scored(name, tmp_path / "x.npz")
        amounts = resolve(data.config, data, data.task).augment.to_dict()
        assert not any(x for key, x in amounts.items() if key not in ("fill", "classes_only"))


def test_one_very_wide_line_is_refused_by_its_number(tmp_path):
    rows = [["ab"[n % 2], *range(n, n + 16)] for n in range(2000)]
    rows[900] = ["a", *[1] * 100_000]
    with pytest.raises(CapsjaxError, match="901"):
        scored("signals", write_table(tmp_path / "x.csv", rows))
