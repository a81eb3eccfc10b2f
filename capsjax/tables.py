"""Rows of results as aligned text, CSV or Markdown."""

import csv
import io
import re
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


def markdown_text(rows: Rows) -> str:
    """The first row is the header."""
    escaped = [[re.sub(r"([\\|<`*\[&])", r"\\\1", cell) for cell in row] for row in rows]
    escaped.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def csv_text(rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"-\d+(\.\d+)?(e[-+]\d+)?", cell) else cell
