"""Reads the numbers in a table's cells, whether they have a decimal point or a decimal comma."""

import re

import numpy as np


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)"
    return re.compile(rf"[-+]?(?=[{decimal}]?\d){whole}(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?")


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def number_in(cell: str, mark: str | None = None) -> float:
    """Gives NaN for a cell that is no number. Without a `mark`, either will do."""
    cell = cell.strip()
    if mark is None:
        mark = "point" if is_number(cell) or _SPELLINGS["point"].fullmatch(cell) else "comma"
    if _SPELLINGS[mark].fullmatch(cell):
        return float(cell.replace("." if mark == "comma" else ",", "").replace(",", "."))
    return float(cell) if mark == "point" and is_number(cell) else np.nan


def plain_numbers(cells: np.ndarray) -> np.ndarray:
    """Reads cells as Python does, and gives NaN for one that is no number."""
    try:
        return cells.astype(np.float64)
    except ValueError:
        return np.where(np.vectorize(is_number)(cells), cells, "nan").astype(np.float64)


def marks_shown(cells: np.ndarray) -> set[str]:
    """Gives each mark without which some cell could not be read. 1,234 could have either."""
    shown: set[str] = set()
    for cell in cells.flat:
        fitting = [
            mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell.strip())
        ]
        shown.update(fitting if len(fitting) == 1 else ())
    return shown


def first_with_comma(cells: np.ndarray) -> str | None:
    """Gives a number that has a comma in it, if there is one."""
    return next((x for x in cells.flat if "," in x and np.isfinite(number_in(x))), None)
