"""Finds the delimiter, the header and the rows of a CSV file."""

import csv
import io
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsjax.data.source import Expected
from capsjax.data.sources.columns import MIN_SAMPLES, Table, plain, with_roles
from capsjax.data.sources.headers import is_row, likeness_to_header
from capsjax.data.sources.numbers import number_in
from capsjax.errors import CapsjaxError, listing, warn
from capsjax.memory import require_memory

DELIMITERS = ",;\t|"  # those of spreadsheets in any language, and of databases
TITLE_LINES = 20  # how far down a table may start, which is more than any title takes
COMPARED_LINES = 200  # below a line, which show well enough whether it is like them
# What spreadsheets and pandas call the rows that they add at the end, of which there may be eight.
_SUMMARIES = re.compile(
    r"(grand|sub)?totals?|sum|mean|average|avg|median|std|min|max|count|summe|somme|gesamt"
)
SUMMARY_LINES = 10


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a long row is one overlong cell under the wrong delimiter
        return []
    return [cell.strip() for cell in cells]


def lines_of(path: Path) -> list[str]:
    require_memory(4 * path.stat().st_size, str(path), "Use fewer rows, or an .npz file.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError:
        raise CapsjaxError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def open_table(path: Path, expected: Expected) -> Table:
    lines = lines_of(path)
    header, start, delimiter = _layout(path, lines, expected)
    table = Table(path, header, *_rows(path, lines[start:], start + 1, delimiter, len(header)))
    if not expected.literal:
        has_commas = any(('"' if delimiter == "," else ",") in line for line in lines[start:])
        mark = expected.keys.get("decimal_mark", None if has_commas else "plain")
        table = _examples_of(replace(table, mark=mark))
    return with_roles(table, expected)


def _layout(path: Path, lines: list[str], expected: Expected) -> tuple[list[str], int, str]:
    """Gives the header, the index of the first row's line, and the delimiter.

    The header is the line that names the most roles, above the first plain row.
    """
    named, first = expected.columns, None
    above: list[tuple[list[str], int, str]] = []
    for index, line in enumerate(lines[:TITLE_LINES]):
        delimiter = _delimiter_of(line, named, expected)
        if not any(cells := cells_of(line, delimiter)):
            continue
        below = lines[index + 1 :]
        sample = below[:: 1 + len(below) // COMPARED_LINES]
        others = [row for x in sample if x != line and any(row := cells_of(x, delimiter))]
        if is_row(path, cells, [x[0] for x in above], others, expected):
            rows = [cells_of(x, delimiter) for x in lines[index : index + TITLE_LINES]]
            if expected.signals and not expected.literal:  # whose lengths may differ
                longest = max(lines[index:], key=lambda x: x.rstrip(" \t\n,;").count(delimiter))
                rows.append(cells := max(cells, cells_of(longest, delimiter), key=len))
            first = _numbers_for(rows, len(cells)), index, delimiter
            break
        above.append((cells, index + 1, delimiter))
    # A line of several cells is a header even if its names are unknown. Only one cell is a title.
    headers = [x for x in above if likeness_to_header(x[0], named) > (0, 1)]
    layout = max(headers, key=lambda x: likeness_to_header(x[0], named), default=first)
    if layout is None:
        raise CapsjaxError(
            f"{path} has no table that can be read. Start it with the header path,label (split and "
            "group are optional), or give each row a label and then its pixels."
        )
    if titles := [x[1] for x in above if x is not layout and x[1] <= layout[1]]:
        warn(f"Skipping the lines of {path} above its table: {listing(titles)}.")
    return layout


def _delimiter_of(line: str, named: Mapping[str, str], expected: Expected) -> str:
    def parts_numbers(delimiter: str) -> bool:
        cells = [x for x in cells_of(line, delimiter) if x]
        count = int(np.isfinite([number_in(x) for x in cells]).sum())
        return count >= MIN_SAMPLES and 2 * count > len(cells)

    best = max(DELIMITERS, key=lambda x: likeness_to_header(cells_of(line, x), named))
    if best == ",":  # which may be decimal commas
        best = next(filter(parts_numbers, DELIMITERS[1:]), best)
    # UCR's .txt files have spaces.
    return " " if expected.signals and best not in line and parts_numbers(" ") else best


def _rows(
    path: Path, lines: list[str], first: int, delimiter: str, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives `Table.cells` and `Table.lines`, for lines that are numbered from `first`."""
    import pandas as pd  # late, since it is slow to load

    counts = (len(cells_of(x, delimiter)) if '"' in x else x.count(delimiter) + 1 for x in lines)
    try:
        cells = pd.read_csv(
            io.BytesIO("".join(lines or ["\n"]).encode()),
            sep=delimiter,
            names=range(max([width, *counts])),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).to_numpy()
    except pd.errors.ParserError as error:
        found = re.search(r"inside string starting at row (\d+)", str(error))
        cause = (
            f"a quote on line {first + int(found[1])} is never closed"
            if found
            else str(error).strip()
        )
        raise CapsjaxError(f"{path} is not valid CSV ({cause}). Check its quotes.") from None
    numbers = first + np.arange(len(cells))
    for row, texts in enumerate(
        cells if len(cells) < len(lines) else ()
    ):  # a cell has several lines
        later = [line for text in texts for line in text.split("\n")[1:]]
        if any(line.count(delimiter) >= width - 1 for line in later):
            raise CapsjaxError(
                f"A quote on line {numbers[row]} of {path} takes in the rows below it. "
                "Close it, or remove the line breaks from that cell."
            )
        numbers[row + 1 :] += len(later)
    filled = cells != ""
    if len(wide := np.flatnonzero(filled[:, width:].any(1))):
        raise CapsjaxError(
            f"Line {numbers[wide[0]]} of {path} has more cells than the table's {width} columns. "
            "Put quotes around any value that holds the separator."
        )
    if not filled.any():
        raise CapsjaxError(f"{path} has a header and no rows. Add a row for each image.")
    return cells[filled.any(1), :width], numbers[filled.any(1)]


def _examples_of(table: Table) -> Table:
    """Leaves out the header where it comes again, and the totals at the end."""
    cells = table.cells
    skipped = (cells == np.array(table.header, object)).all(1) & (not table.is_numbered())
    for row in range(max(1, len(cells) - SUMMARY_LINES), len(cells)):
        words = (i for i, x in enumerate(cells[row]) if _SUMMARIES.fullmatch(plain(x)))
        skipped[row] |= any(np.sum(cells[:, i] == cells[row, i]) == 1 for i in words)
    if skipped.all() or not skipped.any():
        return table
    lines = listing(table.lines[skipped])
    warn(f"Skipping totals or further headers in {table.path}: line {lines}.")
    return replace(table, cells=cells[~skipped], lines=table.lines[~skipped])


def _numbers_for(rows: list[list[str]], width: int) -> list[str]:
    """Numbers the first `width` columns, but for those that are blank in all these rows."""
    numbers, columns = itertools.count(), itertools.islice(itertools.zip_longest(*rows), width)
    return [str(next(numbers)) if any(column) else "" for column in columns]
