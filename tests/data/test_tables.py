import numpy as np
import pytest
from PIL import Image
from support import load_path, read_path

import capsjax
from capsjax.data.planner import other_examples
from capsjax.data.preprocess import prepare
from capsjax.runs.planning import keys_of

IMAGES = np.random.default_rng(0).integers(256, size=(40, 20, 20), dtype=np.uint8)
ROWS = [f"pictures/{i}.png,{['café', 'thé'][i % 2]}" for i in range(40)]
CLEAN = "\n".join(["path,label", *ROWS]) + "\n"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "pictures").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(tmp_path / "pictures" / f"{index}.png")

    def load(text, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return load_path(tmp_path / "table.csv", **options)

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


def test_a_no_break_space_makes_no_new_class(load):
    text = CLEAN.replace("thé", "thé vert").replace(" ", "\N{NO-BREAK SPACE}", 5)
    assert load(text).class_names == ("café", "thé vert")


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
        (CLEAN + "pictures/0.png,thé", "Lines 2 and 42.*in one cell"),
        (CLEAN.replace("0.png,café", "0.png,"), "Line 2 .* no label"),
        (CLEAN.replace("0.png,café", "0.png,NaN"), "Line 2 .* no label"),
        ("path,label\n", "no rows"),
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
    text = "\n".join([names] * header + lines)
    assert load(text, label_column=None if header else "first").fingerprint() == expected


def test_pixel_columns_go_by_their_numbers_and_labels_may_have_exponents(load, tmp_path):
    labels, order = 11 + np.arange(40) % 2, sorted(range(400), key=str)
    lines = [",".join(["label", *(f"pixel{i}" for i in order)])]
    for x, y in zip(IMAGES, labels, strict=True):
        lines.append(",".join([f"{y:.2E}", *map(str, x.ravel()[order])]))
    np.savez(tmp_path / "same.npz", x_train=IMAGES, y_train=labels)
    assert load("\n".join(lines)).fingerprint() == load_path(tmp_path / "same.npz").fingerprint()


def table(header, row):
    """A line for each picture, from a template."""
    values = ({"i": i, "label": ["café", "thé"][i % 2], "four": i // 4} for i in range(40))
    return "\n".join([header, *(row.format(**x) for x in values)]) + "\n"


def pixel_rows(images, labels, template="{label},{pixels}", separator=","):
    texts = (separator.join(map(str, image.ravel())) for image in images)
    return [template.format(label=y, pixels=x) for x, y in zip(texts, labels, strict=True)]


@pytest.mark.parametrize(
    ("header", "row", "warning"),
    [
        ("Target,Image Path", "{label},pictures/{i}.png", ""),
        ("image_path,width,label", "pictures/{i}.png,20,{label}", ": width."),
        ("image_id,label", "pictures/{i},{label}", ""),
        ("id,class", "{i},{label}", ""),
        ("filename,label", "{i}.png,{label}", ""),
        ("id,path,class,label", "{i},pictures/{i}.png,x,{label}", ": id, class."),
        (",path,label", "{i},pictures/{i}.png,{label}", "number 1 (no name)"),
        ("path,label,usage", "pictures/{i}.png,{label},commercial", ": usage."),
        ("Images\nExported by,me\n\npath,label", "pictures/{i}.png,{label}", "table: 1, 2."),
        ("0,1", "pictures/{i}.png,{label}", ""),
        ("", "pictures/{i}.png,{label}", ""),
    ],
)
def test_columns_are_used_or_named(load, capsys, header, row, warning):
    data = load(table(header, row))
    assert data.fingerprint() == load(CLEAN).fingerprint()
    said = f"{capsys.readouterr().err}{data.planned.plan.reasons['reading']}."
    assert warning in said and said.count(": ") <= 2 * bool(warning)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (table("image_path,label\npictures/gone.png,thé", "pictures/{i}.png,{label}"), "Line 2"),
        (table("pictures/gone.png,thé", "pictures/{i}.png,{label}"), "Line 1 .*gone.png"),
        (table("image_path,patient", "pictures/{i}.png,p{four}"), "data.label_column"),
        (table("bild,sorte", "pictures/{i}.png,{label}"), "bild, sorte.*data.path_column"),
        (CLEAN + "3.png,thé", "Line 42 .*not a file"),
        (CLEAN.replace("/7.png,", '/7.png,"'), "quote on line 9"),
        (CLEAN.replace("/7.png,", '/7.png,"').replace("/9.png,", '/9.png,"'), "quote on line 9"),
        *(
            (CLEAN.replace("0.png,café", f"0.png,{word}"), "Line 2 .* no label")
            for word in ("NA", "NULL", "None", "<NA>")
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_no_row_is_dropped_and_no_column_guessed(load, text, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(text)


def test_an_id_of_two_files_is_refused(load, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "pictures" / "3.jpg")
    with pytest.raises(capsjax.CapsjaxError, match=r"Line 5 .*3.jpg, .*3.png"):
        load(table("id,label", "{i},{label}"))


def test_splits_and_groups_go_by_their_usual_names(load, capsys):
    rows = [f"{x},{'Training' if i < 32 else 'test_set'},p{i // 4}" for i, x in enumerate(ROWS)]
    expected = load("\n".join(["path,label,split,group", *rows]))
    np.testing.assert_array_equal(expected.test.images[..., 0], IMAGES[32:])
    data = load("\n".join(["path,label,subset,Patient ID", *rows]))
    assert (data.fingerprint(), capsys.readouterr().err) == (expected.fingerprint(), "")


def test_test_rows_without_labels_are_named(load, capsys):
    rows = [f"{x},train" for x in ROWS[:38]] + [f"pictures/{i}.png,,test" for i in (38, 39)]
    assert load("\n".join(["path,label,split", *rows])).examples == 38
    assert "the test rows" in capsys.readouterr().err


def test_the_config_names_columns(load, tmp_path):
    expected = load(table("path,label,group", "pictures/{i}.png,{label},{four}")).fingerprint()
    text = table("label,Sorte,wer,bild", "x,{label},{four},pictures/{i}.png")
    keys = {"path_column": "bild", "label_column": "sorte", "group_column": "wer"}
    data = load(text, **keys)
    assert data.fingerprint() == expected
    assert read_path(tmp_path / "table.csv", data)[0][3].endswith("3.png")
    with pytest.raises(capsjax.CapsjaxError, match=r"data.split_column is 'teil'.*wer, bild"):
        load(text, **keys, split_column="teil")

    (tmp_path / "other.csv").write_text(CLEAN, "utf-8")
    assert (
        len(
            other_examples(
                tmp_path / "other.csv",
                keys_of(data.config) | {"task": "classification"},
                data.planned.plan,
            ).table
        )
        == 40
    )


@pytest.mark.parametrize("header", ["", ",".join(map(str, range(401)))], ids=["none", "pandas"])
@pytest.mark.parametrize("template", ["{label},{pixels}", "{pixels},{label}"])
def test_a_nameless_label_is_at_the_end_that_the_file_or_the_config_settles(load, header, template):
    labels, end = np.arange(40) % 2, "last" if template.endswith("{label}") else "first"
    text = "\n".join([header, *pixel_rows(IMAGES, labels, template)])
    with pytest.raises(capsjax.CapsjaxError, match=r"Either end .*data.label_column"):
        load(text)
    framed = np.pad(IMAGES[:, 1:-1], ((0, 0), (1, 1), (0, 0)))  # a black corner is no label
    plain = "\n".join([header, *pixel_rows(framed, labels, template)])
    for images, data in ((IMAGES, load(text, label_column=end)), (framed, load(plain))):
        rows = data.held_out["test"]
        np.testing.assert_array_equal(data.test.images[..., 0], images[rows])
        np.testing.assert_array_equal(data.test.labels, labels[rows])


@pytest.mark.parametrize("cell", ["", "about 9"])
def test_a_faulty_first_pixel_is_not_taken_for_a_label(load, cell):
    text = "\n".join(pixel_rows(IMAGES, np.arange(40) % 2, "{pixels},{label}"))
    with pytest.raises(capsjax.CapsjaxError, match=f"Line 1 .* '{cell}' for a pixel"):
        load(cell + text[text.index(",") :], label_column="last")


def test_pixels_in_one_cell_keep_their_splits(load, capsys):
    usage = ["Training"] * 30 + ["PublicTest"] * 4 + ["PrivateTest"] * 6
    rows = map(
        ",".join, zip(pixel_rows(IMAGES, np.arange(40) % 2, separator=" "), usage, strict=True)
    )
    data = load("\n".join(["emotion,pixels,Usage", *rows]))
    np.testing.assert_array_equal(data.validation.images[..., 0], IMAGES[30:34])
    np.testing.assert_array_equal(data.test.images[..., 0], IMAGES[34:])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("training", "one"), [(IMAGES, 1), (IMAGES % 2, 255)])
def test_the_run_and_not_the_other_rows_scales_a_row(load, tmp_path, training, one):
    data = load("\n".join(pixel_rows(training, ["a", "b"] * 20)))
    assert data.train.images.max() == 255
    dark, to = IMAGES[0] % 2, data.preprocessing
    for images in ([dark], [dark, IMAGES[1]]):
        (tmp_path / "new.csv").write_text("\n".join(pixel_rows(images, images, "{pixels}")))
        pixels = prepare(read_path(tmp_path / "new.csv", data)[1], to)
        np.testing.assert_array_equal(pixels[0, ..., 0], dark * one)
