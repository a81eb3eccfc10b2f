"""Lists data and reads checkpoints as the release of format 1 did, mistakes and all."""

import csv
import itertools
import math
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import numpy as np

from capsjax.data.examples import ExampleTable, class_name, label_key
from capsjax.data.formats.named import IDX_DATA_SETS
from capsjax.data.formats.table import Parsing, cells_of, lines_of, number_in, rows_of
from capsjax.data.layouts.names import SPLIT_NAMES
from capsjax.data.layouts.tree import is_image, visible
from capsjax.data.opening import Opener
from capsjax.data.plan import Plan, Reading
from capsjax.data.planned import opener_for
from capsjax.errors import logging_left_alone

_COLUMNS = ("path", "label", "split", "group")
_ALIASES = dict.fromkeys(("file", "filename", "filepath", "image"), "path") | {"class": "label"}


def read_orbax(folder: Path) -> dict[str, Any]:
    """Reads a checkpoint of format 1, on a thread of its own, whose event loop Orbax unsets."""
    with logging_left_alone(), ThreadPoolExecutor(1) as thread:
        return thread.submit(_restore, folder).result()


def _restore(folder: Path) -> dict[str, Any]:
    import orbax.checkpoint as ocp  # late, since it takes seconds to load

    me, entries = jax.process_index(), list(folder.iterdir())
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    if not (folder / "manifest.ocdbt").exists():  # under a path with "[", Orbax never merged a save
        entries += folder.glob("ocdbt.process_0/*")
    with tempfile.TemporaryDirectory() as links:  # which also give it a path that is UTF-8
        for entry in entries:
            Path(links, entry.name).symlink_to(entry)
        return ocp.Checkpointer(handler, multiprocessing_options=alone).restore(Path(links))


class _Opener(Opener):
    def read(self, path: Path) -> dict[str, Any]:
        """Wide integers that fit in bytes were bytes, split by split. In a table, 1 was white."""
        if self.dataset not in (
            None,
            "mnist_sample",
            *IDX_DATA_SETS,
        ):  # CIFAR-10 too, in TFDS's order
            from capsjax.data.formats.tfds import read_tfds  # late, since it is slow to load

            return read_tfds(str(self.dataset), self.stereo, upright=False)
        arrays = super().read(path)
        for name, x in arrays.items():
            if (
                x.ndim > 2
                and x.dtype.kind in "ui"
                and x.dtype.itemsize > 2
                and x.size
                and 0 <= x.min() <= x.max() <= 255
            ):
                arrays[name] = x.astype("f" if x.max() == 1 and not name else np.uint8)
        return arrays


def opener_then(opener: Opener, first_format: int) -> Opener:
    return (
        opener if first_format > 1 else _Opener(*(getattr(opener, x.name) for x in fields(opener)))
    )


def listed(data: Any, plan: Plan) -> tuple[ExampleTable, Opener, Reading] | None:
    """Gives None for data that today's planner lists alike, or that format 1 refused."""
    if not isinstance(data, str | os.PathLike):
        return None
    root, tables = Path(data).expanduser(), dict[str, Any]()
    try:
        if root.is_dir():
            table = _folders(root, root)
        elif root.suffix.lower() in (".csv", ".tsv", ".txt"):
            table, how = _table(root, plan.classes)
            root, tables = (root, {".": how}) if how.columns else (root.parent, {})
        else:
            return None
    except (LookupError, OSError, ValueError, csv.Error):
        return None
    return table, opener_then(opener_for(plan, root), 1).at(root, tables=tables), Reading()


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in visible(os.listdir(folder)) if (folder / name).is_dir()]


def _folders(top: Path, root: Path) -> ExampleTable:
    """Every folder at the top, or in a split, was a class."""
    splits = {x: SPLIT_NAMES.get(x.name.lower()) for x in _subfolders(top)}
    if list(splits.values()) == [None] and _subfolders(next(iter(splits))):
        return _folders(next(iter(splits)), root)
    if not any(split and _subfolders(folder) for folder, split in splits.items()):
        splits = {top: "train"}
    rows = []
    for split, label in (
        (split, x) for folder, split in splits.items() if split for x in _subfolders(folder)
    ):
        for parent, below, names in os.walk(label, followlinks=True):
            below[:] = visible(below)
            files = (
                Path(parent, name).relative_to(root) for name in visible(names) if is_image(name)
            )
            rows += [(x.as_posix(), class_name(label.name), split) for x in files]
    return ExampleTable.of(dict(zip(_COLUMNS[:3], zip(*rows, strict=True), strict=True)))


def _header(path: Path, lines: list[str]) -> tuple[list[str], int, str]:
    """Gives the names of the columns, the index of the first row, and the delimiter."""
    for start, delimiter in itertools.product(range(min(20, len(lines))), ",;\t|"):
        cells = cells_of(lines[start], delimiter)
        names, filled = [cell.lower() for cell in cells], sum(map(bool, cells))
        names = [_ALIASES[n] if n in _ALIASES and _ALIASES[n] not in names else n for n in names]
        numbers = [name for name in names if np.isfinite(number_in(name, "point"))]
        is_header = "label" in names or numbers == [str(i) for i in range(len(numbers))]
        if "path" in names or (filled >= 16 and is_header):
            return names, start + 1, delimiter
        if filled >= 16:
            first = "label" if math.isqrt(filled) ** 2 != filled else "0"
            return [first, *["pixel"] * (filled - 1)], start, delimiter
        if 2 <= filled <= 4 and os.path.isfile(path.parent / cells[0].replace("\\", "/")):
            return list(_COLUMNS[:filled]), start, delimiter
    raise ValueError("That release found no table.")


def _table(path: Path, classes: tuple[str, ...]) -> tuple[ExampleTable, Parsing]:
    names, start, delimiter = _header(path, lines := lines_of(path))
    pixels = [
        i
        for i, x in enumerate(names)
        if "path" not in names and x not in ("", "label", "id", "index", "unnamed: 0")
    ]
    if all(re.fullmatch(r"pixel_?\d+", names[i]) for i in pixels):
        pixels.sort(key=lambda i: int(names[i].removeprefix("pixel").lstrip("_")))
    how = Parsing(delimiter, start + 1, len(names), columns=tuple(pixels))  # type: ignore[arg-type]
    cells = rows_of(path, lines, how)[0]
    columns: Any = {
        x: [y.strip() for y in cells[:, names.index(x)]] for x in _COLUMNS if x in names
    }
    known = {label_key(x): x for x in classes} | {x: x for x in classes}
    columns["label"] = [known.get(x) or known[label_key(x)] for x in columns["label"]]
    if pixels:
        rows = np.arange(len(cells)).astype(str)
        return ExampleTable.of(
            {"path": ".", "row": rows, "label": columns["label"], "split": "train"}
        ), how
    columns |= {"given": columns["path"], "path": [x.replace("\\", "/") for x in columns["path"]]}
    columns["split"] = (
        [SPLIT_NAMES[x.lower()] for x in columns["split"]] if "split" in names else "train"
    )
    return ExampleTable.of(columns), how
