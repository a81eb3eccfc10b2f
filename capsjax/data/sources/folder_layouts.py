"""Works out which folders of a tree are wrappers, splits and classes."""

from pathlib import Path
from typing import NamedTuple

from capsjax.data.source import SPLIT_NAMES, Expected
from capsjax.data.sources.file_tree import Folder, Skipped
from capsjax.data.sources.masks import mask_folders
from capsjax.data.sources.split_names import split_and_rest, split_of, splits_among
from capsjax.errors import CapsjaxError, listing, setting, warn

# Names of splits that are also common names of classes, as in bus and train, or valid and invalid.
_ALSO_CLASSES = ("train", "training", "valid", "dev")


class Shelf(NamedTuple):
    """A folder of one class's images for one split, apart from its subfolders in `without`."""

    split: str
    label: str
    folder: Folder
    without: tuple[Folder, ...] = ()
    group: str | None = None  # the name of a patient's folder, if this one lies in such

    def folders_above(self, file: Path) -> tuple[str, ...]:
        """Gives those that tell neither the file's split nor its class."""
        return (self.group,) if self.group else file.relative_to(self.folder.path).parts[:-1]


def unwrapped(root: Folder, skipped: Skipped) -> Folder:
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
    return unwrapped(inner, skipped)


def shelves_in(root: Folder, skipped: Skipped) -> list[Shelf]:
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


def with_outer_groups(shelves: list[Shelf], skipped: Skipped, expected: Expected) -> list[Shelf]:
    """Reads GROUP/CLASS if the config says so, and refuses folders that could be either way up."""
    choice = expected.keys.get("group_folders")
    inner = {x: [y for y in x.folder.folders if y not in mask_folders(x.folder)] for x in shelves}
    if choice == "outer":
        for shelf in shelves:
            skipped.add("images that are in no class folder", shelf.folder.images)
        return [Shelf(x.split, y.name, y, group=x.label) for x in shelves for y in inner[x]]
    names = [_names(inner[x]) for x in shelves if x.split == "train"]
    shared = set().union(*names)
    recur = all(names) and (len(shared) < len(names) or all(x == shared for x in names))
    if (
        len(names) > 1
        and len(shared) > 1
        and recur
        and expected.is_own
        and not (choice or expected.literal)
    ):
        key = "data.group_folders"
        raise CapsjaxError(
            f"The folders {listing((x.label for x in shelves), 3)} hold "
            f"{listing(sorted(shared), 3)}, so either could be the classes. For GROUP/CLASS, as "
            f"with a folder for each patient, set {setting(key, 'outer')}. For CLASS/GROUP, set it "
            "to inner, and for classes without groups, to none."
        )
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
