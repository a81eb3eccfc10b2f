"""Checks images and labels that are given as NumPy arrays, and makes parts of them."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from capsjax.data.source import SPLIT_NAMES, UNTOLD, Expected, Part, Source
from capsjax.data.sources.pixel_arrays import NO_VOLUMES, check_images
from capsjax.errors import CapsjaxError, listing, setting

FEW_CLASSES = 12  # as the months. More numbers than this may well be amounts, such as ages


def class_name(label: object) -> str:
    """Gives one spelling for a label, whichever system or array type it came from."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label)).strip()


def _are_rows(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"


def check_labels(labels: np.ndarray, where: str, multi_label: bool = False) -> np.ndarray:
    """Gives class names for numbers, strings or one-hot rows; or if `multi_label`, booleans."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if _are_rows(labels):
        if not (binary := np.isin(labels, (0, 1)).all(axis=1)).all():
            raise CapsjaxError(
                f"Row {np.argmin(binary)} of the labels for {where} holds more than zeros and "
                "ones. Give each class a column, with 1 where it is present, or to predict "
                f"numbers, set {setting('task', 'regression')}."
            )
        if multi_label:
            return labels.astype(bool)
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise CapsjaxError(
            f"The labels for {where} have shape {labels.shape}. "
            "Give each image one label, or one row of zeros and ones."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise CapsjaxError(
            f"The labels for {where} include NaN or fractions. Use whole numbers or names, or to "
            f"predict numbers, set {setting('task', 'regression')}."
        )
    values, index = np.unique(labels, return_inverse=True)
    return np.array([class_name(value) for value in values.tolist()], str)[index]


def require_classes(labels: np.ndarray, where: object, may_be_indices: bool = True) -> None:
    """Refuses names that could as well be amounts, where the config does not say which."""
    names, counts = np.unique(labels, return_counts=True)
    are_rare = len(names) > FEW_CLASSES / 2 and np.mean(counts == 1) > 1 / 3
    are_many = len(names) > FEW_CLASSES and all(re.fullmatch(r"-?\d+", x) for x in names)
    if are_many and may_be_indices:  # which count from 0 or 1, and skip few
        numbers = [int(x) for x in names]
        are_many = min(numbers) not in (0, 1) or max(numbers) > 1.25 * len(names)
    if are_rare or are_many:
        raise CapsjaxError(
            f"The {len(labels):,} labels of {where} have {len(names):,} values, such as "
            f"{listing(names, 3)}. If they are amounts, write them as plain numbers and set "
            f"{setting('task', 'regression')}. If not, set {setting('task', 'classification')}."
        )


def check_targets(labels: np.ndarray, where: str) -> np.ndarray:
    """Gives the targets of a regression as (examples, targets)."""
    try:
        targets = labels.astype(np.float64)
    except ValueError as error:
        raise CapsjaxError(
            f"Regression needs numbers, and the labels for {where} are not: {error}. "
            f"Correct them, or unset {setting('task')}."
        ) from None
    if targets.ndim > 2 or 0 in targets.shape[1:]:
        raise CapsjaxError(
            f"The targets for {where} have shape {labels.shape}. "
            "Give each example one number, or one row of numbers."
        )
    targets = targets if targets.ndim == 2 else targets[:, None]
    if not (finite := (abs(targets) <= np.finfo(np.float32).max).all(1)).all():
        raise CapsjaxError(
            f"Row {np.argmin(finite)} of the targets for {where} is NaN or infinite. "
            "Fill it in, or leave that example out."
        )
    return targets


def check_masks(masks: np.ndarray, images: np.ndarray, where: str) -> np.ndarray:
    """Gives (examples, height, width) of whole numbers, or with a last axis of 3, of colours.

    The masks of volumes, which have a fifth axis, come back with a last axis of 1.
    """
    axes = max(3, images.ndim - 1)
    fit = masks.shape[1:axes] == images.shape[1:axes] and masks.ndim in (axes, axes + 1)
    if not fit or masks.dtype.kind not in "buif":
        raise CapsjaxError(
            f"The masks for {where} are {masks.dtype} of shape {masks.shape}. Give each image a "
            f"mask of numbers at its own size: {images.shape[:axes]}."
        )
    if masks.dtype.kind == "f" and not (np.isfinite(masks) & (masks == masks.round())).all():
        raise CapsjaxError(
            f"The masks for {where} hold NaN or fractions, as after interpolation. "
            "Give each pixel a whole number, for example by masks > 0.5."
        )
    if axes == 4:
        masks = masks if masks.ndim == 5 else masks[..., None]
        if masks.shape[4] > 1 and not (masks.sum(4) == 1).all():
            raise CapsjaxError(
                f"The masks for {where} have shape {masks.shape}. Give each voxel one class, or a "
                "one-hot row."
            )
        return masks if masks.shape[4] == 1 else masks.argmax(4)[..., None]
    if masks.ndim == 4 and masks.shape[3] == 1:
        return masks[..., 0]
    if masks.ndim == 4 and (masks.sum(3) == 1).all():
        return masks.argmax(3)
    if masks.ndim == 4 and (masks.shape[3], masks.dtype) != (3, np.uint8):
        raise CapsjaxError(
            f"The masks for {where} have shape {masks.shape}. Give each pixel one class, a "
            f"one-hot row, or three bytes of colour. {NO_VOLUMES}"
        )
    return masks


def part_from_arrays(
    images: np.ndarray,
    labels: np.ndarray,
    where: str,
    task: str = "classification",
    expected: Expected = UNTOLD,
) -> Part:
    images = check_images(images, where, expected)
    if task == "segmentation":
        labels = check_masks(labels, images, where)
    elif task == "regression":
        labels = check_targets(labels, where)
    else:
        labels = check_labels(labels, where, task == "multi_label")
    if len(images) != len(labels):
        raise CapsjaxError(
            f"{where} has {len(images):,} images but {len(labels):,} labels. Give one to each."
        )
    return Part(images, labels, np.arange(len(labels)), task=task)


def parts_from(
    pairs: Mapping[str, tuple[np.ndarray, np.ndarray, str]], place: str, expected: Expected
) -> dict[str, Part]:
    """Makes a part of each split's images and labels, which come with their name for messages."""
    targets = [labels for _, labels, _ in pairs.values()]
    task = _task_of(targets, expected.task)
    if task == "multi_label" and len({x.shape[1:] for x in targets}) > 1:
        raise CapsjaxError(
            f"The multi-label targets in {place} have the shapes "
            f"{listing(str(x.shape) for x in targets)}. Give every split the same columns."
        )
    return {split: part_from_arrays(*pair, task, expected) for split, pair in pairs.items()}


def _task_of(targets: list[np.ndarray], asked: str | None) -> str:
    """Says how to read the labels. Any task but regression and segmentation takes classes."""
    if asked in ("regression", "segmentation"):
        return asked
    if asked is None and any(x.ndim > 2 for x in targets):
        return "segmentation"
    if asked is None and any(map(has_fractions, targets)):
        return "regression"
    several = any(_are_rows(x) and (x.sum(1) != 1).any() for x in targets)
    return "multi_label" if several else "classification"


def has_fractions(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "f" and bool(
        (np.isfinite(labels) & (labels != labels.round())).any()
    )


def read_arrays(data: Any, expected: Expected = UNTOLD) -> Source:
    """Reads (images, labels), or a mapping from the names of splits to such pairs."""
    pairs = {}
    for name, pair in (data if isinstance(data, Mapping) else {"train": data}).items():
        if name not in SPLIT_NAMES or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise CapsjaxError(
                "`data` must be a path, a pair (images, labels), or a dict of such pairs under "
                "'train', 'validation' and 'test'."
            )
        where = f"data[{name!r}]" if isinstance(data, Mapping) else "`data`"
        try:
            images, labels = map(np.asarray, pair)
        except ValueError:
            raise CapsjaxError(f"{where} is ragged. Resize its images to one shape.") from None
        if not labels.ndim:
            raise CapsjaxError(f"{where} has one label for all its images. Give one to each.")
        if labels.dtype == object:  # as pandas gives text
            if any(x is None or x != x for x in labels.flat):
                raise CapsjaxError(f"Some labels of {where} are missing. Leave those images out.")
            labels = np.array(labels.tolist())
        pairs[SPLIT_NAMES[name]] = images, labels, where
    return Source("arrays given in Python", parts_from(pairs, "`data`", expected))
