"""Tells segmentation masks from the scans that they belong to, by their names."""

import re
from pathlib import Path

from capsjax.data.sources.file_tree import Folder
from capsjax.data.sources.split_names import split_and_rest, split_of, words_of
from capsjax.data.volume_files import stem_of

# What data sets add to a scan's name for its mask, and at times for the scan itself.
_MASK = "mask|msk|segmentation|seg|ground[ _-]?truth|gt|annotation|label"
_SCAN = "image|img|scan"
# The number allows for several masks of one scan, as in `scan_mask_2`.
_MASK_NAME = re.compile(rf"(.+?)(?:[ _.-]+|(?<=\d))(?:{_MASK})s?[ _-]?\d*|(?:{_MASK})s?[ _.-]*(.+)")
_SCAN_AFFIX = re.compile(rf"^(?:{_SCAN})[ _.-]*|[ _.-]*(?:{_SCAN})$")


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
