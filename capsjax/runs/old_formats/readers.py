"""Reads data and checkpoints as earlier releases did, mistakes and all.

Their runs know their data by a fingerprint, so these rules must never change. Where a release
refused a path, today's readers read it or say what is wrong.
"""

import csv
import hashlib
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageOps

from capsjax.data.dataset import Dataset
from capsjax.data.examples import Stored, in_pieces
from capsjax.data.image_files import NEAR_WHITE, is_deep, opened, over
from capsjax.data.source import SPLIT_NAMES, Expected, Part, Source
from capsjax.data.sources import IDX_DATA_SETS, open_source
from capsjax.data.sources.arrays import class_name
from capsjax.data.sources.columns import HEADERS, is_numbered, plain
from capsjax.data.sources.csv_files import cells_of
from capsjax.data.sources.file_tree import is_image, visible
from capsjax.data.sources.headers import is_file, likeness_to_header
from capsjax.data.sources.idx import find_idx
from capsjax.data.sources.npz_files import read_npz
from capsjax.data.sources.numbers import is_number
from capsjax.data.sources.pixel_arrays import check_images
from capsjax.data.sources.rows import is_binary
from capsjax.data.sources.tables import label_in
from capsjax.errors import logging_left_alone, warn

_COLUMNS = ("path", "label", "split", "group")
_ALIASES = dict.fromkeys(("file", "filename", "filepath", "image"), "path") | {"class": "label"}
_MISSING = re.compile(r"|nan|NaN|n/a|#?N/A|#[A-Z/0]+[!?]")


def read_as_then(
    first_format: int, name: str | None, data: Any, expected: Expected, as_then: bool = True
) -> Source:
    """Does what `open_source` did in the release that began a run.

    Without `as_then`, it does so only for signals, whose columns the run must get as it knows them.
    """
    if first_format > 2 or not (as_then or expected.signals):
        return open_source(name, data, expected)
    is_row = partial(_is_series, expected.columns.values()) if expected.signals else _is_row
    expected = replace(expected, literal=True, is_row=is_row, label_is_last=_label_is_last)
    if first_format == 1:
        expected = replace(expected, task=expected.task or "classification")
    source = _as_format_1(name, data, expected) if first_format == 1 and expected.labelled else None
    source = source or open_source(name, data, expected)
    for part in source.parts.values() if first_format == 1 else ():
        if expected.labelled:
            _narrow_to_bytes(part)
        elif source.is_table and is_binary(part.pictures):  # as black and white
            part.pictures = np.asarray(part.pictures, np.float32)
    return source


def fingerprint(first_format: int, data: Dataset, class_names: tuple[str, ...]) -> str:
    """Format 1 hashes the shape and the bytes of every array of every split."""
    if first_format == 2 and data.origin is not None:  # which had float32 targets
        splits: Any = {x: getattr(data, x) for x in ("train", "validation", "test")}
        data = replace(data, **{name: _with_float32_labels(x) for name, x in splits.items()})
    if first_format > 1:
        return data.fingerprint(class_names)
    digest = hashlib.sha256(repr(class_names).encode())
    for split in (data.train, data.validation, data.test):
        count = len(split.labels)
        for name in (x for x in ("images", "labels", "objects") if x in split.fields):
            digest.update(repr((count, *split.fields[name].shape)).encode())
            for rows in in_pieces(count, split.fields["images"].shape):
                digest.update(np.ascontiguousarray(split.take(rows)[name]).data)
    return digest.hexdigest()


def _with_float32_labels(examples: Any) -> Any:
    if isinstance(examples, Stored):
        return replace(examples, labels=examples.labels.astype(np.float32))
    scene = examples.scene
    return replace(examples, scene=replace(scene, source=_with_float32_labels(scene.source)))


def trained_digests(folder: Path) -> np.ndarray | None:
    """Gives all that format 2 kept of its training examples."""
    try:
        return np.load(folder / "trained.npy", allow_pickle=False)
    except (OSError, EOFError, ValueError):
        return None


def overlooks_near_copies(first_format: int, is_new: np.ndarray) -> bool:
    """A few matches may be false, and should not change the metrics that an older run has had."""
    return first_format < 3 and 0 < np.sum(~is_new) <= max(1, 0.01 * len(is_new))


def unseen_by_name(held_out: dict[str, list], examples: Stored) -> np.ndarray:
    """Format 1 kept no digests. If its data has changed, its held-out paths may do."""
    held = [x for ids in held_out.values() for x in ids if isinstance(x, str)]
    if held and set(held) <= set(examples.identity.ids.tolist()):
        warn("This older run knows its held-out images alone, so it leaves out all others.")
        return np.isin(examples.identity.ids, held)
    warn("This older run cannot tell which images it trained on. Make sure that these are new.")
    return np.ones(len(examples.labels), bool)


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


def _is_row(path: Path, cells: list[str]) -> bool:
    """Tells whether format 2 took a line of a table of images for an example."""
    filled = [cell for cell in cells if cell]
    if is_file(path, filled[0]) and (len(filled) > 1 or is_image(Path(filled[0]))):
        return is_image(Path(filled[0])) or likeness_to_header(cells, {})[0] < 2
    numbers = [cell for cell in filled if is_number(cell)]
    if len(numbers) >= 15 and len(filled) >= 16:
        return not is_numbered(numbers) and "label" not in map(plain, filled)
    return is_image(Path(filled[0]))


def _is_series(named: Iterable[str], path: Path, cells: list[str]) -> bool:
    """Does the same for a table of signals."""
    numbers = [cell for cell in cells if is_number(cell)]
    words = [plain(cell) for cell in cells if cell and not is_number(cell)]
    names_label = {*HEADERS["label"], *map(plain, named)} & set(words)
    return len(numbers) >= 4 and len(words) < 2 and not (names_label or is_numbered(numbers))


def _label_is_last(front: np.ndarray, back: np.ndarray) -> bool:
    return _likeness_to_labels(back) > _likeness_to_labels(front)


def _likeness_to_labels(cells: np.ndarray) -> int:
    """Ranks an end of a table as format 2 did: names, small or gapless numbers, and whole ones."""
    numbers = [float(cell) for cell in cells if is_number(cell)]
    if 2 * len(numbers) < sum(map(bool, cells)):
        return 3
    values = np.unique(numbers)
    if len(values) < 2 or (values != values.round()).any():
        return 0
    is_gapless = values[0] <= 1 and values[-1] <= len(values) < 256  # bytes are gapless too
    return 2 if values[-1] < 32 or is_gapless else 1


def _as_format_1(name: str | None, data: Any, expected: Expected) -> Source | None:
    if data is None and name not in (None, "mnist_sample", *IDX_DATA_SETS):
        from capsjax.data.sources.tfds_data_sets import read_tfds  # late, since it is slow to load

        return read_tfds(str(name), expected.stereo, upright=False)  # CIFAR-10 too, in TFDS's order
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    try:
        if path.is_dir():
            return None if find_idx(path) else _folders(path)
        if path.suffix.lower() == ".npz":
            return read_npz(path, Expected(columns={"group": "none"}, literal=True))
        return _table(path) if path.suffix.lower() in (".csv", ".tsv", ".txt") else None
    except (LookupError, OSError, ValueError, csv.Error):
        return None


def _narrow_to_bytes(part: Part) -> None:
    """Takes a split of wide integers that would fit in bytes for bytes."""
    x = part.pictures
    if not (isinstance(x, np.ndarray) and x.dtype.kind in "ui" and x.dtype.itemsize != 2):
        return
    if len(x) and x.min() >= 0 and x.max() <= 255:
        part.pictures = np.asarray(x, np.uint8)


def _over_white_if_pale(path: Path) -> Path | np.ndarray:
    """Gives the pixels over white if the ink is not quite white, and else the path as it is."""
    with opened(path) as image:
        if is_deep(image) or not image.has_transparency_data:
            return path
        flat = over("white", ImageOps.exif_transpose(image))
        if not NEAR_WHITE <= np.asarray(flat).min() < 255:
            return path
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        return np.atleast_3d(np.asarray(flat.convert(mode)))


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("That release refused this data.")


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in visible(os.listdir(folder)) if (folder / name).is_dir()]


def _folders(root: Path) -> Source:
    splits = {x: SPLIT_NAMES.get(x.name.lower()) for x in _subfolders(root)}
    if list(splits.values()) == [None] and _subfolders(*splits):
        return _folders(*splits)
    if not any(split and _subfolders(folder) for folder, split in splits.items()):
        _require(not all(splits.values()))
        return Source(f"a folder for each class in {root}", {"train": _classes(root, root)})
    parts = {split: _classes(folder, root) for folder, split in splits.items() if split}
    _require(len(parts) == sum(map(bool, splits.values())))
    return Source(f"a folder for each split and class in {root}", parts)


def _classes(folder: Path, root: Path) -> Part:
    files: list[Path] = []
    labels: list[str] = []
    for top in _subfolders(folder):
        for parent, below, names in os.walk(top, followlinks=True):
            below[:] = visible(below)
            files += [Path(parent, name) for name in visible(names) if is_image(Path(name))]
        _require(len(files) > len(labels))
        labels += [class_name(top.name)] * (len(files) - len(labels))
    _require(files)
    ids = [file.relative_to(root).as_posix() for file in files]
    return Part(list(map(_over_white_if_pale, files)), np.array(labels), np.array(ids))


def _header(path: Path, lines: list[str]) -> tuple[list[str], int, str]:
    """Gives the names of the columns, the index of the first row, and the delimiter."""
    for start, delimiter in itertools.product(range(min(20, len(lines))), ",;\t|"):
        cells = cells_of(lines[start], delimiter)
        names, filled = [cell.lower() for cell in cells], sum(map(bool, cells))
        names = [_ALIASES[n] if n in _ALIASES and _ALIASES[n] not in names else n for n in names]
        numbers = [name for name in names if is_number(name)]
        is_header = "label" in names or numbers == [str(i) for i in range(len(numbers))]
        if "path" in names or (filled >= 16 and is_header):
            return names, start + 1, delimiter
        if filled >= 16:
            first = "label" if math.isqrt(filled) ** 2 != filled else "0"
            return [first, *["pixel"] * (filled - 1)], start, delimiter
        if 2 <= filled <= 4 and is_file(path, cells[0]):
            return list(_COLUMNS[:filled]), start, delimiter
    raise ValueError("That release found no table.")


def _table(path: Path) -> Source:
    lines = [f"{line}\n" for line in path.read_text("utf-8-sig").split("\n")]
    names, start, delimiter = _header(path, lines)
    _require(all(names.count(name) < 2 for name in _COLUMNS))
    not_pixels = ("", "label", "id", "index", "unnamed: 0")
    columns = [i for i, name in enumerate(names) if name not in not_pixels]
    if all(re.fullmatch(r"pixel_?\d+", names[i]) for i in columns):
        columns.sort(key=lambda i: int(names[i].removeprefix("pixel").lstrip("_")))
    rows, images = [], []
    for raw in csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True):
        if not any(cells := [cell.strip() for cell in raw]):
            continue
        _require(not any(cells[len(names) :]))
        cells += [""] * (len(names) - len(cells))
        rows.append({name: cells[names.index(name)] for name in _COLUMNS if name in names})
        if "path" not in names:
            images.append(np.array([cells[i] for i in columns], np.float32))
    _require(rows and not any(_MISSING.fullmatch(row["label"]) for row in rows))
    labels = np.array([label_in(row["label"]) for row in rows])
    if "path" in names:
        return Source(f"the images listed in {path}", _listed(path, rows, labels))
    side = math.isqrt(len(columns))
    x = np.stack(images).reshape(len(rows), side, side, 1)
    if np.isfinite(x).all() and x.max() > 1 and (x == x.round()).all():
        x = x.astype(np.int32)
    part = Part(check_images(x, str(path)), labels, np.arange(len(labels)))
    return Source(f"rows of pixels in {path}", {"train": part})


def _listed(path: Path, rows: list[dict[str, str]], labels: np.ndarray) -> dict[str, Part]:
    files = [path.parent / row["path"].replace("\\", "/") for row in rows]
    _require(len(set(files)) == len(files) and all(file.is_file() for file in files))
    _require(all(row.get("group") != "" for row in rows))
    splits = np.array([SPLIT_NAMES[row.get("split", "train").lower()] for row in rows])
    groups = np.array([class_name(row["group"]) for row in rows]) if "group" in rows[0] else None
    ids = np.array([row["path"] for row in rows])
    whole = Part(list(map(_over_white_if_pale, files)), labels, ids, groups)
    return {x: whole.take(np.flatnonzero(splits == x)) for x in sorted(set(splits.tolist()))}
