"""Image files in a folder for each class."""

import functools
import os
from pathlib import Path

import numpy as np

from capsjax.data.image_files import warn_of_frames
from capsjax.data.source import Expected, Part, Source
from capsjax.data.sources.arrays import class_name
from capsjax.data.sources.file_tree import Folder, Skipped, reporting
from capsjax.data.sources.folder_layouts import Shelf, shelves_in, unwrapped, with_outer_groups
from capsjax.data.sources.groups import groups_in_paths
from capsjax.data.sources.masks import mask_folders, masks_among
from capsjax.errors import CapsjaxError, listing


def read_folders(path: Path, expected: Expected) -> Source:
    """Reads the images of each class and split, and names whatever else it finds."""
    with reporting() as skipped:
        root = unwrapped(Folder(path, expected.volumes), skipped)
        shelves = with_outer_groups(shelves_in(root, skipped), skipped, expected)
        found = {shelf: _examples(shelf.folder, skipped, shelf.without) for shelf in shelves}
        if empty := [shelf.folder.path for shelf, files in found.items() if not files]:
            raise CapsjaxError(
                f"No images in {listing(empty)}. Add some, or remove the empty class."
            )
        shelf_of = _once_each({file: x for x, files in found.items() for file in files}, skipped)
    warn_of_frames(shelf_of)
    parts, folders = {}, {}
    for split in dict.fromkeys(shelf.split for shelf in shelf_of.values()):
        files = [file for file, shelf in shelf_of.items() if shelf.split == split]
        labels = [class_name(shelf_of[file].label) for file in files]
        ids = [file.relative_to(root.path).as_posix() for file in files]
        parts[split] = Part(files, np.array(labels), np.array(ids))
        folders[split] = [shelf_of[file].folders_above(file) for file in files]
    settled = groups_in_paths(parts, folders, root.path, expected) if parts else {}
    by_class = all(x.split == "train" if x.group else x.folder in root.folders for x in shelves)
    return Source(
        f"a folder for each {'' if by_class else 'split and '}class in {root.path}",
        parts,
        settled=settled,
    )


def _examples(folder: Folder, skipped: Skipped, without: tuple[Folder, ...] = ()) -> list[Path]:
    """Gives the images at any depth that are no masks."""
    folder.note_others(skipped)
    masks, of_masks = masks_among(folder.images), mask_folders(folder, scans_may_be_loose=True)
    skipped.add("masks", [*(x.path for x in of_masks), *sorted(masks)])
    files = [file for file in folder.images if file not in masks]
    for below in folder.folders:
        if below not in of_masks and below not in without:
            files += _examples(below, skipped)
    return files


def _once_each(shelf_of: dict[Path, Shelf], skipped: Skipped) -> dict[Path, Shelf]:
    """Keeps one path to each file: the one through the fewest links, or else that for training."""

    @functools.cache
    def follow(path: Path) -> tuple[Path, int]:
        if path == path.parent or path.name == "..":
            return path.resolve(), 0
        parent, links = follow(path.parent)
        if path.is_symlink():
            return Path(os.path.realpath(path)), links + 1
        return parent / path.name, links

    first: dict[Path, Path] = {}
    for file in sorted(shelf_of, key=lambda x: (follow(x)[1], shelf_of[x].split != "train")):
        first.setdefault(follow(file)[0], file)
    kept = set(first.values())
    skipped.add("links to images that are used already", (x for x in shelf_of if x not in kept))
    return {file: shelf for file, shelf in shelf_of.items() if file in kept}
