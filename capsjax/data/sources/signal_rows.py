"""Reads a signal from each row of a table, and tells its samples from the other columns."""

import re
from collections import Counter
from typing import Any

import numpy as np

from capsjax.data.source import Expected
from capsjax.data.sources.columns import MIN_SAMPLES, Table, has_blank_corner
from capsjax.data.sources.headers import name_key
from capsjax.data.sources.numbers import number_in
from capsjax.data.sources.pixel_arrays import check_images, padding_of
from capsjax.data.sources.rows import Values, with_label_at_an_end
from capsjax.errors import CapsjaxError, listing, setting

_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?(?:e[-+]\d+)?")
_PADDING = ("", "nan", "na", "n/a", "?")
NEIGHBOURS = 8  # samples, beside which the first or the last of a signal should look alike


def read_signals(table: Table, expected: Expected) -> Values:
    """A table without a header has its label at one end, unless it is a bare one to predict on."""
    table, length = table.with_roles(path=None, pixels=None, mask=None), expected.signal_length
    settled: dict[str, Any] = {}
    width = sum(map(bool, table.header))
    is_bare = width == length or (expected.padded and length and width < length)
    if is_bare := bool(is_bare and not expected.labelled and table.is_numbered()):
        table = table.with_roles(**dict.fromkeys(table.roles))  # even if the config names a label
    columns = table.free_columns()
    has_label = expected.labelled or length == len(columns) - 1
    if "label" not in table.roles and table.is_numbered() and has_label and len(columns) > 2:
        table, columns, settled = with_label_at_an_end(table, columns, expected)
    if not (expected.literal or is_bare):
        columns = _samples_among(table, columns, expected)
    if not (expected.literal or table.is_numbered()):
        table = _with_only_label(table, columns)
        names = [name_key(table.header[i]) for i in columns]
        settled |= {"signal_names": names} if len(set(names)) == len(names) else {}
    if "label" not in table.roles and expected.labelled:
        raise table.lacks("label")
    if len(columns) < MIN_SAMPLES:
        raise CapsjaxError(
            f"{table.path} has {len(columns)} columns of values, and the config says that it holds "
            "signals. Give each row a label and one whole series."
        )
    signals = check_images(
        _values(table, columns, expected), str(table.path), Expected(signals=True)
    )
    return Values(signals, columns, table, settled)


def _values(table: Table, columns: list[int], expected: Expected) -> np.ndarray:
    """Series of unequal lengths end in NaN. One short row alone is more likely cut off."""
    signals = table.numbers(columns)
    padding = padding_of(signals)
    is_short = padding.any(1)
    if not expected.padded and is_short.sum() < 2:
        padding[:] = False
    cells = table.cells[:, columns]
    padding[padding] = [x.strip().lower() in _PADDING for x in cells[padding]]
    if len(faulty := np.argwhere(~np.isfinite(signals) & ~padding)):
        row, column = faulty[0][0], columns[faulty[0][1]]
        raise CapsjaxError(
            f"{table.line(row)} has {table.cells[row, column]!r} in column {column + 1}. Give "
            "every sample a number. One series alone must have the same length as the others. If "
            "that column is no part of the signal, set "
            f"{setting('data.signal_columns', 'FIRST:LAST')}."
        )
    return signals


def _samples_among(table: Table, columns: list[int], expected: Expected) -> list[int]:
    """Gives the columns that hold the samples, in the order of time."""
    keys = [name_key(name) for name in table.header]
    if (names := expected.settled.get("signal_names")) and not table.is_numbered():
        if not (lacking := [name for name in names if name not in keys]):
            return [keys.index(name) for name in names]
        if not (expected.padded and names[-len(lacking) :] == lacking != names):
            raise CapsjaxError(
                f"{table.path} lacks the columns {listing(lacking, 3)}, which the training signals "
                "have. Give it the same header."
            )
        return [keys.index(name) for name in names[: -len(lacking)]]
    if span := expected.keys.get("signal_columns"):
        ends = [name_key(name) for name in span.split(":")]
        if span == "all" or (len(ends) == 2 and set(ends) <= set(keys)):
            first, last = (0, len(keys)) if span == "all" else map(keys.index, ends)
            return [i for i in columns if first <= i <= last]
        if expected.is_own:
            raise CapsjaxError(
                f"{setting('data.signal_columns')} is {span!r}. Write FIRST:LAST or all. "
                f"{table.path} has the columns {listing(filter(None, table.header))}."
            )
    if table.is_numbered():
        _require_like_ends(table, columns)
        return columns
    return _numbered_series(table, columns)


def _unclear(table: Table, cause: str, first: int, last: int) -> CapsjaxError:
    span = f"{table.header[first]}:{table.header[last]}"
    return CapsjaxError(
        f"{cause} Name the first and last columns of the signal, as in "
        f"{setting('data.signal_columns', span)}, or set it to all."
    )


def _numbered_series(table: Table, columns: list[int]) -> list[int]:
    """Picks the columns whose names differ only in a number, such as t0 to t99 or 400 to 700 nm.

    Several such series of one length, such as x, y and z, are joined.
    """
    stems = {i: _NUMBER.sub("#", table.header[i].casefold()) for i in columns}
    sizes = {x: n for x, n in Counter(stems.values()).items() if "#" in x and n >= MIN_SAMPLES}
    chosen = [i for i in columns if stems[i] in sizes]
    if len(columns) >= MIN_SAMPLES and (
        len(set(sizes.values())) != 1 or 2 * len(chosen) < len(columns)
    ):
        longest = [i for i in chosen if sizes[stems[i]] == max(sizes.values())] or columns
        cause = f"The header of {table.path} does not show which columns are samples."
        raise _unclear(table, cause, longest[0], longest[-1])
    if len(sizes) != 1 or next(iter(sizes)).count("#") > 1:
        return chosen
    times = {i: number_in(_NUMBER.findall(table.header[i].casefold())[0]) for i in chosen}
    steps = np.diff(list(times.values()))
    if (steps < 0).all() or len(set(times.values())) < len(times):  # wavenumbers run downwards
        return chosen
    return sorted(chosen, key=times.__getitem__)


def _require_like_ends(table: Table, columns: list[int]) -> None:
    """Without a header, refuses a first or last sample that looks like an ID or a second target."""
    if len(columns) <= NEIGHBOURS or len(table.cells) < NEIGHBOURS:
        return
    for order in (columns, columns[::-1]):
        numbers = table.numbers(order[: NEIGHBOURS + 1])
        numbers = numbers[np.isfinite(numbers).all(1)]
        if len(numbers) < NEIGHBOURS or not np.ptp(end := numbers[:, 0]):
            continue
        inner = numbers[:, 1:]
        low, high = inner.min() - np.ptp(inner), inner.max() + np.ptp(inner)
        alone_is_whole = not np.any(end % 1) and np.mean(inner % 1 > 0) > 0.5
        is_far = np.ptp(inner) > 0 and not low <= np.median(end) <= high
        if alone_is_whole or is_far or (np.diff(end) == 1).all():
            cause = f"Column {table.header[order[0]]} of {table.path}, counted from 0, is unlike"
            rest = sorted(order[1:])
            raise _unclear(table, f"{cause} the samples beside it, as an ID is.", rest[0], rest[-1])


def _with_only_label(table: Table, samples: list[int]) -> Table:
    """If just one column is left beside the samples and it holds names, those are the labels."""
    left = list(set(table.free_columns()) - set(samples)) or [0] * has_blank_corner(table)
    if "label" in table.roles or len(left) != 1 or np.isfinite(table.numbers(left)).any():
        return table
    return table.with_roles(label=left[0])
