"""Checks the rows of a table of examples that a user may have written or edited."""

import re
from pathlib import Path

import numpy as np

from capsjax.data.examples import SPLITS, ExampleTable, codes_of, each_distinct, read_examples
from capsjax.data.layouts.names import split_of
from capsjax.data.opening import Opener
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.labels import decide_task
from capsjax.errors import CapsjaxError, listing


def list_own_table(file: Path, found: Findings) -> ExampleTable | None:
    """Reads an examples.csv that has no plan yet. One with other columns is an ordinary list."""
    try:
        table = read_examples(file)
    except CapsjaxError:
        return None
    if not (table["label"].any() or table["mask"].any()):
        return None
    table = table.with_paths(lambda x: str(file.parent / x))
    table = checked_rows(table.set(table["split"] == "", split="train"), found.opener)
    found.decide("data", f"the examples in {file}")
    if table["mask"].any() and (found.keys.task == "segmentation" or not table["label"].any()):
        found.task = "segmentation"
        return table
    return decide_task(table, found)


def checked_rows(table: ExampleTable, opener: Opener) -> ExampleTable:
    """Names a row whose split, file or row number is wrong. Gives each split its one spelling."""
    used, splits = table.used(), each_distinct(split_of, table["split"])
    in_array = (used["row"] != "") | (used["tile"] != "")

    def require(is_right: np.ndarray, column: str, remedy: str) -> None:
        if not is_right.all():
            row = is_right.astype(bool).argmin()
            raise CapsjaxError(f"{used.where(row)} has the {column} {used[column][row]!r}{remedy}.")

    remedy = f". Use {listing(SPLITS)}, or write a note to leave it out"
    require(splits[table["note"] == ""], "split", remedy)
    for column, form in ("tile", r"\d+x\d+" if opener.tile else ""), ("mask_turn", "[1-8]"):
        fits = each_distinct(re.compile(f"|{form}").fullmatch, used[column])
        require(fits, column, ". Put back what the plan had")
    for column in (x for x in (*used.names("path"), "mask", "fov") if used[x].any()):
        exists = each_distinct(opener.exists, used[column], in_array)
        remedy = ", which is not a file. Paths are absolute, or relative to the table"
        require(np.where(used[column] == "", column == "fov", exists), column, remedy)
    for path in set(used["path"][used["row"] != ""]):
        count = len(opener.array(path))
        fits = each_distinct(lambda x, n=count: x.isdecimal() and int(x) < n, used["row"])
        require(fits | (used["path"] != path), "row", f". Give a number from 0 to {count - 1}")
    refuse_repeats(used)
    return table.set(split=np.where(splits.astype(bool), splits, table["split"]))


def refuse_repeats(table: ExampleTable) -> None:
    if not table.file:
        return
    codes = codes_of(table["path"], table["row"], table["tile"])
    if len(repeats := np.flatnonzero(codes != np.arange(len(codes)))):
        lines = table["line"][[codes[repeats[0]], repeats[0]]]
        raise CapsjaxError(
            f"Lines {lines[0]} and {lines[1]} of {table.file} both list {table.name(repeats[0])}. "
            "Keep one row for each example, with all its classes in one cell."
        )
