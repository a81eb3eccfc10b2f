"""Lists the examples of a CSV file: one that names files, or one with values in each row."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import ExampleTable, each_distinct, letters_of, numbered
from capsjax.data.formats.table import numbers_in, square_images, value_cells
from capsjax.data.formats.volumes import stem_of
from capsjax.data.layouts.names import holds_masks, split_and_rest, splits_among
from capsjax.data.layouts.tree import Folder
from capsjax.data.planner.columns import ROLES, assign_roles, free_of, pixel_columns, sample_columns
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.groups import SPARE
from capsjax.data.planner.headers import Sheet, is_file, open_table
from capsjax.data.planner.labels import MISSING, decide_task, label_in
from capsjax.data.shapes import padding_of
from capsjax.errors import CapsjaxError, listing, setting

_DEPTH = 3  # how far below the table a bare name is sought: to train/train/CLASS, and no whole disk
_BITS = dict.fromkeys(("0", "false", "no"), "0") | dict.fromkeys(("1", "true", "yes"), "1")
_PADDING = ("", "nan", "na", "n/a", "?")


def list_table(path: Path, found: Findings, labelled: bool = True) -> ExampleTable:
    table, keys = open_table(path, found), found.keys
    assign_roles(table, found)
    roles = table.roles
    has_masks = not keys.task and "label" not in roles and "mask" in roles
    masked = labelled and (keys.task == "segmentation" or has_masks)
    if not masked:
        table.roles = {k: x for k, x in roles.items() if k not in ("mask", "fov")}
    elif "label" in roles:
        roles.setdefault("mask", roles.pop("label"))
    if keys.signals:
        values = sample_columns(table, found, labelled)
    else:
        values = [] if masked else pixel_columns(table, found)
    columns: dict[str, Any] = {"line": table.lines.astype(str)}
    if values:
        table.roles.pop("path", None)
        columns |= _rows_of_values(table, values, found)
    else:
        columns |= _rows_of_files(table, found, labelled)
    kind = "the signals" if keys.signals else "rows of pixels" if values else "the files listed"
    found.decide("data", f"{kind} in {path}")
    if not labelled:
        return ExampleTable.of(columns, path)

    columns["split"] = _splits(table, found)
    if masked:
        found.task = "segmentation"
        for role in ["mask", "fov"] if "fov" in table.roles else ["mask"]:
            columns[role] = _files(table, _needed(table, role)[0], found, role)
    else:
        columns |= numbered("label", _labels(table, values, found))
    if "group" in table.roles:
        columns["group"] = _groups(table, found)
    examples = ExampleTable.of(columns | _spare(table, set(values), found), path)
    if masked:
        return examples
    names = None if table.is_numbered else [table.header[i] for i in table.roles["label"]]
    return decide_task(examples, found, names, table.numbers)


def _spare(table: Sheet, values: set[int], found: Findings) -> dict[str, np.ndarray]:
    """Gives the columns that have no use, since any of them may turn out to hold groups."""
    free = (i for i in free_of(table, True) if i not in values)
    if spare := [i for i in free if table.header[i] or table.cells[:, i].any()]:
        names = listing((table.header[i] or f"number {i + 1} (no name)" for i in spare), 30)
        found.add("reading", f"these columns are neither inputs nor labels: {names}")
    return {SPARE + table.header[i]: table.column(i) for i in spare if table.header[i]}


def is_labelled_list(path: Path, found: Findings) -> bool:
    """Tells whether a file has the columns of a list of images, and not of some other table."""
    try:
        assign_roles(table := open_table(path, found), found)
    except CapsjaxError:
        return False
    return "path" in table.roles and bool({"label", "mask"} & table.roles.keys())


def _needed(table: Sheet, role: str) -> list[int]:
    if role not in table.roles:
        naming = f", or name it with {setting(f'data.{role}_column')}" if role in ROLES else ""
        raise CapsjaxError(
            f"{table.path} has no {role} column among {listing(filter(None, table.header))}. "
            f"Call it {role}{naming}."
        )
    return table.roles[role]


def _labels(table: Sheet, values: list[int], found: Findings) -> list[np.ndarray]:
    """Where the config asks for several labels, each column of 0 and 1 is a class."""

    def bits(column: int) -> np.ndarray:
        return each_distinct(lambda x: _BITS.get(label_in(x).lower()), table.column(column))

    marks = [i for i in sorted(set(free_of(table)) - set(values)) if bits(i).all()]
    if "label" not in table.roles and len(marks) > 1:
        names = ",".join(table.header[i] for i in marks)
        if found.keys.task != "multi_label":
            raise CapsjaxError(
                f"{table.path} has no label column. If each of its columns of 0 and 1 is a class, "
                f"set {setting('data.label_column', names)}."
            )
        table.roles["label"], found.keys.label_column = marks, names
    columns = _needed(table, "label")
    if len(columns) > 1 and all(bits(i).all() for i in columns):
        return list(map(bits, columns))
    return [each_distinct(label_in, table.column(i)) for i in columns]


def _rows_of_values(table: Sheet, columns: list[int], found: Findings) -> dict[str, Any]:
    """Series of unequal lengths end in NaN. One short row alone is more likely cut off."""
    how, signals = replace(table.parsing, columns=tuple(columns)), found.keys.signals
    how = replace(how, decimal_mark=table.mark_of(cells := value_cells(table.cells, how)))
    faulty = ~np.isfinite(numbers := numbers_in(cells, how.decimal_mark))
    if signals and (padding := padding_of(numbers)).any():
        is_usual = any(np.isnan(x[""]).any() for x in found.opener.bundles.values())
        is_usual = found.earlier.preprocessing.padded if found.earlier else is_usual
        if is_usual or padding.any(1).sum() > 1:
            faulty[padding] = [x.strip().lower() not in _PADDING for x in cells[padding]]
    if faulty.any():
        row, column = np.argwhere(faulty)[0]
        cause = f"{table.line(row)} has {cells[row, column]!r}"
        if not signals:
            raise CapsjaxError(f"{cause} for a pixel. Give every pixel a number.")
        raise CapsjaxError(
            f"{cause} in column {columns[column] + 1}. Give every sample a number. One series "
            "alone must have the same length as the others. If that column is no part of the "
            f"signal, set {setting('data.signal_columns', 'FIRST:LAST')}."
        )
    found.opener.tables[str(table.path)] = how
    found.opener.bundles[table.path] = {"": numbers if signals else square_images(numbers, cells)}
    return {"path": str(table.path), "row": np.arange(len(numbers)).astype(str)}


def _rows_of_files(table: Sheet, found: Findings, labelled: bool) -> dict[str, Any]:
    """Further columns of files are channels, if they are named as paths or no column is."""
    roles, names = table.roles, [letters_of(x) for x in table.header]
    roles.pop("pixels", None)

    def names_file(column: int) -> bool:
        return is_file(table.path, table.cells[0, column].strip())

    if not (found.keys.path_column and "path" in roles):
        of_files = list(filter(names_file, free_of(table, True)))
        paths = [i for i in roles.get("path", []) if not of_files or names_file(i)]
        others = [i for i in of_files if re.match("(?!.*(mask|seg|label)).*path", names[i])]
        if paths or (own := of_files if len(of_files) > 1 or not labelled else others):
            roles["path"] = paths + others if paths else own
    if len(_needed(table, "path")) > 1:
        found.keys.path_column = ",".join(table.header[i] for i in roles["path"])
    columns = numbered("path", (_files(table, i, found) for i in roles["path"]))
    return columns | {"given": table.column(roles["path"][0])}


def _files(table: Sheet, column: int, found: Findings, role: str = "path") -> list[str]:
    """Gives each row's file. Its cell may lack the suffix, and all the cells may lack a folder."""
    home, cells = table.path.parent, [x.strip() for x in table.cells[:, column]]

    def images(folder: Folder, depth: int) -> Iterator[Path]:
        yield from folder.images
        if depth:
            for below in folder.folders:
                yield from images(below, depth - 1)

    @functools.cache
    def by_name(folder: Path, depth: int) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        if folder.is_dir():
            for file in images(Folder(folder, found.keys.volumes), depth):
                for name in {file.name, stem_of(file)}:
                    index.setdefault(name, []).append(file)
        return index

    def in_place(cell: str) -> list[Path]:
        path = home / cell.replace("\\", "/")
        if is_file(table.path, cell):
            return [path]
        try:
            return by_name(path.parent, 0).get(path.name, [])
        except OSError:  # the cell is too long to be a path
            return []

    def anywhere(cell: str) -> list[Path]:
        files, split = by_name(home, _DEPTH).get(cell, []), split_and_rest(table.path.stem)[0]
        below = {x: x.relative_to(home).parts for x in files}
        if "mask" in table.roles:  # an image and its mask may have one name
            masks = [x for x in files if any(map(holds_masks, below[x][:-1]))]
            files = [x for x in files if (x in masks) == (role == "mask")] or files
        return [x for x in files if split and split_and_rest(below[x][0])[0] == split] or files

    # One way serves all rows, so that a missing file is never replaced by a namesake elsewhere.
    each = list(map(in_place if any(map(in_place, cells)) else anywhere, cells))
    if (row := next((n for n, files in enumerate(each) if len(files) != 1), None)) is not None:
        cause = "is not a file. Paths are absolute, or relative to the CSV's folder"
        if each[row]:
            cause = f"could be any of {listing(each[row], 3)}. Write its folder and suffix too"
        raise CapsjaxError(f"{table.line(row)} names {cells[row]!r}, which {cause}.")
    return [str(x[0]) for x in each]


def _splits(table: Sheet, found: Findings) -> Any:
    """A column that only has a usual name, such as `usage`, may hold something else."""
    if "split" not in table.roles:
        return "train"
    cells = table.column(column := table.roles["split"][0])
    name = table.header[column].lower()
    is_meant = found.keys.split_column or name == "split" or table.is_numbered
    if not (splits := splits_among(set(cells))) and not is_meant:
        del table.roles["split"]
        return "train"
    if odd := [n for n, x in enumerate(cells) if x not in splits]:
        cause = f"{table.line(odd[0])} has the split {cells[odd[0]]!r}"
        raise CapsjaxError(f"{cause}. Use train, val or test.")
    return each_distinct(splits.get, cells)


def _groups(table: Sheet, found: Findings) -> np.ndarray:
    name, cells = table.header[table.roles["group"][0]], table.column(table.roles["group"][0])
    if len(bare := np.flatnonzero(each_distinct(MISSING.fullmatch, cells))):
        found.ask(
            f"{table.line(bare[0])} has no group in the column {name}. Give every row one, or "
            f"set {setting('data.group_column', NONE)}."
        )
    found.decide("groups", f"the column {name}")
    return each_distinct(label_in, cells)
