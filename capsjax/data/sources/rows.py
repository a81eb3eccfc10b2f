"""Reads a square grey image from each row of a table, and finds the end that has the label."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.source import Expected
from capsjax.data.sources.columns import MIN_PIXELS, Table
from capsjax.data.sources.headers import is_file
from capsjax.data.sources.numbers import is_number, plain_numbers
from capsjax.data.sources.pixel_arrays import check_images
from capsjax.errors import CapsjaxError, setting

_PIXEL_NAME = re.compile(r"(pixel|pix|px|p)?[ _.]?\d+(x\d+)?")
INNER_COLUMNS = 32  # which show well enough whether the values are whole numbers


class Values(NamedTuple):
    """The pictures of a table, and the columns that hold them.

    Attributes:
      table: with its label's role.
      settled: as in `Source`.
    """

    pictures: np.ndarray
    columns: list[int]
    table: Table
    settled: dict[str, Any]


def has_pixels(table: Table) -> bool:
    """Tells pixels from a list of files. Beside pixels, a column such as `id` may name no file."""
    first, has_paths = table.cells[0], "path" in table.roles
    if "path" in table.named or (has_paths and is_file(table.path, table.column("path")[0])):
        return False
    if _has_one_cell(table):
        return True
    columns = _pixel_columns(table)
    are_an_image = _is_square(len(columns)) and all(map(is_number, first[columns]))
    return len(columns) >= MIN_PIXELS and (are_an_image or not has_paths)


def read_pixels(table: Table, expected: Expected) -> Values:
    """Whole numbers come as integers, whose scale is for the run to decide."""
    settled: dict[str, Any] = {}
    if _has_one_cell(table):
        columns, texts = [table.roles["pixels"]], list(map(_numbers_in, table.column("pixels")))
        if odd := [
            row for row, x in enumerate(texts) if len(x) != len(texts[0]) or not _is_image(len(x))
        ]:
            raise CapsjaxError(
                f"{table.line(odd[0])} has {len(texts[odd[0]]):,} pixels. Give every row a square "
                "grey image of one size, or save other shapes as an .npz file."
            )
        cells = np.array(texts, object)
        numbers = plain_numbers(cells)
    else:
        table, columns = table.with_roles(pixels=None), _pixel_columns(table, expected.literal)
        if "label" not in table.roles and table.is_numbered() and _is_square(len(columns) - 1):
            table, columns, settled = with_label_at_an_end(table, columns, expected)
        if not _is_image(len(columns)):
            raise CapsjaxError(
                f"{table.path} has {len(columns):,} pixel columns, which is no square greyscale "
                f"image. Name the label column with {setting('data.label_column')}, or save other "
                "shapes as an .npz file."
            )
        cells, numbers = table.cells[:, columns], table.numbers(columns)
    pixels, side = numbers.astype(np.float32), math.isqrt(cells.shape[1])
    if len(faulty := np.argwhere(~np.isfinite(pixels))):
        raise CapsjaxError(
            f"{table.line(faulty[0][0])} has {cells[*faulty[0]]!r} for a pixel. "
            "Give every pixel a number."
        )
    is_whole = (np.abs(pixels) < 2**31).all() and (pixels == pixels.round()).all()
    # Written with a point, 1.0 is white, as it is among fractions.
    if is_whole and not (pixels.max() <= 1 and any("." in "".join(row) for row in cells)):
        pixels = pixels.astype(np.int32)
    images = check_images(pixels.reshape(-1, side, side, 1), str(table.path))
    return Values(images, columns, table.with_roles(path=None), settled)


def is_binary(images: Any) -> bool:
    """Tells whether images are integers with both 0 and 1 among them, and nothing else."""
    is_whole = isinstance(images, np.ndarray) and images.dtype.kind == "i"
    return is_whole and (images.min(), images.max()) == (0, 1)


def with_label_at_an_end(
    table: Table, columns: list[int], expected: Expected
) -> tuple[Table, list[int], dict[str, Any]]:
    """Gives the table with its label's role, the other columns, and what is then settled."""
    ends = columns[0], columns[-1]
    if expected.label_is_last:
        is_last = expected.label_is_last(*(table.cells[:, i] for i in ends))
    else:
        inner = table.numbers(columns[1 : -1 : 1 + len(columns) // INNER_COLUMNS])
        front, back = (_unlikeness(table, i, _are_whole(inner)) for i in ends)
        # Beside fractions, a constant end could be the label of a file that has only one class.
        if {front, back} == {0, 1} and not _are_whole(inner) and expected.task != "regression":
            front = back
        known = expected.settled.get("label_is_last")
        if known is None and front == back:
            raise CapsjaxError(
                f"Either end of the rows of {table.path} could be the label. To train, set "
                f"{setting('data.label_column')} to first or last. To predict, remove that column."
            )
        is_last = (
            back > front if known is None or min(front, back) < 2 <= max(front, back) else known
        )
    label = ends[is_last]
    others = [i for i in columns if i != label]
    return table.with_roles(label=label), others, {"label_is_last": bool(is_last)}


def _are_whole(numbers: np.ndarray) -> bool:
    return not np.any(numbers[np.isfinite(numbers)] % 1)


def _unlikeness(table: Table, column: int, inner_are_whole: bool) -> int:
    """Ranks how plainly a column is no part of the values: it has names, or another kind of
    number, or at least it varies, which the black corner of an image or a padding does not."""
    cells, numbers = table.cells[:, column], table.numbers([column])[:, 0]
    words = [x for x in cells[np.isnan(numbers)] if x.strip().lower() not in ("", "nan")]
    if 2 * len(words) > len(cells):
        return 3
    if 2 * np.isfinite(numbers).sum() <= len(cells) or len(set(numbers[np.isfinite(numbers)])) < 2:
        return 0
    return 2 if _are_whole(numbers) != inner_are_whole else 1


def _has_one_cell(table: Table) -> bool:
    """Tells whether a row's pixels share one cell. Beside a path, that may be their count."""
    if "pixels" not in table.roles:
        return False
    count = len(_numbers_in(table.cells[0, table.roles["pixels"]]))
    return count >= MIN_PIXELS or "path" not in table.roles


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _is_image(count: int) -> bool:
    return count >= MIN_PIXELS and _is_square(count)


def _numbers_in(cell: str) -> list[str]:
    return cell.strip("[]").replace(",", " ").split()


def _pixel_columns(table: Table, literal: bool = False) -> list[int]:
    names, columns = [name.lower() for name in table.header], table.free_columns()
    by_name = [i for i in columns if _PIXEL_NAME.fullmatch(names[i])]
    if len(by_name) >= MIN_PIXELS and _is_square(len(by_name)):
        columns = by_name
    numbered = re.compile(r"pixel_?\d+") if literal else _PIXEL_NAME
    if all(numbered.fullmatch(names[i]) for i in columns):  # a program may sort them as text
        columns.sort(key=lambda i: [int(x) for x in re.findall(r"\d+", names[i])])
    return columns
