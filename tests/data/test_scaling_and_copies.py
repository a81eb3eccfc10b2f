"""Pixels and splits, which must not depend on the other images; and memory limits."""

import numpy as np
import pytest
from support import load_path, scored

from capsjax import memory
from capsjax.data.planner.arrays import pictures_in
from capsjax.data.preprocess import Preprocessing, prepare
from capsjax.errors import CapsjaxError

IMAGES = np.random.default_rng(0).integers(251, size=(60, 20, 20, 1), dtype=np.uint8)
LABELS = np.arange(60) % 2


@pytest.fixture
def load(tmp_path):
    def load(train, test=None, labels=LABELS):
        more = {} if test is None else {"x_test": test, "y_test": labels[: len(test)]}
        np.savez(tmp_path / "x.npz", x_train=train, y_train=labels, **more)
        return load_path(tmp_path / "x.npz")

    return load


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint16])
def test_an_image_has_the_same_pixels_alone_and_beside_a_brighter_one(dtype):
    dark, to = IMAGES[:1].astype(dtype), Preprocessing(20, 20, 1, (0, 4080))
    for images in (dark, np.concatenate([dark, dark * 16]), list(dark)):
        np.testing.assert_array_equal(
            prepare(pictures_in(images, to.kind), to)[0], np.rint(dark[0] / 16)
        )


def test_a_dark_split_stays_dark_and_a_deep_one_is_not_guessed_at(load):
    wide = IMAGES.astype(np.int32)
    assert load(wide * 16, wide).test.images.max() == 16
    with pytest.raises(CapsjaxError, match="ambiguous"):
        load(wide, wide * 16)


@pytest.mark.parametrize(
    "marks",
    [
        [((slice(9), 0, 0), 65535)],
        [((slice(None), 3, 3), np.arange(2000, 8000, 100)[:, None])],
        [((slice(None), slice(8)), -9999)],
        [((slice(None), slice(8)), -32768), ((slice(9), 9, 9), 4095)],
    ],
    ids=["a hot pixel", "one in each image", "no data", "both"],
)
def test_outliers_do_not_flatten_the_images(marks, tmp_path):
    images = IMAGES.astype(np.int32)
    for where, value in marks:
        images[where] = value
    np.savez(file := tmp_path / "x.npz", x=images, y=np.arange(len(images)) % 2)
    if np.isin(value, (65535, -9999)).all():  # which are usual markers
        plan = scored("custom", file).plan
        assert f"{value} count as no data" in plan.reasons["scaling"]
    else:
        with pytest.raises(CapsjaxError, match=r"^Nearly all .*scaling = clip.*scaling = full"):
            scored("custom", file)
        assert scored("custom", file, scaling="full").preprocessing.value_range[1] > 4000
        plan = scored("custom", file, scaling="clip").plan
    assert plan.preprocessing.value_range == (0, 250)


def test_a_small_bright_object_is_no_outlier(load, capsys):
    images = IMAGES.astype(np.uint16)
    images[:30, :2, :2] = 3000
    assert load(images).preprocessing.value_range == (0, 3000) and not capsys.readouterr().err


def test_a_long_strip_shrinks_to_about_the_usual_area(load):
    assert load(np.tile(IMAGES, (1, 1, 100, 1))).preprocessing.shape == (20, 115, 1)


def test_copies_stay_on_one_side_of_every_cut(load, capsys):
    data = load(np.concatenate([IMAGES[:20]] * 3))
    train, validation, test = (
        {x.tobytes() for x in y.images} for y in (data.train, data.validation, data.test)
    )
    assert (
        test
        and validation
        and len(train | validation | test) == sum(map(len, (train, validation, test)))
    )
    assert len(data.held_out["test"]) == 3 * len(test) and not capsys.readouterr().err


def test_copies_join_the_groups_that_they_are_in(tmp_path):
    images = IMAGES.copy()
    images[2::4] = images[1::4]  # which links each pair of groups
    np.savez(tmp_path / "x.npz", x=images, y=np.arange(60) // 4 % 2, groups=np.arange(60) // 2)
    for rows in load_path(tmp_path / "x.npz").held_out.values():
        assert set(np.unique(np.array(rows) // 4, return_counts=True)[1]) == {4}


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("7:memory:/slurm/job", "memory/slurm/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_nested_cgroup_holds(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "own").write_text(f"{line}\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    with pytest.raises(CapsjaxError, match="GB of memory"):
        memory.require_memory(2e6, "It", "")
