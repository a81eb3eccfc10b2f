"""A folder for each class, with any folders for splits, groups and wrapping above or below."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

from capsjax.data.layouts.names import (
    SPLIT_NAMES,
    mask_folders,
    masks_among,
    split_and_rest,
    split_of,
    splits_among,
)
from capsjax.data.layouts.tree import Folder, Row, Skipped
from capsjax.errors import CapsjaxError, listing, warn

# Names of splits that are also common names of classes, as in bus and train, or valid and invalid.
_ALSO_CLASSES = ("train", "training", "valid", "dev")


class Shelf(NamedTuple):
    """A folder of one class's images for one split, apart from its subfolders in `without`."""

    split: str
    label: str
    folder: Folder
    without: tuple[Folder, ...] = ()
    group: str = ""  # the name of a patient's folder, if this one lies in such


def list_classes(root: Folder, skipped: Skipped, outer_groups: bool) -> list[Row]:
    """With `outer_groups`, the layout is GROUP/CLASS. A row's "folders" are those in its class."""
    shelves = _shelves_in(_unwrapped(root, skipped), skipped)
    if outer_groups:
        skipped.add(
            "images that are in no class folder", (y for x in shelves for y in x.folder.images)
        )
        inner = (
            (x, y) for x in shelves for y in x.folder.folders if y not in mask_folders(x.folder)
        )
        shelves = [Shelf(x.split, y.name, y, group=x.label) for x, y in inner]
    rows: dict[Path, Row] = {}
    for split, label, folder, without, group in shelves:
        if not (files := _examples(folder, skipped, without)):
            raise CapsjaxError(f"No images in {folder.path}. Add some, or remove the empty class.")
        for file in files:
            below = "/".join(file.parts[len(folder.path.parts) : -1])
            own = {"path": str(file), "label": label, "split": split, "folders": below}
            rows[file] = own | ({"group": group} if group else {})
    return _once_each(rows, skipped)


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


def _once_each(rows: dict[Path, Row], skipped: Skipped) -> list[Row]:
    """Keeps one path to each file: the one through the fewest links, or else that for training."""

    @functools.lru_cache(1024)
    def follow(path: Path) -> tuple[str, int]:
        if path == path.parent or path.name == "..":
            return os.path.realpath(path), 0
        parent, links = follow(path.parent)
        if path.is_symlink():
            return os.path.realpath(path), links + 1
        return os.path.join(parent, path.name), links

    first: dict[str, Path] = {}
    ranked = ((*follow(file), row["split"] != "train", file) for file, row in rows.items())
    for target, *_, file in sorted(ranked, key=lambda x: x[1:3]):
        if first.setdefault(target, file) != file:
            skipped[file] = "links to images that are used already"
    return [row for file, row in rows.items() if file not in skipped]


def _unwrapped(root: Folder, skipped: Skipped) -> Folder:
    """Goes down through the folders that only wrap the data, as an unpacked archive's do."""
    if len(root.folders) > 1 and _has_splits(root):
        return root
    masks = mask_folders(root)
    filled = [x for x in root.folders if x not in masks and x.has_images()]
    if len(filled) != 1:
        filled = [x for x in filled if _is_data_set(x)]
        if len(filled) != 1 or _copies(root.folders):
            return root
        if sum(bool(_splits_in(x)) for x in root.folders) > 1:
            return root
    (inner,) = filled
    if inner.name.lower() in SPLIT_NAMES or len(inner.folders) < min(2, len(root.folders)):
        return root
    if len(root.folders) > 1 and split_of(inner.name):
        return root
    skipped.add("folders beside the data set", (x.path for x in root.folders if x is not inner))
    _note_loose(root, skipped)
    return _unwrapped(inner, skipped)


def _shelves_in(root: Folder, skipped: Skipped) -> list[Shelf]:
    """Reads SPLIT/CLASS, CLASS/SPLIT or CLASS, with any split folders among the classes."""
    splits = _splits_in(root)
    if not _has_splits(root):
        named = set(splits.values())
        plain = all(x.name.lower() in SPLIT_NAMES for x in splits)
        if splits and len(splits) == len(root.folders) and (plain or named > {"train"}):
            raise _no_classes(root.folders[0])
        return _by_class(_classes(root, root.folders, skipped), skipped)
    chosen = _one_for_each_split(root, splits)
    others = [x for x in root.folders if x not in chosen.values()]
    shelves = []
    if "train" in chosen:
        train = _inside(chosen.pop("train"), skipped)
        shelves = [Shelf("train", x.name, x) for x in _classes(train, train.folders, skipped)]
    elif _are_classes(others, list(chosen.values())):
        shelves, others = [Shelf("train", x.name, x) for x in _classes(root, others, skipped)], []
    skipped.add("folders that are not the train, val or test split", (x.path for x in others))
    _note_loose(root, skipped)
    known = {shelf.label for shelf in shelves}
    for split, outer in chosen.items():
        folder = _inside(outer, skipped, known)
        if known and len(folder.folders) < 2 and not _names(folder.folders) & known:
            what = "splits that have no class folders, and so no labels (predict reads them)"
            skipped.add(what, [outer.path])
        else:
            shelves += [Shelf(split, x.name, x) for x in _classes(folder, folder.folders, skipped)]
    return shelves


def _names(folders: list[Folder]) -> set[str]:
    return {folder.name for folder in folders}


def _splits_in(parent: Folder) -> dict[Folder, str]:
    splits = splits_among(_names(parent.folders))
    return {x: splits[x.name] for x in parent.folders if x.name in splits}


def _has_splits(root: Folder) -> bool:
    """Tells whether a folder holds folders. A `train/` without any is a class, and not a split."""
    splits = _splits_in(root)
    numbered = len(splits) > 1 and len(set(splits.values())) == 1  # as the classes test1 and test2
    return any(x.folders and (x.name.lower() in SPLIT_NAMES or not numbered) for x in splits)


def _are_classes(folders: list[Folder], held_out: list[Folder]) -> bool:
    """Tells whether the folders beside a test or validation split are the training classes."""
    inner = [_inner_names(split) for split in held_out]
    if any(_names(folders) & names for names in inner):
        return True
    return len(folders) >= 2 and all(len(names) < 2 for names in inner)


def _is_data_set(folder: Folder) -> bool:
    splits = _splits_in(folder)
    return len(splits) > 1 and any(x.folders and split == "train" for x, split in splits.items())


def _one_for_each_split(root: Folder, splits: dict[Folder, str]) -> dict[str, Folder]:
    """Prefers the plainest name, so that `test` is taken over `test2`."""
    if "train" not in splits.values():
        trains = (x for x in root.folders if split_and_rest(x.name)[0] == "train")
        splits = splits | {x: "train" for x in trains if len(x.folders) > 1}
    chosen = {}
    for split in dict.fromkeys(splits.values()):
        rivals = [x for x in splits if splits[x] == split]
        rivals = [x for x in rivals if split_of(x.name)] or rivals
        rivals = [x for x in rivals if x.name.lower() in SPLIT_NAMES] or rivals
        rivals = [x for x in rivals if x.folders] or rivals[:1]
        if len(rivals) > 1:
            raise CapsjaxError(
                f"{root.path} has two folders for the {split} split: "
                f"{listing(x.name for x in rivals)}. Merge them, or move one away."
            )
        chosen[split] = rivals[0]
    return chosen


def _inside(split: Folder, skipped: Skipped, known: set[str] | None = None) -> Folder:
    """Goes down to a split's classes. `known` has the training classes, for any other split."""
    masks = mask_folders(split)
    folders = [x for x in split.folders if x not in masks]
    if len(folders) != 1 or not folders[0].folders:
        return split
    name = folders[0].name
    if known is not None and (name in known or not (known or split_and_rest(name)[0])):
        return split
    skipped.add("masks", (x.path for x in masks))
    _note_loose(split, skipped)
    return _inside(folders[0], skipped, known)


def _classes(parent: Folder, folders: list[Folder], skipped: Skipped) -> list[Folder]:
    """Gives those of `folders` that are classes."""
    _note_loose(parent, skipped)
    if not folders or (len(folders) == 2 and mask_folders(parent)):
        raise _no_classes(parent)
    copies = _copies(folders)
    skipped.add("copies of the data set among the classes", (x.path for x in copies))
    folders = [x for x in folders if x not in copies]
    strays = [x for x in folders if split_of(x.name) and x.name.lower() not in _ALSO_CLASSES]
    if len(folders) - len(strays) >= 2:
        what = "splits that have no class folders, and so no labels (rename any that is a class)"
        skipped.add(what, (x.path for x in strays))
        return [x for x in folders if x not in strays]
    if strays:
        warn(f"Taking {listing(x.path for x in strays)} for a class, though named like a split.")
    return folders


def _inner_names(folder: Folder) -> set[str]:
    """Gives the names of what would be the classes, if `folder` were a data set."""
    below = folder.folders if len(folder.folders) == 1 else list(_splits_in(folder))
    return _names(folder.folders).union(*map(_inner_names, below))


def _copies(folders: list[Folder]) -> list[Folder]:
    """Gives the folders that hold two or more of the plain classes beside them over again."""
    names = _names(folders)
    repeated = {x: _inner_names(x) & names - {x.name} for x in folders}
    plain = {x.name for x in folders if not repeated[x]}
    return [x for x in folders if len(repeated[x] & plain) >= 2]


def _by_class(classes: list[Folder], skipped: Skipped) -> list[Shelf]:
    """Follows the split folders below the classes, if two or more classes have them."""
    splits = {folder: _splits_in(folder) for folder in classes}
    divided = sum(bool(set(found.values()) - {"train"}) for found in splits.values())
    if divided < 2 or any(len(set(x.values())) < len(x) for x in splits.values()):
        return [Shelf("train", x.name, x) for x in classes]
    shelves = []
    for folder, found in splits.items():
        shelves += [Shelf(split, folder.name, x) for x, split in found.items()]
        if "train" in found.values():
            others = (x.path for x in folder.folders if x not in found)
            skipped.add("folders that are not the train, val or test split", others)
            skipped.add("images that are in no split's folder", folder.images)
            folder.note_others(skipped)
        else:
            shelves.append(Shelf("train", folder.name, folder, tuple(found)))
    return shelves


def _note_loose(folder: Folder, skipped: Skipped) -> None:
    if folder.folders:
        skipped.add("images that are in no class folder", folder.images)
    folder.note_others(skipped)


def _no_classes(folder: Folder) -> CapsjaxError:
    return CapsjaxError(
        f"{folder.path} has no class folders. Put its images in a folder for each class, "
        "or name an .npz or .csv file, or a folder of the four IDX files."
    )
