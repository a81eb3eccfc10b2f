"""Images and labels given as NumPy arrays, and the .npz files that hold them."""

import shutil
import unicodedata
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data import cache
from capsjax.data.source import SPLIT_NAMES, Part, Source
from capsjax.data.storing import file_origin
from capsjax.errors import CapsjaxError, listing, warn

MAX_CHANNELS = 4  # as in RGBA. A longer last axis is taken for the width of grey images.
# The usual names for what several images may share, and which must not cross splits.
GROUP_NAMES = ("group", "group_id", "patient_id", "patient", "subject_id", "lesion_id", "case_id")


def check_images(images: np.ndarray, where: str) -> np.ndarray:
    """Gives `images` as (examples, height, width, channels), unless they could be misread."""
    if images.dtype.kind not in "buif" and images.dtype.name != "bfloat16":
        raise CapsjaxError(f"{where} holds {images.dtype}, not pixels. Use uint8 or float.")
    shape = images.shape
    if images.ndim == 4 and shape[1] <= MAX_CHANNELS < shape[3]:
        raise CapsjaxError(
            f"{where} has shape {shape}, which looks channels-first. "
            "Move the channels last: images.transpose(0, 2, 3, 1)."
        )
    if images.ndim == 3 and shape[2] > MAX_CHANNELS:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] > MAX_CHANNELS or 0 in images.shape[1:]:
        raise CapsjaxError(
            f"{where} has shape {shape}. Use (examples, height, width) or (examples, height, "
            f"width, channels) with up to {MAX_CHANNELS} channels; one image is image[None]."
        )
    if images.size == 0 or images.dtype.kind in "bui":
        return images
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise CapsjaxError(f"{where} holds NaN or infinite pixels. Remove or replace them.")
    if low < -1e-3 or high > 1 + 1e-3:
        raise CapsjaxError(
            f"{where} holds floats from {low:g} to {high:g}. "
            "Scale them to [0, 1] (divide by 255 if they are bytes), or use uint8."
        )
    return images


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
                "ones. Give each class a column, with 1 where it is present."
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
            f"The labels for {where} include NaN or fractions. Use whole numbers or names."
        )
    values, index = np.unique(labels, return_inverse=True)
    return np.array([class_name(value) for value in values.tolist()], str)[index]


def part_from_arrays(
    images: np.ndarray, labels: np.ndarray, where: str, multi_label: bool = False
) -> Part:
    images, labels = check_images(images, where), check_labels(labels, where, multi_label)
    if len(images) != len(labels):
        raise CapsjaxError(
            f"{where} has {len(images):,} images but {len(labels):,} labels. Give one to each."
        )
    task = "multi_label" if multi_label else "classification"
    return Part(images, labels, np.arange(len(labels)), task=task)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Gives every array of an .npz, or that of an .npy as "images". It never unpickles."""
    try:
        if not zipfile.is_zipfile(path):
            return {"images": np.load(path, mmap_mode="r", allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            entries = [x for x in archive.infolist() if x.filename.endswith(".npy")]
            large = sum(entry.file_size for entry in entries) > cache.LARGEST_IN_MEMORY
            return {x.filename[:-4]: _member(path, archive, x, large) for x in entries}
    except CapsjaxError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise CapsjaxError(
            f"{path} is damaged, or holds Python objects, which are never loaded. Save it again "
            "with numpy.savez, from arrays of numbers or strings (labels.astype(str))."
        ) from None


def _member(
    path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, large: bool
) -> np.ndarray:
    """An archive cannot be mapped into memory, so a large one is unpacked into the cache."""
    with archive.open(entry) as file:
        if not large:
            return np.lib.format.read_array(file, allow_pickle=False)
        place, version = file_origin(path)
        origin = f"{entry.filename} in {place}"
        return cache.cached_file(
            origin, version, entry.file_size, lambda to: shutil.copyfileobj(file, to)
        )


def _parts(pairs: Mapping[str, tuple[np.ndarray, np.ndarray, str]], place: str) -> dict[str, Part]:
    """Makes a part of each split's images and labels, which come with their name for messages."""
    targets = [labels for _, labels, _ in pairs.values()]
    multi = any(_are_rows(x) and (x.sum(1) != 1).any() for x in targets)
    if multi and len({x.shape[1:] for x in targets}) > 1:
        raise CapsjaxError(
            f"The multi-label targets in {place} have the shapes "
            f"{listing(str(x.shape) for x in targets)}. Give every split the same columns."
        )
    return {split: part_from_arrays(*pair, multi) for split, pair in pairs.items()}


def read_arrays(data: Any) -> Source:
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
    return Source("arrays given in Python", _parts(pairs, "`data`"))


def read_npz(path: Path, with_groups: bool = True) -> Source:
    """Reads Keras's keys (x_train, y_train, ...) or MedMNIST's (train_images, val_labels, ...)."""
    arrays = load_arrays(path)
    spelt = {key.lower(): key for key in arrays}
    keys = [("images", "labels", ""), ("x", "y", "")]
    for word in SPLIT_NAMES:
        keys += [(f"x_{word}", f"y_{word}", word), (f"{word}_images", f"{word}_labels", word)]
    chosen, unlabelled = {}, []
    for images, labels, word in keys:
        split = SPLIT_NAMES.get(word, "train")
        if images in spelt and labels in spelt:
            chosen[split] = spelt[images], spelt[labels], word
        elif images in spelt and split != "train":
            unlabelled.append(spelt[images])
        elif images in spelt or labels in spelt:
            raise CapsjaxError(f"{path} has only one of {images} and {labels}. Save both.")
    if not chosen:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Use x_train and y_train (and x_test, y_test), "
            "or train_images and train_labels (and val_..., test_...)."
        )
    pairs = {name: (arrays[x], arrays[y], f"{x} in {path}") for name, (x, y, _) in chosen.items()}
    parts, (place, version) = _parts(pairs, str(path)), file_origin(path)
    used = set(unlabelled)
    for split, (images, labels, word) in chosen.items():
        part = parts[split]
        part.origin = f"{split} in {place}", version
        used |= {images, labels}
        if with_groups and (key := next((spelt[x] for x in _group_keys(word) if x in spelt), "")):
            part.groups = _checked_groups(arrays[key], len(part), f"{key} in {path}")
            used.add(key)
    if unlabelled:
        warn(f"Skipping {listing(unlabelled)} in {path}, which has no labels (predict reads it).")
    if unused := [key for key in arrays if key not in used]:
        warn(f"Not using these keys of {path}: {listing(unused, 30)}.")
    return Source(f"arrays in {path}", parts)


def _group_keys(word: str) -> list[str]:
    """Gives the keys that may hold the groups of the split that the file calls `word`."""
    names = [name + plural for name in GROUP_NAMES for plural in ("s", "")]
    if not word:
        return names
    return [key for name in names for key in (f"{name}_{word}", f"{word}_{name}")]


def _checked_groups(groups: np.ndarray, count: int, where: str) -> np.ndarray:
    if groups.shape not in ((count,), (count, 1)):
        raise CapsjaxError(
            f"{where} has shape {groups.shape}. Give one group to each of the {count:,} images."
        )
    names = np.array([class_name(group) for group in groups.ravel().tolist()], str)
    if len(gaps := np.flatnonzero(np.isin(names, ("", "nan")))):
        raise CapsjaxError(f"Row {gaps[0]} of {where} has no group. Give every image one.")
    return names
