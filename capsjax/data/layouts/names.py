"""Tells splits, scans and masks by their names."""

import re
from collections.abc import Iterable
from pathlib import Path

from capsjax.data.formats.volumes import stem_of
from capsjax.data.layouts.tree import Folder

SPLIT_NAMES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)
# Words that say nothing of what a folder holds, as in `training_set` or `PublicTest`.
_FILLER = "dataset|data|set|split|images|image|imgs|img|public|private"
_SPLIT_WORD = re.compile(f"(?:{_FILLER})?({'|'.join(SPLIT_NAMES)})(?:{_FILLER})?")
# What data sets add to a scan's name for its mask, and at times for the scan itself.
_MASK = "mask|msk|segmentation|seg|ground[ _-]?truth|gt|annotation|label"
_SCAN = "image|img|scan"
# The number allows for several masks of one scan, as in `scan_mask_2`.
_MASK_NAME = re.compile(rf"(.+?)(?:[ _.-]+|(?<=\d))(?:{_MASK})s?[ _-]?\d*|(?:{_MASK})s?[ _.-]*(.+)")
_SCAN_AFFIX = re.compile(rf"^(?:{_SCAN})[ _.-]*|[ _.-]*(?:{_SCAN})$")


def words_of(name: str) -> list[str]:
    """Gives the words of a name in lower case, however they are joined, and without numbers."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_and_rest(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Gives the one split that a name mentions, if any, and its other telling words."""
    words = [word for word in words_of(name) if word not in _FILLER.split("|")]
    found = {word: SPLIT_NAMES[x[1]] for word in words if (x := _SPLIT_WORD.fullmatch(word))}
    splits = set(found.values())
    return splits.pop() if len(splits) == 1 else None, tuple(x for x in words if x not in found)


def split_of(name: str) -> str | None:
    """Gives the split of a name that says nothing else: `test_set` has one, `test_tube` none."""
    split, rest = split_and_rest(name)
    return None if rest else split


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Gives the split of each name that has one, judged beside the others.

    `seg_train` counts beside `seg_test`, which differs from it in the split alone. A public test
    beside a private one is for validation, as in competitions.
    """
    parsed = {name: split_and_rest(name) for name in names}
    found = {name: (split, rest) for name, (split, rest) in parsed.items() if split}
    kinds = set(found.values())
    splits = {
        name: split
        for name, (split, rest) in found.items()
        if not rest or any(rest == words and split != other for other, words in kinds)
    }
    tests = [name for name, split in splits.items() if split == "test"]
    if any("private" in name.lower() for name in tests):
        splits |= {name: "validation" for name in tests if "public" in name.lower()}
    return splits


def masks_among(files: list[Path]) -> set[Path]:
    """Gives those of a folder's files that are named as the mask of another."""
    matches = {file: _MASK_NAME.fullmatch(stem_of(file).lower()) for file in files}
    scans = {stem_of(file).lower() for file, match in matches.items() if not match}
    scans |= {_SCAN_AFFIX.sub("", stem) for stem in scans}
    return {file for file, match in matches.items() if match and (match[1] or match[2]) in scans}


def scan_name(file: Path, is_mask: bool) -> str:
    """Gives the part of a file's name that a scan and its mask share."""
    stem = stem_of(file).lower()
    if is_mask and (match := _MASK_NAME.fullmatch(stem)):
        stem = match[1] or match[2]
    return _SCAN_AFFIX.sub("", stem) or stem


def holds_masks(name: str) -> bool:
    """Tells whether a folder is named as one of masks, such as `masks`, `gt` or `train_labels`."""
    return bool(re.fullmatch(rf"(?:{_MASK})s?|\w+ masks", " ".join(split_and_rest(name)[1])))


def holds_scans(name: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_SCAN})s?|jpegimages|imagest[rs]", name.lower()))


def place_of(file: Path) -> tuple[str, ...]:
    """Gives the folders above a file, less those that only say whether it is a scan or a mask."""
    names = (name for name in file.parent.parts if not holds_masks(name))
    return tuple(x for x in names if not (split_of(x) or holds_scans(x)))


def mask_folders(parent: Folder, scans_may_be_loose: bool = False) -> list[Folder]:
    """Gives the subfolders such as `masks` that lie beside the scans. Elsewhere it is a class."""

    def named(pattern: str) -> list[Folder]:
        names = ((x, " ".join(words_of(x.name))) for x in parent.folders)
        return [x for x, name in names if re.fullmatch(f"(?:{pattern})s?", name)]

    has_scans = named(_SCAN) or (scans_may_be_loose and parent.images)
    return named(rf"{_MASK}|\w+ masks") if has_scans else []
