"""CSV files: a list of image paths with labels, or a label and pixels in each row."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from capsjax.data.source import SPLIT_NAMES, Part, Source
from capsjax.data.sources.arrays import check_images, class_name
from capsjax.errors import CapsjaxError
from capsjax.memory import require_memory

Row = tuple[int, list[str]]  # line number and cells

_COLUMNS = ("path", "label", "split", "group")
_ALIASES = {
    "file": "path",
    "filename": "path",
    "filepath": "path",
    "image": "path",
    "class": "label",
}
_MIN_PIXELS = 16
_TITLE_LINES = 20  # how far down the table may start


def read_csv(path: Path) -> Source:
    header, rows = _table(path)
    if "path" in header:
        return Source(f"the images listed in {path}", _listed(path, header, rows))
    images, labels = _pixels(path, header, rows)
    if labels is None:
        raise CapsjaxError(f"{path} has pixels but no label column. Add one named label.")
    return Source(
        f"rows of pixels in {path}", {"train": Part(images, labels, np.arange(len(labels)))}
    )


def read_csv_pictures(path: Path) -> list[Path] | np.ndarray:
    """The pictures alone, in the file's order. Labels may be absent."""
    header, rows = _table(path)
    if "path" in header:
        return [_file(path, line, cells[header.index("path")]) for line, cells in rows]
    return _pixels(path, header, rows)[0]


def _table(path: Path) -> tuple[list[str], Iterator[Row]]:
    """Column names, and the rows below them. A title, blank rows and blank columns are skipped."""
    require_memory(4 * path.stat().st_size, str(path), "Use fewer rows, or an .npz file.")
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise CapsjaxError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for start, delimiter in itertools.product(range(min(_TITLE_LINES, len(lines))), ",;\t|"):
        cells = next(_rows(path, lines[start : start + 1], delimiter, start), (0, []))[1]
        names = [cell.lower() for cell in cells]
        names = [_ALIASES[n] if n in _ALIASES and _ALIASES[n] not in names else n for n in names]
        filled = sum(map(bool, cells))
        if "path" in names or (filled >= _MIN_PIXELS and _is_header(names)):
            start += 1
        elif filled >= _MIN_PIXELS:
            names = [
                "label" if math.isqrt(filled) ** 2 != filled else "0",
                *["pixel"] * (filled - 1),
            ]
        elif 2 <= filled <= 4 and _is_file(path, cells[0]):
            names = list(_COLUMNS[:filled])
        else:
            continue
        if twice := [name for name in _COLUMNS if names.count(name) > 1]:
            raise CapsjaxError(f"{path} has two {twice[0]} columns. Remove one.")
        return names, _full(path, _rows(path, lines[start:], delimiter, start), len(names))
    raise CapsjaxError(
        f"{path} has no table that can be read. Start it with the header path,label (split and "
        "group are optional), or give each row a label and then its pixels."
    )


def _rows(path: Path, lines: list[str], delimiter: str, skipped: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise CapsjaxError(f"{path} is not valid CSV ({error}). Check its quotes.") from None


def _full(path: Path, rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Rows of exactly `width` cells, and at least one of them."""
    line = None
    for line, cells in rows:
        if any(cells[width:]):
            raise CapsjaxError(
                f"Line {line} of {path} has {len(cells)} cells, and the table {width} columns. "
                "Put quotes around any value that holds the separator."
            )
        yield line, cells[:width] + [""] * (width - len(cells))
    if line is None:
        raise CapsjaxError(f"{path} has a header and no rows. Add a row for each image.")


def _is_header(names: list[str]) -> bool:
    """Whether a row of a pixel table names its columns. pandas numbers them from 0."""
    numbers = [name for name in names if _is_number(name)]
    return "label" in names or numbers == [str(i) for i in range(len(numbers))]


def _is_file(table: Path, cell: str) -> bool:
    return len(cell) < 255 and (table.parent / cell.replace("\\", "/")).is_file()


def _file(table: Path, line: int, cell: str) -> Path:
    path = table.parent / cell.replace("\\", "/")
    if not path.is_file():
        raise CapsjaxError(
            f"Line {line} of {table} names {cell!r}, which is not a file. "
            "Paths are absolute, or relative to the CSV's folder."
        )
    return path


def _label(table: Path, line: int, cell: str) -> str:
    if re.fullmatch(r"|nan|NaN|n/a|#?N/A|#[A-Z/0]+[!?]", cell):  # as programs write a missing value
        raise CapsjaxError(f"Line {line} of {table} has no label. Fill it in or remove the row.")
    as_float = re.fullmatch(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d+)", cell)
    return class_name(float(cell) if as_float else cell)


def _listed(path: Path, header: list[str], rows: Iterator[Row]) -> dict[str, Part]:
    if "label" not in header:
        raise CapsjaxError(f"{path} has a path column but no label column. Add one named label.")
    seen: dict[Path, tuple[int, str]] = {}
    files, labels, splits, groups = [], [], [], []
    for line, cells in rows:
        row = dict(zip(header, cells, strict=True))
        file, label = _file(path, line, row["path"]), _label(path, line, row["label"])
        split = SPLIT_NAMES.get(row.get("split", "train").lower())
        if split is None:
            raise CapsjaxError(
                f"Line {line} of {path} has the split {row['split']!r}. Use train, val or test."
            )
        if row.get("group") == "":
            raise CapsjaxError(f"Line {line} of {path} has no group. Give every row one.")
        if file in seen:
            raise CapsjaxError(
                f"Lines {seen[file][0]} and {line} of {path} both list {row['path']}. Keep one "
                "row for each image: multi-label targets are not supported."
            )
        seen[file] = line, row["path"]
        files.append(file)
        labels.append(label)
        splits.append(split)
        groups.append(class_name(row.get("group", "")))
    _refuse_label_lists(path, set(labels))
    ids = np.array([cell for _, cell in seen.values()])
    whole = Part(files, np.array(labels), ids, np.array(groups) if "group" in header else None)
    return {
        split: whole.take(np.flatnonzero(np.array(splits) == split))
        for split in sorted(set(splits))
    }


def _refuse_label_lists(path: Path, labels: set[str]) -> None:
    for label in sorted(labels):
        pieces = re.split(r"\s*[|;,]\s*", label)
        if len(pieces) > 1 and labels.issuperset(pieces):
            raise CapsjaxError(
                f"The label {label!r} in {path} lists several classes: multi-label targets are not "
                "supported. Give each image one class, or name the combination with + instead."
            )


def _pixels(
    path: Path, header: list[str], rows: Iterator[Row]
) -> tuple[np.ndarray, np.ndarray | None]:
    ignored = ("", "label", "id", "index", "unnamed: 0")
    columns = [i for i, name in enumerate(header) if name not in ignored]
    if all(
        re.fullmatch(r"pixel_?\d+", header[i]) for i in columns
    ):  # a program may have sorted them
        columns.sort(key=lambda i: int(header[i].removeprefix("pixel").lstrip("_")))
    label = header.index("label") if "label" in header else None
    side = math.isqrt(len(columns))
    if side**2 != len(columns):
        raise CapsjaxError(
            f"{path} has {len(columns):,} pixel columns, which is no square greyscale image. "
            "Name the label column label, or save other shapes as an .npz file."
        )
    images, labels = [], []
    for line, cells in tqdm(rows, "Reading", unit=" rows", delay=1, leave=False, disable=None):
        try:
            images.append(np.array([cells[i] for i in columns], np.float32))
        except ValueError:
            bad = next(cells[i] for i in columns if not _is_number(cells[i]))
            raise CapsjaxError(
                f"Line {line} of {path} has {bad!r} for a pixel. "
                "Give every pixel a number, with a point for any decimals."
            ) from None
        if label is not None:
            labels.append(_label(path, line, cells[label]))
    pixels = np.stack(images).reshape(-1, side, side, 1)
    if np.isfinite(pixels).all() and pixels.max() > 1 and (pixels == pixels.round()).all():
        pixels = pixels.astype(np.int32)
    return check_images(pixels, str(path)), None if label is None else np.array(labels)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
