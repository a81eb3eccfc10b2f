"""Reading signals, floats, many channels and the targets of a regression."""

import jax
import numpy as np
import pytest
from PIL import Image
from support import load_data, normal, read_path

import capsjax
from capsjax import CapsjaxError
from capsjax.data import cache
from capsjax.data.augment import augment_signal
from capsjax.data.planner.arrays import pictures_in
from capsjax.data.preprocess import Preprocessing, prepare

SERIES, LABELS = np.round(50 * normal(0, 12, 9).astype(float), 3), np.arange(12) % 3
UNCUT = {"data.test_fraction": 0.0, "data.validation_fraction": 0.0}


def loaded(config, path, **keys):
    return load_data(capsjax.load_config(config, {"data.path": str(path), **UNCUT, **keys}))


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


FIRST = [[label, *x] for label, x in zip(LABELS, SERIES, strict=True)]
TABLES = {
    "ucr.tsv": lines(FIRST, "\t"),
    "ucr.txt": lines([[f"{x:16.7e}" for x in row] for row in FIRST], ""),
    "heartbeats.csv": lines([[f"{x:.18e}" for x in (*row[1:], row[0])] for row in FIRST]),
    "wavelengths.csv": lines([[*range(400, 490, 10), "Class"], *([*x[1:], x[0]] for x in FIRST)]),
    "pandas.csv": lines([["", "label", *range(9)], *([n, *x] for n, x in enumerate(FIRST))]),
    "excel.csv": "\ufeff" + lines(FIRST, ";").replace("\n", ";\r\n") + ";;;\r\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_each_kind_of_table_gives_the_same_signals(name, tmp_path):
    (tmp_path / name).write_text(TABLES[name])
    data = loaded("signals", tmp_path / name)
    np.testing.assert_array_equal(data.train.images[..., 0, 0], SERIES.astype("f"))
    assert data.train.labels.tolist() == LABELS.tolist() and data.class_names == ("0", "1", "2")
    (tmp_path / "bare.csv").write_text(lines(SERIES))
    for file, to in ((name, data.preprocessing), ("bare.csv", data.preprocessing)):
        np.testing.assert_array_equal(
            prepare(read_path(tmp_path / file, data)[1], to), data.train.images
        )


def test_a_folder_has_a_table_for_each_split_and_only_training_sets_the_scale(tmp_path, capsys):
    (tmp_path / "Leaf_TRAIN.tsv").write_text(lines(FIRST[:9], "\t"))
    (tmp_path / "Leaf_TEST.tsv").write_text(
        lines([[x[0], *(y + 1e3 for y in x[1:])] for x in FIRST[9:]], "\t")
    )
    data = loaded("signals", tmp_path)
    assert data.test.labels.tolist() == [0, 1, 2]
    assert data.preprocessing.mean == pytest.approx([SERIES[:9].mean()])
    assert data.preprocessing.deviation == pytest.approx([SERIES[:9].std()])
    loaded("signals", tmp_path / "Leaf_TRAIN.tsv")
    assert "Not reading Leaf_TEST.tsv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines([*FIRST[:3], FIRST[3][:-2]]), "Line 4 .* same length"),
        (lines([*FIRST[:2], [*FIRST[2][:-1], "NaN"]]), "Line 3 .* 'NaN' in column 10"),
        (lines(SERIES), "Either end .*label_column"),
    ],
)
def test_a_table_with_gaps_or_no_clear_label_is_refused(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(CapsjaxError, match=message):
        loaded("signals", tmp_path / "table.csv")


def test_the_config_tells_signals_from_grey_images(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.abs(np.tanh(normal(0, 12, 30, 20))), y=LABELS)
    assert loaded("signals", tmp_path / "x.npz").preprocessing.shape == (30, 1, 20)
    assert loaded("custom", tmp_path / "x.npz").preprocessing.shape == (30, 20, 1)


@pytest.mark.parametrize(
    ("config", "shape", "message"),
    [
        ("custom", (12, 8, 8, 8, 1), "volumes.py"),
        ("custom", (12, 8, 8, 8), "volumes.py.*data.channels = 8"),
        ("photos", (12, 9, 9, 3), "pretrained backbone needs"),
        ("custom", (12, 30, 1), "signals.py"),
        ("signals", (12, 2, 30), "channels-first"),
        ("signals", (12, 30, 30, 3), "holds signals"),
    ],
)
def test_shapes_that_could_be_misread_are_refused(config, shape, message, tmp_path):
    np.savez(tmp_path / "x.npz", x=normal(0, *shape), y=LABELS)
    with pytest.raises(CapsjaxError, match=message):
        loaded(config, tmp_path / "x.npz")


def test_files_of_volumes_are_refused_by_name(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "head.nii.gz").write_bytes(b"x")
    for path in (tmp_path, tmp_path / "images" / "head.nii.gz"):
        with pytest.raises(CapsjaxError, match=r"head\.nii\.gz\. .*volumes\.py"):
            loaded("segmentation", path)


@pytest.mark.parametrize("on_disk", [False, True])
def test_many_channels_stay_floats_and_each_is_standardised(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST_IN_MEMORY", 0 if on_disk else 10**9)
    spectra = (5000 + normal(0, 12, 5, 5, 6) * [0, 1, 3, 10, 100, 1000]).astype(np.uint16)
    np.savez(tmp_path / "x.npz", x=spectra, y=LABELS)
    data = loaded("spectra", tmp_path / "x.npz")
    np.testing.assert_array_equal(data.train.images, spectra)
    scaled = data.preprocessing.scaled(data.train.images)
    np.testing.assert_allclose(scaled.mean((0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(scaled.std((0, 1, 2)), [0, 1, 1, 1, 1, 1], atol=1e-3)


def test_new_inputs_must_be_of_the_runs_kind():
    of_signals = Preprocessing(9, 1, 1, mean=(0,), deviation=(1,), signal_length=9)
    for given, to, message in (
        (SERIES[:, :8], of_signals, "length of 8"),
        (normal(0, 2, 9, 9), Preprocessing(9, 9, 1), r"floats from .* Scale them to \[0, 1\]"),
    ):
        with pytest.raises(CapsjaxError, match=message):
            prepare(pictures_in(given, to.kind), to)


def test_a_signal_moves_in_time_with_all_its_channels_and_is_not_clipped():
    ramp = np.arange(40, dtype="f")[:, None, None] * [1, -2]
    keys = jax.random.split(jax.random.key(0), 200)

    def changed(**amounts):
        return np.asarray(
            jax.jit(jax.vmap(lambda x: augment_signal(x, ramp.astype("f"), **amounts)))(keys)
        )

    moved = changed(shift=1, slide=0.05, fill="edge")
    assert set(moved[:, 20, 0, 0]) == set(range(17, 24))
    np.testing.assert_array_equal(moved[..., 1], -2 * moved[..., 0])
    slopes = np.diff(changed(zoom=0.2)[:, 20:22, 0, 0])
    assert slopes.min() == pytest.approx(1 / 1.2, 0.02) and slopes.max() == pytest.approx(
        1 / 0.8, 0.02
    )
    assert np.std(changed(noise=0.5) - ramp) == pytest.approx(0.5, 0.05)


def test_fractions_choose_regression_and_the_task_does_for_whole_numbers(tmp_path):
    images = np.abs(np.tanh(normal(0, 12, 20, 20)))
    for index, image in enumerate(images):
        (tmp_path / "ages" / str(10 * LABELS[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * image)).save(
            tmp_path / "ages" / str(10 * LABELS[index]) / f"{index}.png"
        )
    rows = [["path", "label", "age"], *([n, x / 2, x] for n, x in enumerate(LABELS))]
    (tmp_path / "list.csv").write_text(lines(rows))
    np.savez(tmp_path / "halves.npz", x=images, y=LABELS / 2)
    np.savez(tmp_path / "pairs.npz", x=images, y=np.c_[LABELS, -LABELS])
    for name, keys, names, labels in (
        ("halves.npz", {}, ("target",), LABELS[:, None] / 2),
        ("pairs.npz", {"task": "regression"}, ("target_0", "target_1"), np.c_[LABELS, -LABELS]),
        ("ages", {"task": "regression"}, ("target",), 10 * np.sort(LABELS)[:, None]),
        ("list.csv", {}, ("label",), LABELS[:, None] / 2),
        (
            "list.csv",
            {"data.label_column": "age,label"},
            ("age", "label"),
            np.c_[LABELS, LABELS / 2],
        ),
        ("list.csv", {"task": "classification"}, ("0", "0.5", "1"), LABELS),
    ):
        data = loaded("custom", tmp_path / name, **keys)
        assert data.class_names == names
        np.testing.assert_array_equal(data.train.labels, labels)
    (tmp_path / "list.csv").write_text(lines(rows).replace("4,0.5", "4,tall"))
    with pytest.raises(CapsjaxError, match=r"Line 6 .* target 'tall'"):
        loaded("custom", tmp_path / "list.csv")
