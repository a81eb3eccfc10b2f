"""Image files in a folder for each class."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from capsjax.data.image_files import REMEDIES
from capsjax.data.source import SPLIT_NAMES, Part, Source
from capsjax.data.sources.arrays import class_name
from capsjax.errors import CapsjaxError, listing, warn

_LITTER = {
    "__macosx",
    "__pycache__",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
}
_NOT_PICTURES = {".pdf", ".eps", ".ps", ".h5", ".hdf", ".mpg", ".mpeg"}  # though Pillow knows them


def _visible(names: Iterable[str]) -> list[str]:
    """Without hidden entries and what macOS, Windows and Jupyter leave behind."""
    return sorted(
        name
        for name in names
        if not name.startswith(".")
        and name.lower() not in _LITTER
        and not name.endswith("Zone.Identifier")
    )


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    known = suffix in Image.registered_extensions() and suffix not in _NOT_PICTURES
    return known or suffix in REMEDIES


def image_files(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order. Other visible files get a warning."""
    images: list[Path] = []
    others: list[Path] = []
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        folders[:] = _visible(folders)
        for path in (Path(parent, name) for name in _visible(files)):
            (images if _is_image(path) else others).append(path)
    if others:
        warn(f"Skipping files without an image suffix: {listing(others, 3)}.")
    return images


def _raise(error: OSError) -> None:
    raise error


def _subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in _visible(os.listdir(folder)) if (folder / name).is_dir()]


def read_folders(root: Path) -> Source:
    """root/CLASS/image, or root/SPLIT/CLASS/image."""
    folders = _subfolders(root)
    splits = [SPLIT_NAMES.get(folder.name.lower()) for folder in folders]
    if len(folders) == 1 and not splits[0] and _subfolders(folders[0]):
        return read_folders(folders[0])  # an archive unpacked into a folder of its own name
    # A folder named "train" that holds images and no folders is a class of vehicle.
    if not any(
        split and _subfolders(folder) for folder, split in zip(folders, splits, strict=True)
    ):
        if splits and all(splits):
            raise CapsjaxError(f"{folders[0]} has no class folders. Make one for each class.")
        return Source(f"a folder for each class in {root}", {"train": _read_classes(root, root)})
    parts = {}
    for folder, split in zip(folders, splits, strict=True):
        if split is None:
            warn(f"Skipping {folder}: it is not named train, val or test.")
        elif split in parts:
            raise CapsjaxError(f"{root} has two folders for the {split} split. Merge them.")
        else:
            parts[split] = _read_classes(folder, root)
    return Source(f"a folder for each split and class in {root}", parts)


def _read_classes(folder: Path, root: Path) -> Part:
    classes = {path: image_files(path) for path in _subfolders(folder)}
    if not classes:
        raise CapsjaxError(
            f"{folder} has no class folders. Put its images in a folder for each class, "
            "or name an .npz or .csv file, or a folder of the four IDX files."
        )
    if empty := [path for path, files in classes.items() if not files]:
        raise CapsjaxError(f"No images in {listing(empty)}. Add some, or remove the empty class.")
    if loose := [name for name in _visible(os.listdir(folder)) if _is_image(folder / name)]:
        warn(f"Skipping images in {folder} that are in no class folder: {listing(loose, 3)}.")
    files = [file for members in classes.values() for file in members]
    labels = [class_name(path.name) for path, members in classes.items() for _ in members]
    ids = [file.relative_to(root).as_posix() for file in files]
    return Part(files, np.array(labels), np.array(ids))
