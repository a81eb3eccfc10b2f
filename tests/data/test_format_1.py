"""A run of format 1 finds the data that it trained on, where today's readers find other data."""

import numpy as np
import pytest
from PIL import Image

from capsjax.data.plan import Plan
from capsjax.data.preprocess import prepare
from capsjax.runs.old_formats import format_1
from capsjax.runs.old_formats.pixels import OldPreprocessing

TO = OldPreprocessing(4, 4, 1, first_format=1)


def part_of(path, classes=("a", "b")):
    table, opener, _ = format_1.listed(path, Plan("classification", tuple(classes), TO))
    assert set(table["split"]) == {"train"}
    return opener.part(table, "classification")


def save(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(root / name)


@pytest.mark.parametrize(
    "names",
    [
        ["a/0.png", "a/0_mask.png", "b/0.png"],
        ["test_set/a/0.png", "test_set/b/0.png", "training_set/a/0.png"],
        ["a/0.png", "b/0.png", "copy/a/0.png", "copy/b/0.png", "test/0.png"],
        ["a/test/0.png", "a/train/0.png", "b/test/0.png", "b/train/0.png"],
    ],
)
def test_every_top_folder_is_a_class(tmp_path, names):
    save(tmp_path / "wrapper", names)
    part = part_of(tmp_path)
    assert part.ids.tolist() == [f"wrapper/{name}" for name in names]
    assert part.labels[:, 0].tolist() == [name.split("/")[0] for name in names]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("path,label,subset,patient_id\n0.png,NA,train,p\n1.png,b,test,q", ["NA", "b"]),
        ("image_path,patient\ngone.png,o\n0.png,p\n1.png,q", ["p", "q"]),
        ("250" + ",9" * 15 + ",0\n255" + ",9" * 15 + ",1", ["250", "255"]),
    ],
)
def test_a_table_keeps_its_columns(tmp_path, text, labels):
    save(tmp_path, ["0.png", "1.png"])
    (tmp_path / "table.csv").write_text(text)
    part = part_of(tmp_path / "table.csv", labels)
    assert (part.labels[:, 0].tolist(), part.groups) == (labels, None)


def test_zeros_and_ones_are_black_and_white(tmp_path):
    (tmp_path / "table.csv").write_text("a" + ",0,1" * 8)
    assert prepare(part_of(tmp_path / "table.csv").pictures, TO).max() == 255


def test_pale_ink_goes_over_white(tmp_path):
    save(tmp_path, ["a/0.png", "b/0.png"])
    ink = np.full((4, 4, 4), 254, np.uint8)
    ink[..., 3] = 255 * np.eye(4)
    Image.fromarray(ink).save(tmp_path / "a" / "0.png")
    pixels = prepare(part_of(tmp_path).pictures, TO)
    np.testing.assert_array_equal(pixels[0, ..., 0], 255 - np.eye(4))
