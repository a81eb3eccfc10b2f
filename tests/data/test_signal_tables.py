"""Tables of signals as people have them: which columns are samples, and which rows examples."""

import numpy as np
import pytest
from support import normal, read_path, scored, write_table

from capsjax import CapsjaxError
from capsjax.data.preprocess import prepare

SERIES, LABELS = normal(0, 30, 12).astype(float).round(2), ["oak", "ash"] * 15
NAMES, WAVES = [f"t{i}" for i in range(12)], [400 + 2.5 * i for i in range(12)]
AS_TEXT = sorted(range(12), key=str)
ROWS = [[label, *x] for label, x in zip(LABELS, SERIES, strict=True)]
COMMAS = [[row[0], *(str(x).replace(".", ",") for x in row[1:])] for row in ROWS]


def read(path, **keys):
    return scored("signals", path, test_fraction=0.0, validation_fraction=0.0, **keys)


def assert_as_written(data, labels=LABELS, series=SERIES):
    np.testing.assert_array_equal(
        data.train.take(np.arange(30))["images"][..., 0, 0], np.float32(series)
    )
    assert [data.task.class_names[x] for x in data.train.labels] == labels


def new_signals(data, file):
    return prepare(read_path(file, data)[1], data.preprocessing)[..., 0, 0]


TABLES = {
    "other columns": [
        ["sample_id", "label", *NAMES, "age", "y2"],
        *([n, *x, 30 + n, n / 7] for n, x in enumerate(ROWS)),
    ],
    "sorted as text": [
        ["label", *(NAMES[i] for i in AS_TEXT)],
        *([x[0], *(x[1 + i] for i in AS_TEXT)] for x in ROWS),
    ],
    "wavelengths": [["variety", *WAVES], *ROWS],
    "wavenumbers under a blank": [["", *WAVES[::-1]], *([x[0], *x[:0:-1]] for x in ROWS)],
    "units": [["Sorte", *(f"{x} nm" for x in WAVES)], *ROWS],
    "totals": [["label", *NAMES], *ROWS, ["Total", *SERIES.sum(0)], ["Mean", *SERIES.mean(0)]],
    "two files joined": [["label", *NAMES], *ROWS[:9], ["label", *NAMES], *ROWS[9:]],
    "decimal commas": COMMAS,
    "decimal commas and a header": [["Typ", *(str(x).replace(".", ",") for x in WAVES)], *COMMAS],
}


@pytest.mark.parametrize("name", TABLES)
def test_each_table_gives_the_same_signals(name, tmp_path):
    file = write_table(tmp_path / "x.csv", TABLES[name], ";" if "commas" in name else ",")
    assert_as_written(data := read(file))
    np.testing.assert_array_equal(new_signals(data, file), np.float32(SERIES))


def test_a_first_row_is_not_lost(tmp_path):
    labels = ["target", "other"] * 15
    rows = [[y, *x] for y, x in zip(labels, SERIES, strict=True)]
    assert_as_written(read(write_table(tmp_path / "x.csv", rows)), labels)
    rows = [[f"s{n}", *x] for n, x in enumerate(ROWS)]
    assert_as_written(
        read(write_table(tmp_path / "x.csv", rows), label_column="1", signal_columns="2:13")
    )
    rising = np.sort(SERIES) + np.arange(12)
    rows = [[y, *x] for y, x in zip(LABELS, rising, strict=True)]
    assert_as_written(read(write_table(tmp_path / "x.csv", rows)), series=rising)


def test_test_and_new_data_go_by_the_names_of_their_columns(tmp_path):
    write_table(tmp_path / "x_TRAIN.csv", [["variety", *WAVES], *ROWS])
    others = np.c_[SERIES + 1][:, ::-1]
    write_table(tmp_path / "x_TEST.csv", [[*WAVES[::-1], "variety"], *np.c_[others, LABELS]])
    data = scored("signals", tmp_path)
    np.testing.assert_array_equal(data.test.images[..., 0, 0], np.float32(SERIES + 1))
    new = write_table(tmp_path / "new.csv", [WAVES[::-1], *others[:4]])
    np.testing.assert_array_equal(new_signals(data, new), np.float32(SERIES + 1)[:4])
    with pytest.raises(CapsjaxError, match=r"lacks the columns 400\.0"):
        new_signals(data, write_table(new, [NAMES, *others]))


@pytest.mark.parametrize(
    ("rows", "key", "value"),
    [
        ([["label", *"abcdefghijkl"], *ROWS], "signal_columns", "all"),
        ([[*x, 100 + n] for n, x in enumerate(ROWS)], "signal_columns", "1:12"),
        (
            [["label", *NAMES, *(f"y{i}" for i in range(4))], *([*x, 1, 2, 3, 4] for x in ROWS)],
            "signal_columns",
            "t0:t11",
        ),
        ([["Typ", *(100 * abs(SERIES[0]))], *ROWS], "header", True),
    ],
)
def test_what_a_table_leaves_open_is_settled_by_the_key_that_the_error_names(
    rows, key, value, tmp_path
):
    with pytest.raises(CapsjaxError, match=f"data.{key} = "):
        read(write_table(tmp_path / "x.csv", rows))
    assert_as_written(
        read(tmp_path / "x.csv", label_column="first", **{"signal_columns": "all", key: value})
    )


def test_a_last_row_of_its_own_class_is_named(tmp_path):
    with pytest.raises(CapsjaxError, match=r"Line 31 .* Yhteensä"):
        read(write_table(tmp_path / "x.csv", [*ROWS, ["Yhteensä", *SERIES[0] + 1]]))


def test_a_last_row_goes_by_what_it_holds_and_not_by_its_name(tmp_path):
    assert_as_written(read(write_table(tmp_path / "x.csv", [*ROWS, ["Yhteensä", *SERIES.sum(0)]])))
    labels = ["Max" if x == LABELS[-1] else x for x in LABELS]
    rows = [[label, *x] for label, x in zip(labels, SERIES, strict=True)]
    assert_as_written(read(write_table(tmp_path / "y.csv", rows)), labels)


@pytest.mark.parametrize("template", ["{y},{x}", "{x},{y}"])
def test_a_fractional_target_beside_whole_samples_is_found_at_either_end(template, tmp_path):
    targets, counts = 60 + np.arange(30) * 1.25, (500 + 100 * SERIES).astype(int)
    rows = [
        [template.format(y=y, x=",".join(map(str, x)))]
        for y, x in zip(targets, counts, strict=True)
    ]
    np.testing.assert_array_equal(
        read(write_table(tmp_path / "x.csv", rows)).train.labels[:, 0], targets
    )


def with_targets(folder, cells, name="target"):
    rows = ([y, *np.int32(100 * x)] for y, x in zip(cells, SERIES, strict=True))
    return write_table(folder / "x.csv", [[name, *NAMES], *rows], ";")


TARGETS = 1000 + 11.25 * np.arange(30)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"{x:g}".replace(".", ","),
        lambda x: f"{x:,.2f}",
        lambda x: f"{x:,.2f}".translate(str.maketrans(".,", ",.")),
    ],
    ids=["11,7", "1,213.35", "1.213,35"],
)
def test_targets_are_numbers_however_they_are_written(spell, tmp_path):
    data = read(with_targets(tmp_path, map(spell, TARGETS)))
    np.testing.assert_array_equal(data.train.labels[:, 0], TARGETS)


def test_a_comma_that_could_be_either_is_asked_about(tmp_path):
    file = with_targets(tmp_path, [f"{n + 1},125" for n in range(30)])
    with pytest.raises(CapsjaxError, match=r"'1,125' .*data.decimal_mark"):
        read(file)
    assert read(file, decimal_mark="comma").train.labels[0] == 1.125
    assert read(file, decimal_mark="point", task="regression").train.labels[0] == 1125


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("target", 1000 * np.arange(30)),
        ("target", 40 + np.arange(30) // 2),
        ("age", np.arange(30) // 2),
    ],
)
def test_whole_amounts_do_not_become_a_class_each(name, cells, tmp_path):
    with pytest.raises(CapsjaxError, match="task = regression"):
        read(with_targets(tmp_path, cells, name), label_column=name)
    data = read(tmp_path / "x.csv", label_column=name, task="regression")
    np.testing.assert_array_equal(data.train.labels[:, 0], cells)


def test_the_same_holds_for_arrays_but_not_for_the_numbers_of_many_classes(tmp_path):
    np.savez(tmp_path / "x.npz", x=SERIES, y=1000 * np.arange(30))
    with pytest.raises(CapsjaxError, match="task = regression"):
        read(tmp_path / "x.npz")
    np.savez(tmp_path / "x.npz", x=SERIES, y=np.arange(30) // 2)
    assert read(tmp_path / "x.npz").task.num_outputs == 15


@pytest.mark.parametrize("form", ["NaN", "", "ragged", "npz", "ts"])
def test_shorter_series_are_padded_with_the_mean(form, tmp_path):
    kept = np.arange(12) < 9 + np.arange(30)[:, None] % 4
    file = tmp_path / f"x.{form if form in ('npz', 'ts') else 'csv'}"
    short = [x[y] for x, y in zip(SERIES, kept, strict=True)]
    if form == "npz":
        np.savez(file, x=np.where(kept, SERIES, np.nan), y=LABELS)
    elif form == "ts":
        lines = ([f"{','.join(map(str, x))}:{y}"] for x, y in zip(short, LABELS, strict=True))
        write_table(file, [["# a remark"], ["@classLabel true oak ash"], ["@data"], *lines])
    else:
        padding = [] if form == "ragged" else [form]
        write_table(
            file, ([y, *x, *padding * (12 - len(x))] for x, y in zip(short, LABELS, strict=True))
        )
    expected = np.where(kept, SERIES, SERIES[kept].mean())
    assert_as_written(data := read(file), series=np.where(kept, SERIES, data.preprocessing.mean[0]))
    np.testing.assert_allclose(
        new_signals(data, write_table(tmp_path / "new.csv", short[:1])), expected[:1], 1e-5
    )


def test_a_folder_of_ts_files_has_channels_and_targets(tmp_path):
    for split, sign in (("TRAIN", 1), ("TEST", -1)):
        lines = (
            [":".join([*(",".join(map(str, k * x)) for k in (sign, 2)), f"{n}"])]
            for n, x in enumerate(SERIES)
        )
        write_table(tmp_path / f"X_{split}.ts", [["@targetLabel true"], ["@data"], *lines])
    data = scored("signals", tmp_path)
    np.testing.assert_array_equal(
        data.test.images[:, :, 0], np.float32(np.dstack([-SERIES, 2 * SERIES]))
    )
    assert data.test.labels[:, 0].tolist() == list(range(30))
    write_table(tmp_path / "X_TEST.ts", [["@targetLabel true"], ["@data"], ["1,2:3,x:4"]])
    with pytest.raises(CapsjaxError, match=r"Line 3 of .*X_TEST.ts"):
        scored("signals", tmp_path)
