"""Finds the images, labels and groups among the arrays of an .npz or .npy file."""

import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np

from capsjax.data import cache
from capsjax.data.source import SPLIT_NAMES, UNTOLD, Expected, Part, Source
from capsjax.data.sources.arrays import class_name, parts_from
from capsjax.data.sources.groups import GROUP_NAMES, NO_GROUPS, group_column
from capsjax.data.sources.large_images import cube_to_predict, scene_in
from capsjax.data.sources.pixel_arrays import check_batch
from capsjax.data.storing import file_origin
from capsjax.errors import CapsjaxError, listing, setting, warn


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


def read_npz(path: Path, expected: Expected = UNTOLD) -> Source:
    """Reads Keras's keys (x_train, y_train, ...) or MedMNIST's (train_images, val_labels, ...)."""
    if not expected.labelled:
        if "tile" in expected.settled:
            return cube_to_predict(load_arrays(path), path, expected)
        batch = _images_in(path, 1 if expected.signals else 2 + expected.volumes)
        return Source.unlabelled(path, check_batch(batch, str(path), expected))
    arrays = load_arrays(path)
    if not expected.literal and (scene := scene_in(arrays, path, expected)):
        return scene
    spelt = {key.lower(): key for key in arrays}
    keys = [("images", "labels", ""), ("x", "y", "")]
    for word in SPLIT_NAMES:
        keys += [(f"x_{word}", f"y_{word}", word), (f"{word}_images", f"{word}_labels", word)]
    chosen, unlabelled = {}, []
    for images, labels, word in keys:
        split, masks = SPLIT_NAMES.get(word, "train"), labels.replace("labels", "masks")
        if masks in spelt and (expected.task == "segmentation" or labels not in spelt):
            labels = masks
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
    parts, (place, version) = parts_from(pairs, str(path), expected), file_origin(path)
    used = set(unlabelled)
    for split, (images, labels, _) in chosen.items():
        part = parts[split]
        part.origin = f"{split} in {place}", version
        used |= {images, labels}
    spare = {key: x for key, x in arrays.items() if key not in used}
    words = {split: word for split, (_, _, word) in chosen.items()}
    grouping = _add_groups(parts, words, spare, path, expected)
    used |= set(grouping.values())
    if unlabelled:
        warn(f"Skipping {listing(unlabelled)} in {path}, which has no labels (predict reads it).")
    if unused := [key for key in arrays if key not in used]:
        warn(f"Not using these keys of {path}: {listing(unused, 30)}.")
    names = [_without_split(key, words[split]) for split, key in grouping.items()]
    settled = {"groups": f"the key {names[0]}", "group_column": names[0]} if names else {}
    return Source(f"arrays in {path}", parts, settled=settled)


def _images_in(path: Path, axes: int) -> np.ndarray:
    """Picks the array of examples, each of which has at least this many `axes`."""
    arrays = load_arrays(path)
    keys = [key for key, array in arrays.items() if array.ndim > axes] or list(arrays)
    if len(keys) > 1:
        keys = [key for key in keys if key.lower() in ("x_test", "test_images")] or [
            key for key in keys if key.lower() in ("x", "images")
        ]
    if len(keys) != 1:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Save the images alone, or as x_test."
        )
    if others := [
        key
        for key, array in arrays.items()
        if array.ndim > axes and not key.lower().startswith("y") and key != keys[0]
    ]:
        warn(f"Reading {keys[0]} of {path}, and not {listing(others)}.")
    return arrays[keys[0]]


def _without_split(key: str, word: str) -> str:
    return key.lower().removeprefix(f"{word}_").removesuffix(f"_{word}")


def _add_groups(
    parts: dict[str, Part],
    words: dict[str, str],
    spare: dict[str, np.ndarray],
    path: Path,
    expected: Expected,
) -> dict[str, str]:
    """Gives groups to the parts, and returns the key that had those of each.

    Args:
      words: what the file calls each split.
      spare: the arrays that are neither images nor labels.
    """
    keys = {
        split: {
            x: key for key in spare if (x := _without_split(key, word)) != key.lower() or not word
        }
        for split, word in words.items()
    }
    if (named := expected.columns.get("group")) == NO_GROUPS:
        return {}
    usual = [name + plural for name in GROUP_NAMES for plural in ("s", "")]
    wanted = [named.lower()] if named and not expected.literal else []
    if wanted and expected.is_own and not any(wanted[0] in own for own in keys.values()):
        raise CapsjaxError(
            f"{setting('data.group_column')} is {named!r}, and {path} has no such key. "
            f"Its spare keys are {listing(spare) or 'none'}."
        )
    wanted += usual
    if not any(name in own for name in wanted for own in keys.values()):
        columns = {}
        for name in set.intersection(*map(set, keys.values())):
            pieces = [spare[keys[split][name]] for split in parts]
            if all(x.size == len(y) for x, y in zip(pieces, parts.values(), strict=True)):
                columns[name] = np.concatenate([x.ravel().astype(str) for x in pieces])
        first = next(iter(parts.values()))
        if columns:
            labels = np.concatenate([part.labels for part in parts.values()])
            found = group_column(dict(sorted(columns.items())), labels, first.task, path, expected)
            wanted = [found] if found else []
    chosen = {}
    for split, part in parts.items():
        if key := next((keys[split][name] for name in wanted if name in keys[split]), ""):
            part.groups, chosen[split] = (
                _checked_groups(spare[key], len(part), f"{key} in {path}"),
                key,
            )
    return chosen


def _checked_groups(groups: np.ndarray, count: int, where: str) -> np.ndarray:
    if groups.shape not in ((count,), (count, 1)):
        raise CapsjaxError(
            f"{where} has shape {groups.shape}. Give one group to each of the {count:,} images."
        )
    names = np.array([class_name(group) for group in groups.ravel().tolist()], str)
    if len(gaps := np.flatnonzero(np.isin(names, ("", "nan")))):
        raise CapsjaxError(f"Row {gaps[0]} of {where} has no group. Give every image one.")
    return names
