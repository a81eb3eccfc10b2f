"""Reads the cells of a CSV file, and the numbers in them."""

import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from capsjax.errors import CapsjaxError, setting
from capsjax.memory import require_memory

TABLES = ".csv", ".tsv", ".txt"
DELIMITERS = ",;\t|"  # those of spreadsheets in any language, and of databases
TITLE_LINES = 20  # how far down a table may start, which is more than any title takes
SPARSEST = 4  # cells for each character. Any emptier table would take far more memory than its file
Mark = Literal["point", "comma"]
_SPACES = " \xa0\u202f\u2009'\u2019"  # and apostrophes, which may all stand between the thousands


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+]?(?=[{decimal}]?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}
_PLAIN = {
    "point": str.maketrans("", "", f",{_SPACES}"),
    "comma": str.maketrans(",", ".", f".{_SPACES}"),
}


@dataclass(frozen=True)
class Parsing:
    """Where a table has the values of its examples. Lines count from 1, and columns from 0.

    Attributes:
      skipped: lines that are no examples, such as totals.
      columns: those of the samples or the pixels, in their order.
    """

    delimiter: Literal[",", ";", "\t", "|", " "]
    first_line: int
    width: int
    skipped: tuple[int, ...] = ()
    columns: tuple[int, ...] = ()
    decimal_mark: Mark = "point"


def lines_of(path: Path) -> list[str]:
    require_memory(4 * path.stat().st_size, str(path), "Use fewer rows, or an .npz file.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError:
        raise CapsjaxError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a long row is one overlong cell under the wrong delimiter
        return []
    return [cell.strip() for cell in cells]


def rows_of(path: Path, lines: list[str], how: Parsing) -> tuple[np.ndarray, np.ndarray]:
    """Gives the cells of the rows that are not blank, and the number of each one's line."""
    import pandas as pd  # late, since it is slow to load

    delimiter, first = how.delimiter, how.first_line
    lines = [line.rstrip(f"{delimiter} \n") + "\n" for line in lines[first - 1 :]]
    if len(lines) * how.width > SPARSEST * sum(map(len, lines)) + 10**6:
        longest = max(range(len(lines)), key=lambda n: len(lines[n])) + first
        raise CapsjaxError(
            f"{path} has {how.width:,} columns, and most lines fill very few. Check that its "
            f"header and its longest row, on line {longest}, have not lost their line breaks."
        )
    try:
        if lines and len(cells_of(lines[0], delimiter)) > how.width:  # which pandas would cut off
            raise pd.errors.ParserError("fields in line 1,")
        cells = pd.read_csv(
            io.BytesIO("".join(lines or ["\n"]).encode()),
            sep=delimiter,
            names=range(how.width),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).to_numpy()
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+),", str(error)):
            raise CapsjaxError(
                f"Line {first + int(found[1]) - 1} of {path} has more cells than the table's "
                f"{how.width} columns. Put quotes around any value that holds the separator."
            ) from None
        found = re.search(r"inside string starting at row (\d+)", str(error))
        cause = f"a quote on line {first + int(found[1])} is never closed" if found else error
        raise CapsjaxError(f"{path} is not valid CSV ({cause}). Check its quotes.") from None
    numbers = first + np.arange(len(cells))
    if len(cells) < len(lines):  # some cell has several lines
        for row, texts in enumerate(cells):
            later = [line for text in texts for line in text.split("\n")[1:]]
            if any(line.count(delimiter) >= how.width - 1 for line in later):
                raise CapsjaxError(
                    f"A quote on line {numbers[row]} of {path} takes in the rows below it. "
                    "Close it, or remove the line breaks from that cell."
                )
            numbers[row + 1 :] += len(later)
    if not (kept := (cells != "").any(1) & ~np.isin(numbers, how.skipped)).any():
        raise CapsjaxError(f"{path} has a header and no rows. Add a row for each example.")
    return cells[kept], numbers[kept]


def number_in(cell: str, mark: str | None = None) -> float:
    """Gives NaN for a cell that is no number. Without a `mark`, either will do."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    for own in [mark] if mark else _SPELLINGS:
        if _SPELLINGS[own].fullmatch(cell):
            return float(cell.translate(_PLAIN[own]))
    return math.nan


def is_number(cell: str) -> bool:
    return math.isfinite(number_in(cell))


def numbers_in(cells: np.ndarray, mark: str) -> np.ndarray:
    if mark == "point":
        try:
            return np.where(cells == "", "nan", cells).astype(np.float64)  # which is far quicker
        except ValueError:
            pass
    return np.vectorize(number_in, "d")(cells, mark)


def decimal_mark(cells: np.ndarray, around: np.ndarray, where: object) -> Mark:
    """Gives the mark without which some of the cells, or else of those `around`, are no numbers."""
    texts = {x.strip() for x in set(cells.flat)}
    if not (open_cells := sorted(x for x in texts if "," in x and is_number(x))):
        return "point"
    for own in (texts, set(around.flat)):
        fits = ([mark for mark, x in _SPELLINGS.items() if x.fullmatch(cell)] for cell in own)
        if shown := {marks[0] for marks in fits if len(marks) == 1}:
            break
    if len(shown) != 1:
        raise CapsjaxError(
            f"The comma of {open_cells[0]!r} in {where} could mark decimals or thousands. Write "
            f"all numbers alike, or set {setting('data.decimal_mark')} to comma or point."
        )
    return "comma" if shown == {"comma"} else "point"


def value_cells(cells: np.ndarray, how: Parsing) -> np.ndarray:
    """If the values have just one column, each of its cells holds all of a row's."""
    if len(how.columns) > 1:
        return cells[:, list(how.columns)]
    return np.array([numbers_in_cell(x) for x in cells[:, how.columns[0]]], object)


def numbers_in_cell(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()


def square_images(numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whole numbers come as integers, whose scale is for the plan to decide."""
    pixels, side = numbers.astype(np.float32), math.isqrt(numbers.shape[1])
    is_whole = (np.abs(pixels) < 2**31).all() and (pixels == pixels.round()).all()
    # Written with a point, 1.0 is white, as it is among fractions.
    if is_whole and not (pixels.max() <= 1 and any("." in "".join(row) for row in cells)):
        pixels = pixels.astype(np.int32)
    return pixels.reshape(-1, side, side, 1)


def read_values(path: Path, how: Parsing, signals: bool) -> np.ndarray:
    cells = rows_of(path, lines_of(path), how)[0]
    try:
        numbers = numbers_in(cells := value_cells(cells, how), how.decimal_mark)
        return numbers if signals else square_images(numbers, cells)
    except (IndexError, ValueError):
        raise CapsjaxError(
            f"{path} does not have the columns that plan.json gives for it. Plan it again."
        ) from None
