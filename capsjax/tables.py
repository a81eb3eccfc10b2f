"""Rows of results as aligned text, CSV, Markdown or LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

Rows = Sequence[Sequence[str]]


def print_table(rows: Rows, left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers."""
    sides = ["left"] * left + ["right"] * (len(rows[0]) - left)
    print(tabulate(rows, tablefmt="plain", disable_numparse=True, colalign=sides))


def markdown_text(rows: Rows) -> str:
    """The first row is the header."""
    escaped = [[re.sub(r"([\\|<`*\[&])", r"\\\1", cell) for cell in row] for row in rows]
    escaped.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"-\d+(\.\d+)?(e[-+]\d+)?", cell) else cell


_LATEX = {x: rf"\{x}" for x in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # which would otherwise be an argument of the end of the row above
    "*": "{*}",
    "`": "{`}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
}


def latex_text(rows: Rows) -> str:
    """Gives a tabular for the package booktabs. The first row is the header, and all is text."""
    cells = ([re.sub("-(?=-)", "{-}", x.translate(str.maketrans(_LATEX))) for x in y] for y in rows)
    header, *body = (" & ".join(" ".join(x.split()) for x in row) + r" \\" for row in cells)
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    lines = start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
    return "".join(f"{line}\n" for line in lines)
