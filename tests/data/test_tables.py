import numpy as np
import pytest
from PIL import Image
from support import load_path

import capsjax

IMAGES = np.random.default_rng(0).integers(256, size=(40, 20, 20), dtype=np.uint8)
ROWS = [f"pictures/{i}.png,{['café', 'thé'][i % 2]}" for i in range(40)]
CLEAN = "\n".join(["path,label", *ROWS]) + "\n"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "pictures").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / "pictures" / f"{index}.png")

    def load(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return load_path(tmp_path / "table.csv")

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("path", "Path") + ",\n\n",
        CLEAN.replace("/", "\\"),
    ],
    ids=["excel", "semicolons", "tabs", "spaces", "backslashes"],
)
def test_a_list_as_users_save_it(load, text):
    assert load(text).fingerprint() == load(CLEAN).fingerprint()


def test_another_encoding_is_named(load):
    with pytest.raises(capsjax.CapsjaxError, match="UTF-8"):
        load(CLEAN, "cp1252")


def test_a_split_column_is_followed(load):
    splits = ["train"] * 30 + ["val"] * 4 + ["test"] * 6
    data = load("\n".join(["path,label,split", *map(",".join, zip(ROWS, splits, strict=True))]))
    np.testing.assert_array_equal(data.test.images[..., 0], IMAGES[34:])


def test_no_group_crosses_splits(load):
    data = load("\n".join(["path,label,group", *(f"{x},p{i // 4}" for i, x in enumerate(ROWS))]))
    for paths in data.held_out.values():
        numbers = [int(path.split("/")[1].removesuffix(".png")) for path in paths]
        assert set(np.unique(np.array(numbers) // 4, return_counts=True)[1]) == {4}
    assert data.held_out.keys() == {"test", "validation"}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (CLEAN + "pictures/gone.png,thé", "Line 42.*gone.png"),
        (CLEAN + "pictures/0.png,thé", "Lines 2 and 42.*multi-label"),
        (CLEAN.replace("0.png,café", "0.png,café|thé"), "multi-label"),
        (CLEAN.replace("0.png,café", "0.png,"), "Line 2 .* no label"),
        (CLEAN.replace("0.png,café", "0.png,NaN"), "Line 2 .* no label"),
        ("path,label\n", "no rows"),
        (f"path,label,split,group\n{ROWS[0]},train,p\n{ROWS[1]},test,p", "share the groups p"),
    ],
)
def test_a_faulty_list_is_refused(load, text, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(text)


@pytest.mark.parametrize("header", [True, False])
def test_rows_of_pixels_match_the_same_arrays(load, tmp_path, header):
    labels = np.arange(40) % 2
    lines = [",".join(map(str, [y, *x.ravel()])) for x, y in zip(IMAGES, labels, strict=True)]
    names = ",".join(["label", *(f"pixel{i}" for i in range(400))])
    np.savez(tmp_path / "same.npz", x_train=IMAGES, y_train=labels)
    expected = load_path(tmp_path / "same.npz").fingerprint()
    assert load("\n".join([names] * header + lines)).fingerprint() == expected


def test_pixel_columns_go_by_their_numbers_and_labels_may_have_exponents(load, tmp_path):
    labels, order = 11 + np.arange(40) % 2, sorted(range(400), key=str)
    lines = [",".join(["label", *(f"pixel{i}" for i in order)])]
    for x, y in zip(IMAGES, labels, strict=True):
        lines.append(",".join([f"{y:.2E}", *map(str, x.ravel()[order])]))
    np.savez(tmp_path / "same.npz", x_train=IMAGES, y_train=labels)
    assert load("\n".join(lines)).fingerprint() == load_path(tmp_path / "same.npz").fingerprint()
