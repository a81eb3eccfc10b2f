"""The table of examples, which a plan and a run keep as examples.csv. docs/data.md explains it."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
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
_SEVERAL = ("path", "label")  # these alone may have further columns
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
    def of_rows(cls, rows: Sequence[Mapping[str, str]]) -> "ExampleTable":
        names = dict.fromkeys(name for row in rows for name in row)
        return cls.of({name: [row.get(name, "") for row in rows] for name in names})

    @classmethod
    def joined(cls, tables: Sequence["ExampleTable"]) -> "ExampleTable":
        names = dict.fromkeys(name for table in tables for name in table.columns)
        file = tables[0].file if len({x.file for x in tables if len(x)}) == 1 else None
        return cls.of({name: np.concatenate([x[name] for x in tables]) for name in names}, file)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> np.ndarray:
        """A column that it lacks is blank, and takes no memory."""
        if name in self.columns:
            return self.columns[name]
        return np.broadcast_to(np.array("", object), len(self))

    def set(self, rows: Any = slice(None), /, **cells: Any) -> "ExampleTable":
        """Gives a copy with other cells in these rows."""
        columns = {name: self[name].copy() for name in cells}
        for name, own in cells.items():
            columns[name][rows] = own
        return replace(self, columns={**self.columns, **columns})

    def with_paths(self, change: Callable[[str], str]) -> "ExampleTable":
        """Gives a copy in which each cell that names a file has been changed."""
        names = (x for x in (*self.names("path"), "mask", "fov") if x in self.columns)
        return self.set(**{x: each_distinct(lambda y: y and change(y), self[x]) for x in names})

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


def letters_of(name: str) -> str:
    """Gives the letters and digits of a name, in lower case."""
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


def each_distinct(function: Any, *columns: np.ndarray) -> np.ndarray:
    """Maps one or more columns, with one call for each of their values."""
    results = map(functools.cache(function), *(x.tolist() for x in columns))
    return np.fromiter(results, object, len(columns[0]))


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """Numbers the values of one or more columns, in the order in which they come."""
    numbers: dict[Any, int] = {}
    rows = zip(*(x.tolist() for x in columns), strict=True)
    return np.array([numbers.setdefault(x, len(numbers)) for x in rows], int)


def write_examples(table: ExampleTable, file: Path, folder: str | None) -> None:
    """`folder` leads from the file's own folder to where the table's paths start."""
    table = table.with_paths(lambda x: _joined(folder or ".", x))
    names = [x for role in COLUMNS for x in (table.names(role) if role in _SEVERAL else [role])]
    names = [x for x in names if x in (*_SEVERAL, "split", "group", "note") or table[x].any()]
    text = csv_text(itertools.chain([names], zip(*(table[x] for x in names), strict=True)))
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
    headers = (x for x in tried if len(x[0]) > 1 and any(letters_of(y)[:4] == "path" for y in x[0]))
    if not (found := next(headers, None)):
        raise CapsjaxError(f"{file} has no header with the column path. Put its first line back.")
    header, first_line, delimiter = found
    cells, numbers = rows_of(file, lines, Parsing(delimiter, first_line, len(header)))  # type: ignore[arg-type]
    is_row = (cells != np.array(header, object)).any(1)
    columns: dict[str, Any] = {"line": numbers[is_row].astype(str)}
    roles = [re.sub("^(path|label).*", r"\1", letters_of(x)) for x in header]
    for role in COLUMNS:
        own = [_as_typed(cells[is_row, n]) for n, x in enumerate(roles) if x == letters_of(role)]
        if len(own) > 1 and role not in _SEVERAL:
            raise CapsjaxError(f"{file} has two {role} columns. Remove one.")
        columns |= numbered(role, own)
    known = ["", *map(letters_of, COLUMNS)]
    if odd := [x for x, role in zip(header, roles, strict=True) if role not in known]:
        warn(f"Not using these columns of {file}: {listing(odd)}.")
    table = ExampleTable.of(columns, file)
    return table.with_paths(lambda x: _within(file, folder, x.replace("\\", "/")))


def _as_typed(cells: np.ndarray) -> np.ndarray:
    """Takes off what guards a formula, and puts back the bytes of names that are not UTF-8."""

    def one(cell: str) -> str:
        if "\\udc" in cell:
            cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda x: chr(int(x[1], 16)), cell)
        return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell.strip()

    return each_distinct(one, cells)


def _within(file: Path, folder: str | None, cell: str) -> str:
    if folder in (None, ".") or os.path.isabs(cell):
        return cell
    if cell.startswith(f"{folder}/"):
        return cell[len(folder) + 1 :]
    return os.path.relpath(*(file.parent.resolve() / str(x) for x in (cell, folder)))
