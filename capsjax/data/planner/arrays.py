"""Lists the examples of named arrays: those of a file, of a published set, or of a program."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsjax.data.examples import BETWEEN_CLASSES, ExampleTable, class_name, each_distinct, numbered
from capsjax.data.formats.arrays import CLASS_ORDER
from capsjax.data.formats.images import from_pillow
from capsjax.data.layouts.names import SPLIT_NAMES
from capsjax.data.opening import IN_PYTHON
from capsjax.data.pictures import Picture, Pictures
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.groups import GROUP_NAMES, SPARE
from capsjax.data.planner.labels import decide_task
from capsjax.data.shapes import Kind, check_batch, check_images
from capsjax.errors import CapsjaxError, listing, setting, warn


def bundle_of(data: Any, signals: bool) -> dict[str, Any]:
    """Takes (images, labels), or a mapping from the names of splits to such pairs."""
    arrays: dict[str, Any] = {}
    for name, pair in (data if isinstance(data, Mapping) else {"train": data}).items():
        if name not in SPLIT_NAMES or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise CapsjaxError(
                "`data` must be a path, a pair (images, labels), or a dict of such pairs under "
                "'train', 'validation' and 'test'."
            )
        try:
            images = padded(pair[0]) if signals and isinstance(pair[0], list | tuple) else pair[0]
            images, labels = np.asarray(images), np.asarray(pair[1])
        except ValueError:
            raise CapsjaxError("`data` is ragged. Resize its images to one shape.") from None
        arrays |= {f"x_{SPLIT_NAMES[name]}": images, f"y_{SPLIT_NAMES[name]}": labels}
    return arrays


def padded(signals: Any) -> np.ndarray:
    """Brings signals to one length, with NaN at the end of the shorter ones."""
    each = [np.asarray(x, float) for x in signals]
    length = max((len(x) for x in each if x.ndim), default=0)
    pads = ([(0, length - len(x))] + [(0, 0)] * (x.ndim - 1) if x.ndim else [] for x in each)
    return np.array([np.pad(x, y, constant_values=np.nan) for x, y in zip(each, pads, strict=True)])


def pictures_in(images: Any, kind: Kind) -> Pictures:
    """Takes a batch, or a list of paths, Pillow images or arrays."""

    def one(image: Any) -> Picture:
        if isinstance(image, str | os.PathLike):
            return Path(image)
        if isinstance(image, Image.Image):
            is_whole, image = image.mode.startswith("I"), from_pillow(image)
            image = image.astype(np.int32) if is_whole else image
        return check_images(np.asarray(image)[None], "An image of the list", kind)[0]

    if isinstance(images, Image.Image):
        return [one(images)]
    if isinstance(images, list | tuple):
        return [one(image) for image in images]
    return check_batch(np.asarray(images), "The array of images", kind)


def list_arrays(path: Path, found: Findings) -> ExampleTable:
    """Reads Keras's keys (x_train, y_train, ...) or MedMNIST's (train_images, val_labels, ...)."""
    arrays = dict(found.opener.bundle(path))
    found.fields["classes"] = tuple(map(class_name, arrays.pop(CLASS_ORDER, np.zeros(0)).tolist()))
    spelt, keys = {key.lower(): key for key in arrays}, [("images", "labels", ""), ("x", "y", "")]
    for word in SPLIT_NAMES:
        keys += [(f"x_{word}", f"y_{word}", word), (f"{word}_images", f"{word}_labels", word)]
    chosen = {}
    for images, labels, word in keys:
        split, masks = SPLIT_NAMES.get(word, "train"), labels.replace("labels", "masks")
        if masks in spelt and (found.keys.task == "segmentation" or labels not in spelt):
            labels = masks
        if images in spelt and labels in spelt:
            chosen[split] = spelt[images], spelt[labels], word
        elif images in spelt and split != "train":
            found.skipped[path / spelt[images]] = "arrays without labels (predict reads them)"
            del arrays[spelt[images]]
        elif images in spelt or labels in spelt:
            raise CapsjaxError(f"{path} has only one of {images} and {labels}. Save both.")
    if not chosen:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Use x_train and y_train (and x_test, y_test), "
            "or train_images and train_labels (and val_..., test_...)."
        )
    targets = {split: arrays.pop(labels) for split, (_, labels, _) in chosen.items()}
    task, tables = task_of(list(targets.values()), found.keys.task, path), []
    spare = {key: x for key, x in arrays.items() if all(key != y[0] for y in chosen.values())}
    for split, (images, labels, word) in chosen.items():
        count = len(found.opener.batch(str(path / images)))
        where = "`data`" if path == Path(IN_PYTHON) else f"{images} in {path}"
        columns = {"path": str(path / images), "row": np.arange(count).astype(str), "split": split}
        columns |= label_columns(targets[split], count, task, where) or {"mask": str(path / labels)}
        for key in list(spare):
            name = key.lower().removeprefix(f"{word}_").removesuffix(f"_{word}")
            is_group = _is_group(name, found) and "group" not in columns
            if (name != key.lower() or not word) and (is_group or spare[key].size == count):
                texts = _texts(spare.pop(key), count, f"{key} in {path}", is_group)
                columns["group" if is_group else SPARE + name] = texts
                if is_group:
                    found.decide("groups", f"the array {name}")
        tables.append(ExampleTable.of(columns))
    table = ExampleTable.joined(tables)
    if unused := [*spare, *(x.removeprefix(SPARE) for x in table.columns if x.startswith(SPARE))]:
        found.add("reading", f"these arrays are neither inputs nor labels: {listing(unused, 30)}")
    named = found.keys.group_column
    if named not in (None, NONE) and "group" not in table.columns and not found.earlier:
        raise CapsjaxError(
            f"{setting('data.group_column')} is {named!r}, and {path} has no such key. Its spare "
            f"keys are {listing(unused) or 'none'}."
        )
    found.task = task
    return table if task in ("segmentation", "multi_label") else decide_task(table, found)


def _is_group(name: str, found: Findings) -> bool:
    named = found.keys.group_column
    return name == named.lower() if named else name.removesuffix("s") in GROUP_NAMES


def _texts(array: np.ndarray, count: int, where: str, is_group: bool) -> np.ndarray:
    if array.size != count:
        raise CapsjaxError(
            f"{where} has shape {array.shape}. Give one group to each of the {count:,} images."
        )
    names = each_distinct(class_name, array.ravel())
    if is_group and len(bare := np.flatnonzero((names == "") | (names == "nan"))):
        raise CapsjaxError(f"Row {bare[0]} of {where} has no group. Give every image one.")
    return names


def _are_rows(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"


def task_of(targets: list[np.ndarray], asked: str | None, where: object) -> str | None:
    """Gives the task that the labels' form calls for, or None if each is one name or number."""
    if asked in ("regression", "segmentation"):
        return asked
    if asked is None and any(x.ndim > 2 for x in targets):
        return "segmentation"
    floats = (x[np.isfinite(x)] for x in targets if x.dtype.kind == "f")
    if asked is None and any(np.any(x % 1) for x in floats):
        return "regression"
    if not any(_are_rows(x) and (x.sum(1) != 1).any() for x in targets):
        return None
    if len({x.shape[1:] for x in targets}) > 1:
        raise CapsjaxError(
            f"The multi-label targets in {where} have the shapes "
            f"{listing(str(x.shape) for x in targets)}. Give every split the same columns."
        )
    return "multi_label"


def label_columns(
    labels: np.ndarray, count: int, task: str | None, where: str, names: Any = None
) -> dict[str, Any]:
    """Spells an array of labels as text. Columns of 0 and 1 have `names`, or count from 0."""
    if not labels.ndim:
        raise CapsjaxError(f"{where} has one label for all its images. Give one to each.")
    if len(labels) != count:
        raise CapsjaxError(
            f"{where} has {count:,} images but {len(labels):,} labels. Give one to each."
        )
    if task == "segmentation":
        return {}
    if labels.dtype == object:  # as pandas gives text
        if any(x is None or x != x for x in labels.flat):
            raise CapsjaxError(f"Some labels of {where} are missing. Leave those images out.")
        labels = np.array(labels.tolist())
    rows = labels[:, None] if labels.ndim == 1 else labels
    if rows.ndim != 2 or not rows.shape[1] or (rows.shape[1] > 1 and not _are_rows(rows)):
        raise CapsjaxError(
            f"The labels for {where} have shape {labels.shape}. Give each image one label, one "
            "row of zeros and ones, or for a regression, one row of numbers."
        )
    if task == "regression":
        rows = rows.astype(float) if rows.dtype.kind in "buif" else rows
        return numbered("label", rows.T.astype(str))
    if _are_rows(rows):
        if len(odd := np.flatnonzero(~np.isin(rows, (0, 1)).all(1))):
            raise CapsjaxError(
                f"Row {odd[0]} of the labels for {where} holds more than zeros and ones. Give "
                "each class a column, with 1 where it is present, or to predict numbers, set "
                f"{setting('task', 'regression')}."
            )
        names = np.array(names or range(rows.shape[1]), str)
        return {"label": [BETWEEN_CLASSES.join(names[row > 0]) for row in rows]}
    if rows.dtype.kind == "f" and not (np.isfinite(rows) & (rows == rows.round())).all():
        raise CapsjaxError(
            f"The labels for {where} include NaN or fractions. Use whole numbers or names, or to "
            f"predict numbers, set {setting('task', 'regression')}."
        )
    return {"label": each_distinct(class_name, rows[:, 0])}


def images_among(arrays: dict[str, np.ndarray], path: Path, axes: int) -> np.ndarray:
    """Picks the array to predict on, whose examples each have at least this many `axes`."""
    large = [key for key, array in arrays.items() if array.ndim > axes]
    keys = large or list(arrays)
    for usual in (("x_test", "test_images"), ("x", "images")):
        keys = [key for key in keys if key.lower() in usual] or keys
    if len(keys) != 1:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Save the images alone, or as x_test."
        )
    if others := [key for key in large if not key.lower().startswith("y") and key != keys[0]]:
        warn(f"Reading {keys[0]} of {path}, and not {listing(others)}.")
    return arrays[keys[0]]
