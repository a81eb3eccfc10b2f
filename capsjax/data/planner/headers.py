"""Finds a table's separator, its header and its rows, even if all of them are mostly numbers."""

import itertools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import label_key, letters_of
from capsjax.data.formats.table import (
    DELIMITERS,
    TITLE_LINES,
    Mark,
    Parsing,
    cells_of,
    decimal_mark,
    is_number,
    lines_of,
    number_in,
    numbers_in,
    rows_of,
)
from capsjax.data.layouts.tree import is_image, is_volume_file
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.groups import GROUP_NAMES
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
    "group": tuple(map(letters_of, GROUP_NAMES)),
    "pixels": ("pixels",),
    "mask": ("mask", "maskpath", "maskfile", "maskfilename", "masks", "segmentation"),
    "fov": ("fov", "fieldofview", "fovmask"),
}
MIN_PIXELS, MIN_SAMPLES = 16, 4  # a row with fewer numbers is no image, and no signal
COMPARED = 200  # lines or columns, which show well enough what the others are like
EVEN = 0.2  # by which the steps of a spectrometer's wavelengths may differ from their median
SURELY_ORDERED = 12  # so many random numbers are in order once in 200 million lines
SUMMARY_LINES = 10  # at the end, since pandas adds eight


@dataclass
class Sheet:
    """The rows that are examples, as text.

    Attributes:
      header: the names of the columns. Without a header, they are numbered from 0.
      lines: the number of each row's line in the file.
      roles: the columns that each role has. Only the path and the label may have several.
    """

    path: Path
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray
    parsing: Parsing
    mark: Mark | None
    roles: dict[str, list[int]] = field(default_factory=dict)

    @property
    def is_numbered(self) -> bool:
        return _is_numbered(self.header)

    def column(self, index: int) -> np.ndarray:
        return np.array([" ".join(x.split()) for x in self.cells[:, index]], object)

    def mark_of(self, cells: np.ndarray) -> Mark:
        return self.mark or decimal_mark(cells, self.cells, self.path)

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """Gives NaN for a cell that is no number."""
        return numbers_in(cells, self.mark_of(cells))

    def line(self, row: Any) -> str:
        return f"Line {self.lines[row]} of {self.path}"


def is_file(table: Path, cell: str) -> bool:
    return bool(cell.strip("./ ")) and os.path.isfile(table.parent / cell.replace("\\", "/"))


def open_table(path: Path, found: Findings) -> Sheet:
    lines = lines_of(path)
    header, first_line, delimiter = _layout(path, lines, found)
    how = Parsing(delimiter, first_line, len(header))  # type: ignore[arg-type]
    cells, numbers = rows_of(path, lines, how)
    has_commas = any(('"' if delimiter == "," else ",") in x for x in lines[first_line - 1 :])
    skipped = (cells == np.array(header, object)).all(1) & (not _is_numbered(header))
    if found.totals_in:
        skipped |= np.isin(numbers, found.totals_in(lines))
    else:
        skipped[len(cells) - _count_totals(cells) :] = True
    if skipped.any() and not skipped.all():
        what = f"totals or further headers in {path}: line {listing(numbers[skipped])}"
        warn(f"Skipping {what}.")
        found.add("reading", f"skips {what}")
        how = replace(how, skipped=tuple(numbers[skipped].tolist()))
        cells, numbers = cells[~skipped], numbers[~skipped]
    mark: Any = found.keys.decimal_mark if has_commas else "point"
    return Sheet(path, header, cells, numbers, how, mark)


def _count_totals(cells: np.ndarray) -> int:
    """Counts the last rows that do hold the sums, the means and so on of the rows above them."""
    last = dict(enumerate(cells[-1].tolist()))
    columns = [n for n, x in last.items() if is_number(x)]
    if len(cells) < 4 or not MIN_SAMPLES <= len(columns) < len(last):
        return 0
    words = {n: x for n, x in last.items() if x and not is_number(x)}
    if any(np.sum(cells[:, n] == x) > SUMMARY_LINES for n, x in words.items()):  # as a class does
        return 0
    numbers = np.vectorize(number_in, "d")(cells[:, columns[:: 1 + len(columns) // 32]])
    numbers = numbers[:, np.isfinite(numbers).all(0)]
    for count in range(min(SUMMARY_LINES, len(cells) - 3), 0, -1):
        body, rows = numbers[:-count], numbers[-count:, None]
        usual = [body.sum(0), body.mean(0), body.std(0), body.std(0, ddof=1)]
        usual += [np.full(body.shape[1], len(body)), *np.percentile(body, range(0, 101, 25), 0)]
        fits = (abs(rows - np.array(usual)[None]) <= 0.05 * body.std(0)).all(2)
        if np.count_nonzero(body.std(0)) > 2 and fits.any(1).all() and fits[:, :2].any():
            return count
    return 0


def _layout(path: Path, lines: list[str], found: Findings) -> tuple[list[str], int, str]:
    """Gives the header, the number of the first row's line, and the delimiter.

    The header is the line that names the most roles, above the first plain row.
    """
    first, above = None, list[tuple[list[str], int, str]]()
    for index, line in enumerate(lines[:TITLE_LINES]):
        if not any(cells := cells_of(line, delimiter := _delimiter_of(line, found))):
            continue
        below = lines[index + 1 :: 1 + len(lines) // COMPARED]
        others = [row for x in below if x != line and any(row := cells_of(x, delimiter))]
        if _is_row(path, cells, [x[0] for x in above], others, found):
            rows = [cells_of(x, delimiter) for x in lines[index : index + TITLE_LINES]]
            if found.keys.signals:  # whose lengths may differ
                longest = max(lines[index:], key=lambda x: x.rstrip(" \t\n,;").count(delimiter))
                rows.append(cells := max(cells, cells_of(longest, delimiter), key=len))
            numbers = itertools.count()
            columns = itertools.islice(itertools.zip_longest(*rows), len(cells))
            first = [str(next(numbers)) if any(x) else "" for x in columns], index + 1, delimiter
            break
        above.append((cells, index + 2, delimiter))
    # A line of several cells is a header even if its names are unknown. Only one cell is a title.
    headers = [x for x in above if _likeness(x[0], found) > (0, 1)]
    if not (layout := max(headers, key=lambda x: _likeness(x[0], found), default=first)):
        raise CapsjaxError(
            f"{path} has no table that can be read. Start it with the header path,label (split and "
            "group are optional), or give each row a label and then its pixels."
        )
    if titles := [x[1] - 1 for x in above if x is not layout and x[1] <= layout[1]]:
        warn(f"Skipping the lines of {path} above its table: {listing(titles)}.")
    has = f"its header on line {layout[1] - 1}" if headers else "no header"
    found.add("reading", f"{path.name} has {has}")
    return layout


def _delimiter_of(line: str, found: Findings) -> str:
    def parts_numbers(delimiter: str) -> bool:
        cells = [x for x in cells_of(line, delimiter) if x]
        return len(numbers := _numbers_of(cells)) >= MIN_SAMPLES and 2 * len(numbers) > len(cells)

    best = max(DELIMITERS, key=lambda x: _likeness(cells_of(line, x), found))
    if best == ",":  # which may be decimal commas
        best = next(filter(parts_numbers, DELIMITERS[1:]), best)
    return " " if found.keys.signals and best not in line and parts_numbers(" ") else best


def _likeness(cells: list[str], found: Findings) -> tuple[int, int]:
    """Ranks a line as a header: by the roles that it names, and then by its width."""
    names, width = set(map(letters_of, cells)), sum(map(bool, cells))
    named = {x: letters_of(getattr(found.keys, f"{x}_column", None) or x) for x in HEADERS}
    roles = sum(bool(names & {*usual, named[role]}) for role, usual in HEADERS.items())
    return roles + 2 * (width >= MIN_PIXELS), width


def _is_numbered(cells: list[str]) -> bool:
    """Tells whether cells count from 0, as pandas names columns, or as a longer run from 1."""
    names = [cell for cell in cells if cell]
    starts = (0, 1) if len(names) >= MIN_PIXELS else (0,)
    return any(names == [str(start + i) for i in range(len(names))] for start in starts)


def _numbers_of(cells: list[str]) -> np.ndarray:
    numbers = np.array([number_in(cell) for cell in cells])
    return numbers[np.isfinite(numbers)]


def _is_row(
    path: Path, cells: list[str], above: list[list[str]], below: list[list[str]], found: Findings
) -> bool:
    """Tells whether a line is an example. `below` has some of the later lines."""
    filled, keys, roles = [cell for cell in cells if cell], found.keys, _likeness(cells, found)[0]
    has_header = any(sum(map(bool, x)) >= max(2, len(filled) - 1) for x in above)
    if keys.header is not None:
        return len(filled) > 1 and (has_header or not keys.header)
    names_image = any(is_image(x) or is_volume_file(x) for x in (filled[0], filled[-1]))
    names_file = len(filled) > 1 and roles < 2 and is_file(path, filled[0])
    if not keys.signals and (names_image or names_file):
        return True
    words = {i: x for i, x in enumerate(cells) if x and not is_number(x)}
    texts = [x for x in filled if is_number(x)]
    if len(texts) < max(MIN_SAMPLES if keys.signals else MIN_PIXELS - 1, len(filled) / 2):
        # A class comes again in its column, and a header does not.
        pairs = (x for row in below if len(row) == len(cells) for x in zip(cells, row, strict=True))
        return not (has_header or roles) and len(filled) > 1 and any(x and x == y for x, y in pairs)
    if has_header or any(row[i : i + 1] == [word] for row in below for i, word in words.items()):
        return True
    named = keys.label_column or "label", keys.group_column or "group"
    known = {*HEADERS["label"], *map(letters_of, named)}
    if (
        (keys.samples and set(keys.samples) <= set(map(label_key, cells)))
        or known & set(map(letters_of, words.values()))
        or _is_numbered(texts)
        or texts == sorted(map(str, range(len(texts))))  # as a program may sort numbered columns
    ):
        return False
    return not (keys.signals and below and _are_wavelengths(path, _numbers_of(cells), below))


def _are_wavelengths(path: Path, numbers: np.ndarray, below: list[list[str]]) -> bool:
    """Tells whether numbers are in order and unlike the signals below them."""

    def is_ordered(x: np.ndarray) -> bool:
        return bool(abs(np.sign(np.diff(x)).sum()) == len(x) - 1)

    if not is_ordered(numbers):
        return False
    others = [x[1:-1] for x in map(_numbers_of, below) if len(x) >= MIN_SAMPLES] or [numbers]
    values, steps = np.concatenate(others), np.diff(numbers)  # a label may be at either end
    is_apart = np.mean((numbers < values.min()) | (numbers > values.max())) > 0.5
    is_even = np.allclose(steps, np.median(steps), rtol=EVEN)
    if len(numbers) > MIN_SAMPLES + 2 and any(map(is_ordered, others)):
        is_header, is_open = False, is_apart and is_even
    else:
        is_open = len(numbers) >= SURELY_ORDERED
        is_header = bool(is_apart or (is_open and is_even))
    if is_open and not is_header:
        raise CapsjaxError(
            f"The first line of the table in {path} could be a header, such as of wavelengths, or "
            f"a signal. Set {setting('data.header')} to true or false."
        )
    return is_header
