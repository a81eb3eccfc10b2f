"""Images with a mask for each, which folders pair by name."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.image_files import warn_of_frames
from capsjax.data.source import Expected, Part, Source
from capsjax.data.sources.csv_files import lines_of
from capsjax.data.sources.file_tree import Folder, Skipped, reporting
from capsjax.data.sources.groups import groups_in_paths
from capsjax.data.sources.mask_pairs import checked_pairs
from capsjax.data.sources.masks import (
    holds_masks,
    holds_scans,
    mask_folders,
    masks_among,
    place_of,
    scan_name,
)
from capsjax.data.sources.split_names import split_of
from capsjax.data.tiff_files import is_further_channel
from capsjax.errors import CapsjaxError, listing, setting

IMAGE, MASK, VIEW, OTHER = "image", "mask", "field of view", "other"
# Beside a folder of images, these hold the true masks of DRIVE, Pascal VOC and nnU-Net.
_MANUAL = re.compile(r"1st_manual|manual1?")
_TRUE_MASKS = re.compile(rf"{_MANUAL.pattern}|segmentationclass|labelst[rs]")
_OTHER_MASKS = re.compile(r"2nd_manual|manual2|segmentation(object|class)\w*")
_VIEWS = re.compile(r"(fov|field_of_view)s?(_masks?)?")
_NNUNET = re.compile(r"(?:images|labels)t([rs])")
_DRIVE_ENDING = re.compile(r"_(training|test|manual\d?|1stho)$")


def is_masked(root: Folder) -> bool:
    """Tells whether a folder or its splits hold masks beside images that have no classes."""
    parents = [root, *(x for x in root.folders if split_of(x.name))]
    inner = (y for x in parents if mask_folders(x) for scans in x.folders for y in scans.folders)
    is_plain = any(map(mask_folders, parents)) and all(split_of(x.name) for x in inner)
    return is_plain or bool(_published_masks(root))


def _published_masks(root: Folder) -> set[str]:
    parents = (x for x in root.walk() if any(holds_scans(y.name) for y in x.folders))
    return set(filter(_TRUE_MASKS.fullmatch, (y.name.lower() for x in parents for y in x.folders)))


def kinds_of_files(root: Folder, chosen: str | None = None) -> Iterator[tuple[Path, str]]:
    """Gives each image file at any depth, and what it is. `chosen` is `data.mask_folder`."""
    published = _published_masks(root)
    truths = {chosen.lower()} if chosen else published
    has_manual = any(map(_MANUAL.fullmatch, published))  # beside which `mask` is the field of view

    def kind_of(folder: Folder, parent: Folder) -> str | None:
        name, beside_scans = folder.name.lower(), any(holds_scans(x.name) for x in parent.folders)
        has_company = len(parent.folders) > 1 or parent.images  # or else it only wraps the data
        if name in truths:
            return MASK
        if beside_scans and (_VIEWS.fullmatch(name) or (has_manual and holds_masks(name))):
            return VIEW
        if beside_scans and _OTHER_MASKS.fullmatch(name):
            return OTHER
        if has_company and holds_masks(folder.name):
            return OTHER if truths else MASK
        return OTHER if truths and beside_scans and not holds_scans(folder.name) else None

    def walk(folder: Folder, kind: str | None) -> Iterator[tuple[Path, str]]:
        masks = masks_among(folder.images)
        yield from ((x, kind or (MASK if x in masks else IMAGE)) for x in folder.images)
        for below in folder.folders:
            yield from walk(below, kind or kind_of(below, folder))

    return walk(root, None)


def read_masked(path: Path, expected: Expected) -> Source:
    """Pairs the files of each split."""
    root, chosen = Folder(path, expected.volumes), expected.keys.get("mask_folder")
    files: dict[str, dict[str, list[Path]]] = {kind: {} for kind in (IMAGE, MASK, VIEW, OTHER)}
    settled: dict[str, Any] = {}
    for file, kind in kinds_of_files(root, chosen):
        if (
            kind == IMAGE
            and _NNUNET.fullmatch(file.parent.name.lower())
            and is_further_channel(file)
        ):
            settled["pages"] = "files"
        else:
            files[kind].setdefault(_split_of(file.relative_to(path)), []).append(file)
    images, masks = files[IMAGE], files[MASK]
    if not masks or not images:
        raise CapsjaxError(
            f"Found no {'images' if masks else 'masks'} in {path}. Put images/ beside masks/, with "
            f"equal names in both; or name the masks' folder with {setting('data.mask_folder')}; "
            "or give an .npz, or a .csv with the columns path and mask."
        )
    name = _loose_name if chosen or _published_masks(root) else scan_name
    parts, unused = {}, {file for own in masks.values() for file in own}
    with reporting() as skipped:
        for folder in root.walk():
            folder.note_others(skipped)
        others = (file.parent for own in files[OTHER].values() for file in own)
        skipped.add("folders that hold neither the images nor their masks", others)
        for split, own in _by_lists(images, masks, skipped).items():
            if split != "train" and split not in masks:
                skipped.add(f"{split} images, which have no masks (predict reads them)", own)
                continue
            found = _masks_of(own, masks.get(split, []), name)
            views = _masks_of(own, files[VIEW][split], name, VIEW) if split in files[VIEW] else []
            ids = np.array([file.relative_to(path).as_posix() for file in own])
            labels = checked_pairs(own, found, expected, settled, views)
            parts[split] = Part(own, labels, ids, task="segmentation")
            unused -= set(found)
            warn_of_frames(own)
        skipped.add("masks that have no image", sorted(unused))
    folders = {split: [place_of(Path(x)) for x in part.ids] for split, part in parts.items()}
    settled |= groups_in_paths(parts, folders, path, expected) if parts else {}
    return Source(f"the images and masks in {path}", parts, settled=settled)


def _split_of(file: Path) -> str:
    for name in (x.lower() for x in file.parts[:-1]):
        if match := _NNUNET.fullmatch(name):
            return "test" if match[1] == "s" else "train"
        if split := split_of(name.removesuffix("masks").removesuffix("labels")):
            return split
    return "train"


def _loose_name(file: Path, is_mask: bool) -> str:
    """Also leaves out what nnU-Net and DRIVE add to a name."""
    name = scan_name(file, is_mask)
    is_channel = not is_mask and _NNUNET.fullmatch(file.parent.name.lower())
    return _DRIVE_ENDING.sub("", name.removesuffix("_0000") if is_channel else name)


def _by_lists(
    images: dict[str, list[Path]], masks: dict[str, list[Path]], skipped: Skipped
) -> dict[str, list[Path]]:
    """Pascal VOC has masks for only some of its images, and lists each split in a text file.

    This adds those splits to `masks`.
    """
    first = next(iter(masks.get("train", [])), None)
    if not first or first.parent.name.lower() != "segmentationclass" or len(images) > 1:
        return images
    lists = sorted(first.parent.parent.glob("ImageSets/Segmentation/*.txt"))
    splits = {
        x.strip(): split for file in lists if (split := split_of(file.stem)) for x in lines_of(file)
    }
    drawn = {file.stem for file in masks["train"]}
    found: dict[str, list[Path]] = {}
    for file in images.get("train", []):
        if file.stem in drawn:
            found.setdefault(splits.get(file.stem, "train"), []).append(file)
        else:
            skipped.add("images that have no mask", [file])
    masks.update(dict.fromkeys(found, masks["train"]))
    return found


def _masks_of(
    images: list[Path], masks: list[Path], name_of: Callable[[Path, bool], str], what: str = MASK
) -> list[Path]:
    """Goes by name alone, or where several images have one name, by their folders too."""
    counts = Counter(name_of(image, False) for image in images)
    choice = (
        f"If other folders hold other masks, name the right one with {setting('data.mask_folder')}."
    )

    def key(file: Path, is_mask: bool) -> tuple[str, ...]:
        name = name_of(file, is_mask)
        return (*place_of(file), name) if counts[name] > 1 else (name,)

    namesakes: dict[tuple[str, ...], list[Path]] = {}
    for mask in masks:
        namesakes.setdefault(key(mask, True), []).append(mask)
    owners: dict[Path, Path] = {}
    for image in images:
        if not (found := namesakes.get(key(image, False))):
            raise CapsjaxError(f"{image} has no {what}. Add one of the same name. {choice}")
        if len(found) > 1:
            raise CapsjaxError(
                f"{image} has several masks: {listing(found, 3)}. Join those of one image. {choice}"
            )
        if owners.setdefault(found[0], image) != image:
            raise CapsjaxError(
                f"{owners[found[0]]} and {image} share the mask {found[0]}. Give each its own."
            )
    return list(owners)
