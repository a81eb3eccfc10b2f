"""Lists the examples of a path, of a published set or of a program's arrays, as they are given."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import (
    EXAMPLES,
    SPLITS,
    ExampleTable,
    class_name,
    each_distinct,
    read_examples,
)
from capsjax.data.formats.cifar import ARCHIVE
from capsjax.data.formats.idx import find_idx
from capsjax.data.formats.images import warn_of_frames
from capsjax.data.formats.ts import read_ts
from capsjax.data.formats.volumes import stem_of
from capsjax.data.formats.zip import unpacked
from capsjax.data.layouts.cases import Cases
from capsjax.data.layouts.class_folders import list_classes
from capsjax.data.layouts.drive import Drive
from capsjax.data.layouts.names import split_and_rest, split_of
from capsjax.data.layouts.nnunet import NnUNet
from capsjax.data.layouts.pairs import Pairs
from capsjax.data.layouts.scene import list_scene
from capsjax.data.layouts.tree import Folder, Row, is_volume_file, visible
from capsjax.data.layouts.voc import Voc
from capsjax.data.opening import IN_PYTHON, Opener
from capsjax.data.planner.arrays import bundle_of, list_arrays
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.groups import OWNER
from capsjax.data.planner.labels import decide_task, label_in
from capsjax.data.planner.mask_pairs import in_tiles, with_turns
from capsjax.data.planner.tables import is_labelled_list, list_table
from capsjax.errors import CapsjaxError, listing, setting, warn

TABLES, OF_ARRAYS = (".csv", ".tsv", ".txt"), (".npz", ".npy")


def list_examples(data: Any, found: Findings) -> ExampleTable:
    """Takes a path, arrays, or None for the set that `data.name` names.

    It leaves `found.opener` at the root of the table's paths.
    """
    opener, keys, root = found.opener, found.keys, None
    if isinstance(data, str | os.PathLike):
        if not (root := Path(data).expanduser()).exists():
            raise CapsjaxError(f"{root} does not exist. Check the path to the data.")
        home = unpacked(root) if root.suffix.lower() == ".zip" and root.is_file() else root
        table = _list_path(inside_archive(home, found) if home != root else root, found)
        found.reasons["data"] = found.reasons["data"].replace(str(home), str(root))
    elif data is not None:
        opener.bundles[Path(IN_PYTHON)] = bundle_of(data, keys.signals)
        table = list_arrays(Path(IN_PYTHON), found)
        found.decide("data", "arrays given in Python")
    else:
        table = _list_named(keys.name, found)
    if not len(table.used()):
        raise CapsjaxError(f"Found no labelled images among {found.reasons['data']}. Add some.")
    if found.task == "segmentation":
        table = with_turns(table, found)
        is_one = len(table.used("train")) == 1 and not keys.volumes
        if is_one and (not found.earlier or found.earlier.tile or table["tile"].any()):
            table = in_tiles(table, found)
    _refuse_repeats(table.used())
    warn_of_frames(map(Path, table.used()["path"][table.used()["row"] == ""]))
    skipped = ExampleTable.of(
        {
            "path": list(map(str, found.skipped)),
            "note": [f"skipped: {x}" for x in found.skipped.values()],
        }
    )
    table = ExampleTable.joined([table, skipped])
    return _from_root(table, root, home, found) if root else table


def _from_root(table: ExampleTable, root: Path, home: Path, found: Findings) -> ExampleTable:
    """Makes paths start at the data, or at its folder if it is a file that names others."""

    def below(top: Path, name: str) -> str | None:
        start = "" if top == Path() else os.path.join(top, "")
        return "." if name == str(top) else name[len(start) :] if name.startswith(start) else None

    columns = [*table.names("path"), "mask", "fov"]
    if (
        root == home
        and root.is_file()
        and any(x and not below(root, x) for name in columns for x in set(table[name]))
    ):
        root = home = root.parent
    tables = {below(home, name) or name: x for name, x in found.opener.tables.items()}
    found.opener, found.fields["folder"] = found.opener.at(root, tables=tables), str(root)
    return table.set(
        **{
            name: each_distinct(
                lambda x: x and (below(home, x) or x).replace(os.sep, "/"), table[name]
            )
            for name in columns
        }
    )


def warn_of_skipped(found: Findings) -> None:
    kinds = defaultdict(list)
    for path, what in found.skipped.items():
        kinds[what].append(path)
    for what, paths in kinds.items():
        # A file is one of many, but each folder may be a whole class or split.
        warn(f"Skipping {what}: {listing(paths, 10 if os.path.isdir(paths[0]) else 3)}.")


def _refuse_repeats(table: ExampleTable) -> None:
    first: dict[tuple[str, ...], int] = {}
    for row, key in enumerate(
        zip(table["path"], table["row"], table["tile"], strict=True) if table.file else ()
    ):
        if first.setdefault(key, row) != row:
            raise CapsjaxError(
                f"Lines {table['line'][first[key]]} and {table['line'][row]} of {table.file} both "
                f"list {table.name(row)}. Keep one row for each example, with all its classes in "
                "one cell."
            )


def _list_named(name: str | None, found: Findings) -> ExampleTable:
    if name is None:
        raise CapsjaxError(
            f"No data is named. Set {setting('data.path')} to a folder, .zip, .npz or .csv, or "
            f"{setting('data.name')} to a tensorflow-datasets name."
        )
    if found.keys.signals or found.keys.volumes:
        raise CapsjaxError(
            f"{name} holds images. Unset "
            f"{setting('data.signals' if found.keys.signals else 'data.volumes')}."
        )
    found.opener.dataset, found.opener.stereo = name, found.keys.stereo
    found.keys.task = found.keys.task or "classification"
    table = list_arrays(Path(name), found)
    about = (
        "a sample of MNIST, not the full data set"
        if name == "mnist_sample"
        else f"{name} from tensorflow-datasets"
    )
    found.decide("data", about, dataset=name, stereo=found.keys.stereo)
    return table


def inside_archive(folder: Path, found: Findings, labelled: bool = True) -> Path:
    """Gives an unpacked archive's one list of images, or its one data file, or else its folder."""
    paths = [folder / name for name in visible(os.listdir(folder))]
    if (
        len(paths) == 1
        and paths[0].is_dir()
        and not split_of(paths[0].name)
        and (inner := inside_archive(paths[0], found, labelled))
    ):
        return inner if inner.is_file() or found.keys.signals or find_idx(inner) else folder
    # In an archive, a .txt is more likely a readme than a table.
    files = [x for x in paths if x.suffix.lower() in (*TABLES[:2], ".ts", *OF_ARRAYS)]
    if has_images := Folder(folder, found.keys.volumes).has_images():
        files = [
            x
            for x in files
            if labelled and x.suffix.lower() in TABLES and is_labelled_list(x, found)
        ]
        if len(files) > 1:  # as Kaggle puts sample_submission.csv beside train.csv
            files = [x for x in files if split_and_rest(x.stem)[0] == "train"]
    elif len(files) > 1 and not (found.keys.signals and labelled):
        raise CapsjaxError(
            f"The archive holds {listing(x.name for x in files)}. Unpack it, and name one of them."
        )
    if len(files) != 1:
        return folder
    found.skipped.add(
        f"what lies beside {files[0].name}", (x for x in paths if x != files[0] and not has_images)
    )
    return files[0]


def _list_path(path: Path, found: Findings) -> ExampleTable:
    keys, suffix = found.keys, "" if path.is_dir() else path.suffix.lower()
    if (
        (file := path / EXAMPLES if path.is_dir() else path).name == EXAMPLES
        and file.is_file()
        and (table := _list_own_table(file, found))
    ):
        return table
    if suffix in TABLES or (keys.signals and suffix in ("", ".ts")):
        return _list_signals(path, found) if keys.signals else list_table(path, found)
    if not found.earlier and (
        given := [
            x
            for x in ("path", "label", "split", "group")
            if getattr(keys, f"{x}_column") not in (None, "none")
            and (x != "group" or suffix not in OF_ARRAYS)
        ]
    ):
        raise CapsjaxError(
            f"Cannot use {listing(setting(f'data.{x}_column') for x in given)}, since {path} is no "
            "CSV file. Leave that out."
        )
    if (
        suffix in ("", ".mat", ".npz")
        and not (keys.signals or keys.volumes)
        and keys.task in (None, "segmentation")
        and (row := list_scene(path, found.opener))
    ):
        found.task, found.reasons["data"] = "segmentation", f"the image and its map in {path}"
        return _table_of([row | {"split": "train"}])
    if (
        suffix in OF_ARRAYS
        or path.name.removesuffix(".gz") == ARCHIVE
        or (not suffix and find_idx(path))
    ):
        found.skipped.add(
            "what lies beside the IDX files",
            (x.path for x in Folder(path).folders) if not suffix else (),
        )
        table = list_arrays(path, found)
        found.decide(
            "data",
            f"{'arrays' if suffix in OF_ARRAYS else 'CIFAR-10' if suffix else 'IDX files'} in "
            f"{path}",
        )
        return table
    if not suffix and path.is_dir():
        return _list_folder(Folder(path, keys.volumes), found)
    if suffix == ".ts" or (is_volume_file(path.name) and not keys.volumes):
        raise CapsjaxError(
            f"Cannot read {path}. Use configs/{'signals' if suffix == '.ts' else 'volumes'}.py."
        )
    raise CapsjaxError(
        f"{path} is no kind of data that capsjax reads. Name a folder of classes or of IDX "
        "files, an .npz, a .csv or a .zip. Unpack any other archive first."
    )


def _list_own_table(file: Path, found: Findings) -> ExampleTable | None:
    """Reads an examples.csv that has no plan yet. One with other columns is an ordinary list."""
    try:
        table = read_examples(file)
    except CapsjaxError:
        return None
    if not (table["label"].any() or table["mask"].any()):
        return None
    columns = {
        x: each_distinct(lambda y: y and str(file.parent / y), table[x])
        for x in (*table.names("path"), "mask", "fov")
    }
    table = table.set(split=each_distinct(lambda x: x or "train", table["split"]), **columns)
    found.decide("data", f"the examples in {file}")
    table = checked_rows(table, found.opener)
    if table["mask"].any() and (found.keys.task == "segmentation" or not table["label"].any()):
        found.task = "segmentation"
        return table
    return decide_task(table, found)


def checked_rows(table: ExampleTable, opener: Opener) -> ExampleTable:
    """Names the first row of an examples.csv whose split, file or row number is wrong."""
    splits, used = each_distinct(split_of, table["split"]), table["note"] == ""
    names = [x for x in (*table.names("path"), "mask", "fov") if table[x][used].any()]
    known: dict[str, int] = {}
    for n in np.flatnonzero(used):
        row, tile, fault = table["row"][n], table["tile"][n], None
        if not splits[n]:
            fault = (
                f"the split {table['split'][n]!r}. Use {listing(SPLITS)}, or write a note to leave "
                "it out"
            )
        elif not re.fullmatch(r"(\d+x\d+)?,[1-8]?", f"{tile},{table['mask_turn'][n]}") or (
            tile and not opener.tile
        ):
            fault = "a wrong tile or mask_turn. Put back what the plan had"
        for name in names:
            if (cell := table[name][n]) not in known and (cell or name != "fov"):
                if not cell or not opener.exists(cell, bool(row or tile)):
                    fault = (
                        f"the {name} {cell!r}, which is not a file. Paths are absolute, or "
                        "relative to the table"
                    )
                elif row:
                    known[cell] = len(opener.array(cell))
        if (
            not fault
            and row
            and not (re.fullmatch(r"\d+", row) and int(row) < known[table["path"][n]])
        ):
            fault = f"the row {row!r}. Give a number from 0 to {known[table['path'][n]] - 1}"
        if not (fault or row or tile) and table["path"][n] in known:
            fault = "no row. Give the example's place in its array, from 0"
        if fault:
            raise CapsjaxError(f"{table.where(n)} has {fault}.")
    _refuse_repeats(table.used())
    return table.set(split=np.where(splits.astype(bool), splits, table["split"]))


def _list_signals(path: Path, found: Findings) -> ExampleTable:
    """Reads one table, or one for each split, such as NAME_TRAIN.tsv beside NAME_TEST.tsv."""

    def one(file: Path) -> ExampleTable:
        if file.suffix.lower() != ".ts":
            return list_table(file, found)
        signals, labels, regresses = read_ts(file)
        if not labels:
            raise CapsjaxError(
                f"{file} has no labels, so only predict reads it. Name another file."
            )
        found.opener.bundles[file], found.opener.kind = (
            {"": signals},
            found.opener.kind._replace(channels=signals.shape[2]),
        )
        found.task = found.keys.task or ("regression" if regresses else "classification")
        rows = {"path": str(file), "row": np.arange(len(labels)).astype(str), "split": "train"}
        return decide_task(ExampleTable.of(rows | {"label": list(map(label_in, labels))}), found)

    files = Folder(path if path.is_dir() else path.parent).other_files
    named = {x: split_and_rest(x.stem) for x in files if x.suffix.lower() in (*TABLES, ".ts")}
    if not path.is_dir():
        split, rest = split_and_rest(path.stem)
        for test in (
            x
            for x in named
            if named[x] == ("test", rest)
            and x.suffix == path.suffix
            and split == "train"
            and not found.earlier
        ):
            warn(f"Not reading {test.name}. To test on it, name the folder {path.parent}.")
        table = one(path)
    else:
        # The archives publish each split in several formats. Only the .ts files have all channels.
        tables = [
            x
            for x in named
            if named[x][0] and x.suffix.lower() in getattr(found.keys, "suffixes", (*TABLES, ".ts"))
        ]
        tables = [x for x in tables if x.suffix.lower() == ".ts"] or tables
        splits = {named[x][0]: x for x in tables}
        if "train" not in splits or len(splits) < len(tables):
            raise CapsjaxError(
                f"{path} must hold one table for each split, such as NAME_TRAIN.tsv and "
                f"NAME_TEST.tsv, and has {listing(x.name for x in tables) or 'none'}. Name such a "
                "folder, or one file."
            )
        found.skipped.add("what lies beside the tables", (x for x in files if x not in tables))
        each = {split: one(splits[split]) for split in SPLITS if split in splits}
        for split in (x for x, own in each.items() if set(own["split"]) != {"train"}):
            raise CapsjaxError(f"{splits[split]} has splits of its own. Name that file alone.")
        table = ExampleTable.joined([x.set(split=split) for split, x in each.items()])
    found.decide("data", f"the signals in {path}")
    return table


def layout_of(root: Folder, mask_folder: str | None) -> Pairs | None:
    """Gives the layout of images and masks that a folder plainly has, if it has one."""
    layouts = (x(root, mask_folder) for x in (NnUNet, Voc, Drive, Pairs, Cases))
    return next((x for x in layouts if x.fits()), None)


def _list_folder(root: Folder, found: Findings) -> ExampleTable:
    keys = found.keys
    if not root.has_images():
        for file in (
            x for folder in root.walk() for x in folder.other_files if is_volume_file(x.name)
        ):
            raise CapsjaxError(f"Cannot read {file}. It is a volume, so use configs/volumes.py.")
        if keys.volumes:
            raise CapsjaxError(
                f"{root.path} holds no NIfTI, MetaImage or NRRD files, and no folders of DICOM "
                "slices. Name one that does."
            )
    layout = layout_of(root, keys.mask_folder) if keys.task in (None, "segmentation") else None
    if layout or keys.task == "segmentation":
        layout = layout or Pairs(root, keys.mask_folder)
        table = _table_of(layout.rows(found.skipped))
        found.task, found.reasons["data"], found.declared = (
            "segmentation",
            f"{layout.about} in {root.path}",
            layout.declared(),
        )
        above = {x.rpartition("/")[0] for x in table["folders"]}
        if isinstance(layout, Cases) and len(above) > 1 and not keys.task:
            found.ask(
                f"The cases in {root.path} have masks, and lie in {listing(sorted(above), 3)}, "
                f"which may be classes. Set {setting('task')} to segmentation or classification."
            )
        return table
    table = _table_of(list_classes(root, found.skipped, keys.group_folders == "outer"))
    table = table.set(label=each_distinct(class_name, table["label"]))
    has_splits = set(table["split"]) != {"train"}
    found.decide(
        "data", f"a folder for each {'split and ' if has_splits else ''}class in {root.path}"
    )
    if table["group"].any():
        found.decide("groups", f"folders such as {table['group'][0]}")
    elif not (found.earlier or keys.group_folders):
        _ask_about_classes(table.used("train"), root, found)
    return decide_task(table, found)


def _ask_about_classes(table: ExampleTable, root: Folder, found: Findings) -> None:
    """The top folders may be patients, with their classes or their channels inside."""
    inner, endings = defaultdict(set), defaultdict(set)
    for label, folders, path in zip(table["label"], table["folders"], table["path"], strict=True):
        inner[label].add(folders.partition("/")[0])
        endings[label].add(stem_of(Path(path)).replace(label, ""))
    shared, tops = set().union(*inner.values()) - {""}, listing(inner, 3)
    recur = len(shared) < len(inner) or all(x - {""} == shared for x in inner.values())
    if len(inner) > 1 and len(shared) > 1 and recur and all(x - {""} for x in inner.values()):
        found.ask(
            f"The folders {tops} hold {listing(sorted(shared), 3)}, so either could be the "
            "classes. For GROUP/CLASS, as with a folder for each patient, set "
            f"{setting('data.group_folders', 'outer')}. For CLASS/GROUP, set it to inner, and for "
            "classes without groups, to none."
        )
        found.keys.group_folders = "none"
    usual = next(iter(endings.values()), set())
    are_channels = (
        len(inner) > 2
        and all(x == usual for x in endings.values())
        and not any(re.fullmatch(r"(\D*\d{2,}|\W*\d+)\W*", x) or len(x) == 1 for x in usual)
        and len({re.sub(r"\d", "", x) for x in usual}) > 1
    )
    if not found.keys.task and (
        are_channels
        or all(re.fullmatch(rf"(?:{OWNER}|p|pt|pat)[ _-]?\d+", x, re.IGNORECASE) for x in inner)
    ):
        found.ask(
            f"The folders {tops} in {root.path} look like patients or cases, and not like classes. "
            "List each one's files and its label in a CSV, with the columns path, path_2 and so "
            f"on, and label. If they are the classes, set {setting('task', 'classification')}."
        )


def _table_of(rows: list[Row]) -> ExampleTable:
    names = dict.fromkeys(name for row in rows for name in row)
    return ExampleTable.of({name: [row.get(name, "") for row in rows] for name in names})
