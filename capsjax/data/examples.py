"""The table of examples, which a plan and a run keep as examples.csv. docs/data.md explains it."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.formats.table import (
    DELIMITERS,
    TITLE_LINES,
    Parsing,
    cells_of,
    lines_of,
    number_in,
    rows_of,
)
from capsjax.errors import CapsjaxError, listing, warn
from capsjax.files import replace_text
from capsjax.tables import csv_text

EXAMPLES = "examples.csv"
SPLITS = ("train", "validation", "test")
COLUMNS = ("path", "row", "tile", "label", "mask", "fov", "mask_turn", "split", "group", "note")
_OF_FILES = ("path", "mask", "fov")
BETWEEN_CLASSES = "|"  # in the label of an example that has several
SEEN = "seen: "  # begins the note of an example that is left out because the weights know it


@dataclass(frozen=True)
class ExampleTable:
    """Every cell is text. Further channels and targets have the columns path_2, label_2 and so on.

    While the data is being planned, the table also has columns that are never written.

    Attributes:
      places: each example's row in the whole table, if this is a part of that.
      file: what the table was read from, if it was. The column "line" then says where.
    """

    columns: Mapping[str, np.ndarray]
    places: np.ndarray
    file: Path | None = None

    @classmethod
    def of(cls, columns: Mapping[str, Any], file: Path | None = None) -> "ExampleTable":
        """A single text stands for a whole column of it."""
        count = max((len(x) for x in columns.values() if not isinstance(x, str)), default=0)
        return cls({}, np.arange(count), file).set(**columns)

    @classmethod
    def joined(cls, tables: Sequence["ExampleTable"]) -> "ExampleTable":
        names = dict.fromkeys(name for table in tables for name in table.columns)
        file = tables[0].file if len({x.file for x in tables if len(x)}) == 1 else None
        return cls.of({name: np.concatenate([x[name] for x in tables]) for name in names}, file)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name] if name in self.columns else np.full(len(self), "", object)

    def set(self, rows: Any = slice(None), /, **cells: Any) -> "ExampleTable":
        """Gives a copy with other cells in these rows."""
        columns = {name: self[name].copy() for name in cells}
        for name, own in cells.items():
            columns[name][rows] = own
        return replace(self, columns={**self.columns, **columns})

    def take(self, rows: np.ndarray) -> "ExampleTable":
        columns = {name: x[rows] for name, x in self.columns.items()}
        return replace(self, columns=columns, places=self.places[rows])

    def used(self, split: str | None = None) -> "ExampleTable":
        """Gives the examples that no note leaves out."""
        in_split = self["split"] == split if split else True
        return self.take((self["note"] == "") & in_split)

    def names(self, role: str) -> list[str]:
        """Gives the columns of "path" or "label", of which there may be several."""
        return [name for name in self.columns if name.partition("_")[0] == role]

    @property
    def ids(self) -> np.ndarray:
        """These are what results call the examples: their tiles, their rows or their paths."""
        if self["tile"].any() or not self["row"].all():
            own = np.where(self["row"] == "", self["path"], self["row"])
            return np.where(self["tile"] == "", own, self["tile"]).astype(str)
        return self["row"].astype(int)

    def name(self, row: Any) -> str:
        within = self["tile"][row] or self["row"][row]
        return f"{self['path'][row]}[{within}]" if within else self["path"][row]

    def where(self, row: Any) -> str:
        """Names an example at the start of a message."""
        line = self["line"][row] if self.file else ""
        return f"Line {line} of {self.file}" if line else f"The example {self.name(row)}"


def numbered(role: str, columns: Iterable[Any]) -> dict[str, Any]:
    return {f"{role}_{n}" if n > 1 else role: x for n, x in enumerate(columns, 1)}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def class_name(label: object) -> str:
    """Gives one spelling for a label, whichever system or array type it came from."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label)).strip()


def classes_in(label: str, task: str) -> list[str]:
    if task != "multi_label":
        return [label]
    return [name for x in label.split(BETWEEN_CLASSES) if (name := x.strip())]


def label_key(label: str) -> str:
    """Is the same for all the spellings that a typist or a spreadsheet may give one label."""
    number = number_in(label)
    return repr(number) if np.isfinite(number) else " ".join(class_name(label).casefold().split())


def group_key(group: str) -> str:
    """Is the same for P7, p7 and P-07."""
    return " ".join(x.lstrip("0") for x in re.findall(r"\d+|[^\W\d_]+", group.casefold())) or group


def with_word(path: str, old: str, new: str) -> str:
    """Replaces the last word `old` of a path, as that of one channel by that of another."""
    return re.sub(
        rf"(.*)(?<![^\W_]){re.escape(old)}(?![^\W_])", lambda x: x[1] + new, path, count=1
    )


def each_distinct(function: Any, cells: np.ndarray) -> np.ndarray:
    """Maps a column, with one call for each of its values."""
    return np.fromiter(map(functools.cache(function), cells.tolist()), object, len(cells))


def codes_of(cells: np.ndarray) -> np.ndarray:
    """Numbers a column's values in the order in which they come."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(x, len(numbers)) for x in cells.tolist()], int)


def write_examples(table: ExampleTable, file: Path, folder: str | None) -> None:
    """`folder` leads from the file's own folder to where the table's paths start."""
    columns = {}
    for role in COLUMNS:
        for name in table.names(role) if role in ("path", "label") else [role]:
            columns[name] = cells = table[name]
            if role in _OF_FILES and folder:
                columns[name] = each_distinct(lambda x: x and _joined(folder, x), cells)
    kept = {
        name: x
        for name, x in columns.items()
        if name in ("path", "label", *COLUMNS[-3:]) or x.any()
    }
    text = csv_text(itertools.chain([list(kept)], zip(*kept.values(), strict=True)))
    replace_text(file, text if text.isascii() else f"\ufeff{text}")  # by which Excel knows UTF-8


def _joined(folder: str, name: str) -> str:
    if folder == "." or os.path.isabs(name):
        return name
    return folder if name == "." else f"{folder}/{name}"


def read_examples(file: Path, folder: str | None = None) -> ExampleTable:
    """Undoes `write_examples`, and what a spreadsheet does to such a file."""
    lines = lines_of(file)
    tried = (
        (cells_of(line, x), number, x)
        for number, line in enumerate(lines[:TITLE_LINES], 2)
        for x in DELIMITERS
    )
    headers = (x for x in tried if len(x[0]) > 1 and any(plain(y)[:4] == "path" for y in x[0]))
    if not (found := next(headers, None)):
        raise CapsjaxError(f"{file} has no header with the column path. Put its first line back.")
    header, first_line, delimiter = found
    cells, numbers = rows_of(file, lines, Parsing(delimiter, first_line, len(header)))  # type: ignore[arg-type]
    is_row = (cells != np.array(header, object)).any(1)
    columns: dict[str, Any] = {"line": numbers[is_row].astype(str)}
    roles = [re.sub("^(path|label).*", r"\1", plain(x)) for x in header]
    for role in COLUMNS:
        own = [_as_typed(cells[is_row, n]) for n, x in enumerate(roles) if x == plain(role)]
        if len(own) > 1 and role not in ("path", "label"):
            raise CapsjaxError(f"{file} has two {role} columns. Remove one.")
        if role in _OF_FILES:
            own = [
                each_distinct(lambda x: _within(file, folder, x.replace("\\", "/")), x) for x in own
            ]
        columns |= numbered(role, own)
    if odd := [
        x for x, role in zip(header, roles, strict=True) if role not in map(plain, ("", *COLUMNS))
    ]:
        warn(f"Not using these columns of {file}: {listing(odd)}.")
    return ExampleTable.of(columns, file)


def _as_typed(cells: np.ndarray) -> np.ndarray:
    """Takes off what guards a formula, and puts back the bytes of names that are not UTF-8."""

    def one(cell: str) -> str:
        if "\\udc" in cell:
            cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda x: chr(int(x[1], 16)), cell)
        return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell.strip()

    return each_distinct(one, cells)


def _within(file: Path, folder: str | None, cell: str) -> str:
    if not (cell and folder) or folder == "." or os.path.isabs(cell):
        return cell
    if cell.startswith(f"{folder}/"):
        return cell[len(folder) + 1 :]
    return os.path.relpath(*(file.parent.resolve() / x for x in (cell, folder)))
