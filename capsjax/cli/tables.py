"""Rows of results as aligned text or CSV."""

import csv
import re
import sys
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def print_table(rows: Rows, left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())


def print_csv(rows: Rows) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell
