"""A table of text, and what each of its columns is for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from capsjax.data.source import ROLES, Expected
from capsjax.data.sources.groups import GROUP_NAMES, NO_GROUPS
from capsjax.data.sources.numbers import first_with_comma, marks_shown, number_in, plain_numbers
from capsjax.errors import CapsjaxError, listing, setting, warn

# The usual headers of each role, without case or punctuation. The earlier is preferred.
HEADERS = {
    "path": (
        *("path", "file", "filename", "filepath", "image", "imagepath", "imgpath", "paths"),
        *("filepaths", "filenames", "files", "imagefile", "imagefilename", "imagename", "imgname"),
        *("fname", "img", "images", "imageid", "imgid", "imageindex", "fileid", "idcode", "id"),
    ),
    "label": (
        *("label", "class", "labels", "target", "classname", "labelname", "category", "classes"),
        *("classid", "labelid", "categoryid", "diagnosis", "dx", "emotion", "species", "breed"),
    ),
    "split": ("split", "subset", "usage", "partition", "set", "dataset", "phase"),
    "group": tuple(name.replace("_", "") for name in GROUP_NAMES),
    "pixels": ("pixels",),
    "mask": ("mask", "maskpath", "maskfile", "maskfilename", "masks", "segmentation"),
    "view": ("fov", "fieldofview", "fovmask"),
}
INDEX_NAMES = ("", "id", "index", "unnamed: 0")  # as pandas and Kaggle number the rows
MIN_PIXELS = 16  # a row with fewer numbers is no image
MIN_SAMPLES = 4  # a row with fewer numbers is no signal


@dataclass(frozen=True)
class Table:
    """The rows that are not blank, as text.

    Attributes:
      header: the names of the columns. Without a header, they are numbered from 0.
      cells: (rows, columns).
      lines: the number of each row's line in the file.
      roles: the position of the column for each role that has one.
      named: the roles for which the config names a column that the table has.
      more_labels: the other columns of targets, if the config names several.
      mark: the decimal mark, "point" or "comma", if that is known for all columns. "plain" says
        that no number has a comma.
    """

    path: Path
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray
    roles: Mapping[str, int] = field(default_factory=dict)
    named: frozenset[str] = frozenset()
    more_labels: tuple[int, ...] = ()
    mark: str | None = "plain"

    def with_roles(self, **changes: int | None) -> "Table":
        """None takes a role away."""
        roles = {role: i for role, i in {**self.roles, **changes}.items() if i is not None}
        return replace(self, roles=roles)

    def column(self, role: str) -> list[str]:
        if role not in self.roles:
            raise self.lacks(role)
        return [cell.strip() for cell in self.cells[:, self.roles[role]]]

    def free_columns(self) -> list[int]:
        """Gives the columns that have no role, and do not just number the rows."""
        taken = {*self.roles.values(), *self.more_labels}
        names = enumerate(self.header)
        return [i for i, name in names if i not in taken and name.lower() not in INDEX_NAMES]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Reads columns that share one decimal mark, and gives NaN for a cell that is no number."""
        cells, mark = self.cells[:, list(columns)], self.mark
        if mark == "plain":
            return plain_numbers(cells)
        if mark is None:
            shown = marks_shown(cells) or marks_shown(self.cells)
            if len(shown) != 1 and (cell := first_with_comma(cells)):
                raise CapsjaxError(
                    f"The comma of {cell!r} in {self.path} could mark decimals or thousands. Write "
                    f"all numbers alike, or set {setting('data.decimal_mark')} to comma or point."
                )
            mark = "comma" if shown == {"comma"} else "point"
        return np.vectorize(number_in, "d")(cells, mark)

    def line(self, row: int | np.integer) -> str:
        return f"Line {self.lines[row]} of {self.path}"

    def is_numbered(self) -> bool:
        return is_numbered(self.header)

    def lacks(self, role: str) -> CapsjaxError:
        naming = f", or name it with {setting(f'data.{role}_column')}" if role in ROLES else ""
        return CapsjaxError(
            f"{self.path} has no {role} column among {listing(filter(None, self.header))}. "
            f"Call it {role}{naming}."
        )

    def unused(self, used: Sequence[int]) -> list[int]:
        """Gives the columns that have no role, are not among those `used`, and are not blank."""
        others = set(range(len(self.header))) - {*used, *self.roles.values(), *self.more_labels}
        return [i for i in sorted(others) if self.header[i] or any(self.cells[:, i])]

    def warn_of_unused(self, used: Sequence[int]) -> None:
        if unused := self.unused(used):
            names = listing((self.header[i] or f"number {i + 1} (no name)" for i in unused), 30)
            keys = [setting(f"data.{x}_column") for x in ("split", "group") if x not in self.roles]
            hint = f" If one is needed, name it with {' or '.join(keys)}." if keys else ""
            warn(f"Not using these columns of {self.path}: {names}.{hint}")


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_numbered(cells: list[str]) -> bool:
    """Tells whether cells count from 0, as pandas names columns, or as a longer run from 1."""
    names = [cell for cell in cells if cell]
    starts = (0, 1) if len(names) >= MIN_PIXELS else (0,)
    return any(names == [str(start + i) for i in range(len(names))] for start in starts)


def has_blank_corner(table: Table) -> bool:
    """Tells whether the header is all numbers, such as wavelengths, but for a blank first cell."""
    corner, *rest = table.header
    return not (corner or table.is_numbered()) and all(np.isfinite(number_in(x)) for x in rest)


def with_roles(table: Table, expected: Expected) -> Table:
    table = _with_named_roles(table, expected)
    if expected.signals and table.is_numbered():
        return table
    usual = _usual_roles(table)
    if expected.columns.get("group") == NO_GROUPS:
        usual.pop("group", None)
    return table.with_roles(**usual)


def _with_named_roles(table: Table, expected: Expected) -> Table:
    names = [plain(name) for name in table.header]
    roles: dict[str, int] = {}
    more_labels: list[int] = []
    present = [i for i, name in enumerate(table.header) if name]
    for role, name in expected.columns.items():
        if (role, name) == ("group", NO_GROUPS):
            continue
        several = [plain(x) for x in name.split(",")]
        if (
            role == "label"
            and name not in table.header
            and len(set(several) & set(names)) == len(several) > 1
        ):
            roles[role], *more_labels = map(names.index, several)
            continue
        ends = {"first": present[:1], "last": present[-1:]}
        if has_blank_corner(table):
            ends["first"] = [0]  # the blank corner of a header of wavelengths
        found = [i for i in present if table.header[i] == name]
        found = found or [i for i in present if names[i] == plain(name)] or ends.get(name, [])
        if len(found) == 1 and found[0] not in roles.values():
            roles[role] = found[0]
        elif expected.is_own:
            raise CapsjaxError(
                f"{setting(f'data.{role}_column')} is {name!r}, and must name a column of its own. "
                f"{table.path} has {listing(filter(None, table.header))}."
            )
    return replace(table, roles=roles, named=frozenset(roles), more_labels=tuple(more_labels))


def _usual_roles(table: Table) -> dict[str, int]:
    """Adds the other roles: by the usual headers, or by position in a list that has none."""
    names, roles = [plain(name) for name in table.header], dict(table.roles)
    present = [i for i, name in enumerate(table.header) if name]
    if table.is_numbered() and len(present) <= len(ROLES):
        free = [i for i in present if i not in roles.values()]
        return dict(zip((x for x in ROLES if x not in roles), free, strict=False)) | roles
    for role, usual in HEADERS.items():
        free = [
            i
            for i in present
            if i not in (*roles.values(), *table.more_labels) and names[i] in usual
        ]
        if role not in roles and free:
            roles[role] = min(free, key=lambda i: usual.index(names[i]))
            if names.count(names[roles[role]]) > 1:
                raise CapsjaxError(f"{table.path} has two {role} columns. Remove one.")
    return roles
