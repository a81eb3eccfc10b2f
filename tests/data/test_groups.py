"""Whatever examples share, such as a patient, stays in one split or is asked about."""

import numpy as np
import pytest
from support import normal, save, scored, write_table

from capsjax import CapsjaxError

SERIES, OWNERS = normal(0, 60, 8).round(3), np.arange(60) // 4
LABELS = np.array(list("ab"))[OWNERS % 2]
IMAGES = np.random.default_rng(0).integers(256, size=(60, 20, 20), dtype=np.uint8)


def table(folder, **columns):
    rows = zip(*columns.values(), LABELS, *SERIES.T, strict=True)
    return write_table(folder / "x.csv", [[*columns, "label", *(f"t{i}" for i in range(8))], *rows])


def assert_owners_are_whole(data, owner=lambda row: OWNERS[row]):
    sets = [set(map(owner, x.identity.ids)) for x in (data.train, data.validation, data.test)]
    assert all(sets) and sum(map(len, sets)) == len(set().union(*sets)) == 15


@pytest.mark.parametrize("name", ["house_id", "Subject", "SpeakerID", "case no", "id", "study_uid"])
def test_any_repeated_id_is_a_group(name, tmp_path):
    columns = {name: OWNERS, "scan_id": np.arange(60) // 2, "class_id": OWNERS % 2}
    assert_owners_are_whole(scored("signals", table(tmp_path, **columns)))


@pytest.mark.parametrize("key", ["house_ids", "subject"])
def test_an_array_of_repeated_ids_is_too(key, tmp_path):
    np.savez(tmp_path / "x.npz", x=IMAGES, y=LABELS, **{key: OWNERS})
    assert_owners_are_whole(scored("custom", tmp_path / "x.npz"))


@pytest.mark.parametrize(
    "columns",
    [
        {"Baum": OWNERS},  # which gives the label away
        {"who": [f"P{x % 7}" for x in range(60)]},
        {"camera_id": np.arange(60) % 3},
        {"house_id": OWNERS, "agent_id": np.arange(60) % 7},
    ],
    ids=lambda x: next(iter(x)),
)
def test_a_column_that_may_be_a_group_is_asked_about(columns, tmp_path):
    file, name = table(tmp_path, **columns), next(iter(columns))
    with pytest.raises(CapsjaxError, match=f"group_column = {name}\\b.*group_column = none"):
        scored("signals", file)
    assert scored("signals", file, group_column="none").train.identity.groups is None
    data = scored("signals", file, group_column=name)
    assert not set(data.test.identity.groups) & set(data.train.identity.groups)


def test_an_ordinary_column_is_no_group(tmp_path):
    data = scored("signals", table(tmp_path, age=20 + np.arange(60) % 9, sex=["m", "f"] * 30))
    assert data.train.identity.groups is None and data.preprocessing.height == 8


def test_a_patient_who_crosses_the_files_splits_is_left_out_and_kept_whole_in_folds(tmp_path):
    file = table(tmp_path, patient_id=OWNERS, split=["test"] + ["train"] * 51 + ["test"] * 8)
    data = scored("signals", file)
    assert data.test.identity.ids.tolist() == list(range(52, 60)) and data.left_out["test"] == 1
    data = scored("signals", file, folds=3)
    assert not set(OWNERS[data.test.identity.ids]) & set(OWNERS[data.train.identity.ids])


def fill(root, pattern):
    for row, image in enumerate(IMAGES):
        names = {"label": LABELS[row], "owner": OWNERS[row], "name": "abcdefghijklmno"[OWNERS[row]]}
        save(image, root / pattern.format(row=f"{row:02}", **names))
    return root


def owner_of(path):
    return OWNERS[int(path[-6:-4])]


@pytest.mark.parametrize(
    ("pattern", "choice"),
    [
        ("{label}/p{owner}/{row}.png", None),
        ("{label}/scans/p{owner}/day/{row}.png", None),
        ("{label}/patient{owner}_{row}.png", None),
        ("{label}/{name}/{row}.png", "inner"),
        ("p{owner}/{label}/{row}.png", "outer"),
    ],
)
def test_a_folder_or_a_name_for_each_patient_is_a_group(pattern, choice, tmp_path):
    if fill(tmp_path, pattern) and choice:
        with pytest.raises(CapsjaxError, match=f"group_folders = {choice}"):
            scored("custom", tmp_path)
    data = scored("custom", tmp_path, group_folders=choice)
    assert_owners_are_whole(data, owner_of)
    assert data.task.class_names == ("a", "b")


def test_masks_in_a_folder_for_each_patient(tmp_path):
    for row in range(60):
        save(np.uint8(IMAGES[row] > 200), tmp_path / f"p{OWNERS[row]}/{row:02}_mask.png")
    assert_owners_are_whole(scored("segmentation", fill(tmp_path, "p{owner}/{row}.png")), owner_of)
