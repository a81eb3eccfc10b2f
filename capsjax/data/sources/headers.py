"""Tells the header of a table from its first example, even if both are mostly numbers."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from capsjax.data.source import Expected
from capsjax.data.sources.columns import HEADERS, MIN_PIXELS, MIN_SAMPLES, is_numbered, plain
from capsjax.data.sources.file_tree import is_image
from capsjax.data.sources.numbers import number_in
from capsjax.data.volume_files import is_volume
from capsjax.errors import CapsjaxError, setting

EVEN = 0.2  # by which the steps of a spectrometer's wavelengths may differ from their median
SURELY_ORDERED = 12  # so many random numbers are in order once in 200 million lines


def is_file(table: Path, cell: str) -> bool:
    return os.path.isfile(table.parent / cell.replace("\\", "/"))


def name_key(name: str) -> str:
    """Gives one spelling for a column's name. 400 and 400.0 are the same wavelength."""
    return repr(x) if np.isfinite(x := number_in(name)) else name.strip().casefold()


def likeness_to_header(cells: list[str], named: Mapping[str, str]) -> tuple[int, int]:
    """Ranks a line by the roles that it names, and then by its width."""
    names, width = set(map(plain, cells)), sum(map(bool, cells))
    known = (names & {*usual, plain(named.get(x, x))} for x, usual in HEADERS.items())
    return sum(map(bool, known)) + 2 * (width >= MIN_PIXELS), width


def is_row(
    path: Path, cells: list[str], above: list[list[str]], below: list[list[str]], expected: Expected
) -> bool:
    """Tells whether a line is an example. `below` has some of the later lines, as cells."""
    if expected.is_row:
        return expected.is_row(path, cells)
    filled = [cell for cell in cells if cell]
    has_header = any(sum(map(bool, x)) >= max(2, len(filled) - 1) for x in above)
    if (header := expected.keys.get("header")) is not None:
        return len(filled) > 1 and (has_header or not header)
    if not expected.signals:
        if is_file(path, filled[0]) and len(filled) > 1 and likeness_to_header(cells, {})[0] < 2:
            return True
        if any(is_image(Path(x)) or is_volume(Path(x)) for x in (filled[0], filled[-1])):
            return True
    numbers = _numbers_of(cells)
    least = MIN_SAMPLES if expected.signals else MIN_PIXELS - 1
    if len(numbers) < least or 2 * len(numbers) < len(filled):
        return not has_header and len(filled) > 1 and _shares_a_name(cells, below)
    return has_header or _is_like_the_rows(path, cells, below, expected)


def _numbers_of(cells: list[str]) -> np.ndarray:
    numbers = np.array([number_in(cell) for cell in cells])
    return numbers[np.isfinite(numbers)]


def _shares_a_name(cells: list[str], below: list[list[str]]) -> bool:
    """Tells whether a cell comes again in its column, as a class does and a header does not."""
    if likeness_to_header(cells, {})[0]:
        return False
    pairs = (zip(cells, row, strict=False) for row in below if len(row) == len(cells))
    return any(x and x == y for pair in pairs for x, y in pair)


def _is_like_the_rows(
    path: Path, cells: list[str], below: list[list[str]], expected: Expected
) -> bool:
    if (names := expected.settled.get("signal_names")) and set(names) <= set(map(name_key, cells)):
        return False
    words = {i: x for i, x in enumerate(cells) if x and not np.isfinite(number_in(x))}
    if any(row[i : i + 1] == [word] for row in below for i, word in words.items()):
        return True
    known = {*HEADERS["label"], *map(plain, expected.columns.values())}
    texts = [cell for i, cell in enumerate(cells) if cell and i not in words]
    if known & set(map(plain, words.values())) or is_numbered(texts):
        return False
    if texts == sorted(map(str, range(len(texts)))):  # as a program may sort numbered columns
        return False
    numbers = _numbers_of(cells)
    if not expected.signals or not _is_ordered(numbers) or not below:
        return True
    others = [x for x in map(_numbers_of, below) if len(x) >= MIN_SAMPLES] or [numbers]
    values = np.concatenate([x[1:-1] for x in others])  # a label may be at either end
    is_apart = np.mean((numbers < values.min()) | (numbers > values.max())) > 0.5
    if len(numbers) > MIN_SAMPLES + 2 and any(_is_ordered(x[1:-1]) for x in others):
        is_header, is_open = False, is_apart and _is_even(numbers)
    else:
        is_open = len(numbers) >= SURELY_ORDERED
        is_header = is_apart or (is_open and _is_even(numbers))
    if is_open and not is_header:
        raise CapsjaxError(
            f"The first line of the table in {path} could be a header, such as of wavelengths, or "
            f"a signal. Set {setting('data.header')} to true or false."
        )
    return not is_header


def _is_ordered(numbers: np.ndarray) -> bool:
    return abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1


def _is_even(numbers: np.ndarray) -> bool:
    steps = np.diff(numbers)
    return bool(np.allclose(steps, np.median(steps), rtol=EVEN))
