"""A run of format 1 finds the data that it trained on, where today's readers find other data."""

import numpy as np
import pytest
from PIL import Image
from support import read_path

from capsjax.data.preprocess import Preprocessing, prepare
from capsjax.data.source import Expected
from capsjax.runs.old_formats import read_as_then

TO = Preprocessing(4, 4, 1)


def parts_of(path):
    return read_as_then(1, None, path, Expected()).parts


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
    ((split, part),) = parts_of(tmp_path).items()
    assert (split, part.ids.tolist()) == ("train", names)
    assert part.labels.tolist() == [name.split("/")[0] for name in names]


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
    ((split, part),) = parts_of(tmp_path / "table.csv").items()
    assert (split, part.labels.tolist(), part.groups) == ("train", labels, None)


def test_zeros_and_ones_are_black_and_white(tmp_path):
    (tmp_path / "table.csv").write_text("a" + ",0,1" * 8)
    assert prepare(parts_of(tmp_path / "table.csv")["train"].pictures, TO).max() == 255
    assert prepare(read_path(tmp_path / "table.csv", TO, first_format=1)[1], TO).max() == 255


def test_arrays_have_no_groups(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((2, 9, 9), np.uint8), y=[0, 1], groups=[5])
    assert parts_of(tmp_path / "data.npz")["train"].groups is None


def test_pale_ink_goes_over_white(tmp_path):
    save(tmp_path, ["a/0.png", "b/0.png"])
    ink = np.full((4, 4, 4), 254, np.uint8)
    ink[..., 3] = 255 * np.eye(4)
    Image.fromarray(ink).save(tmp_path / "a" / "0.png")
    pixels = prepare(parts_of(tmp_path)["train"].pictures, TO)
    np.testing.assert_array_equal(pixels[0, ..., 0], 255 - np.eye(4))


def test_what_that_release_refused_is_read_as_today(tmp_path):
    save(tmp_path, ["train/a/0.png", "train/b/0.png", "test/0.png"])
    assert list(parts_of(tmp_path)) == ["train"]


@pytest.mark.parametrize("template", ["{label}{pixels}", "{pixels}{label}"])
def test_format_2_keeps_the_end_that_it_chose_for_the_label(tmp_path, template):
    rows = [template.format(label=f",{n % 2}", pixels=f",{100 + n}" * 16)[1:] for n in range(4)]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    source = read_as_then(2, None, tmp_path / "table.csv", Expected())
    assert source.parts["train"].labels.tolist() == ["0", "1", "0", "1"]
