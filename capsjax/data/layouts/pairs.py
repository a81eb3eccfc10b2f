"""Images beside their masks, in folders such as images/ and masks/, or as x.png and x_mask.png."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from capsjax.data.layouts.names import (
    holds_masks,
    holds_scans,
    mask_folders,
    masks_among,
    place_of,
    scan_name,
    split_of,
)
from capsjax.data.layouts.tree import Folder, Row, Skipped
from capsjax.errors import CapsjaxError, listing, setting

IMAGE, MASK, VIEW, OTHER = "image", "mask", "field of view", "other"


@dataclass
class Pairs:
    """A published layout is a subclass, which knows its folders by the patterns below.

    Attributes:
      chosen: `data.mask_folder`.
    """

    about: ClassVar[str] = "the images and masks"
    masks: ClassVar[str] = ""
    views: ClassVar[str] = r"(fov|field_of_view)s?(_masks?)?"
    root: Folder
    chosen: str | None = None

    def fits(self) -> bool:
        """Tells whether the folders show by themselves that they are of this layout."""
        if self.masks:
            parents = (x for x in self.root.walk() if any(holds_scans(y.name) for y in x.folders))
            return any(re.fullmatch(self.masks, y.name.lower()) for x in parents for y in x.folders)
        parents = [self.root, *(x for x in self.root.folders if split_of(x.name))]  # type: ignore[assignment]
        inner = (
            y for x in parents if mask_folders(x) for scans in x.folders for y in scans.folders
        )
        return any(map(mask_folders, parents)) and all(split_of(x.name) for x in inner)

    def kinds(self, folder: Folder | None = None, kind: str = "") -> Iterator[tuple[Path, str]]:
        """Gives each image file at any depth, and what it is."""
        folder = folder or self.root
        masks = masks_among(folder.images)
        yield from ((x, kind or (MASK if x in masks else IMAGE)) for x in folder.images)
        beside_scans = any(holds_scans(x.name) for x in folder.folders)
        for below in folder.folders:
            yield from self.kinds(below, kind or self._kind_of(below, folder, beside_scans))

    def _kind_of(self, folder: Folder, parent: Folder, beside_scans: bool) -> str:
        name, truths = folder.name.lower(), re.escape((self.chosen or "").lower()) or self.masks
        if truths and re.fullmatch(truths, name):
            return MASK
        if beside_scans and re.fullmatch(self.views, name):
            return VIEW
        has_company = len(parent.folders) > 1 or parent.images  # or else it only wraps the data
        if has_company and holds_masks(folder.name):
            return OTHER if truths else MASK
        return OTHER if truths and beside_scans and not holds_scans(folder.name) else ""

    def split_of(self, file: Path) -> str:
        folders = file.parts[len(self.root.path.parts) : -1]
        names = (x.lower().removesuffix("masks").removesuffix("labels") for x in folders)
        return next(filter(None, map(split_of, names)), "train")

    def name_of(self, file: Path, is_mask: bool) -> str:
        return scan_name(file, is_mask)

    def examples(self, images: list[Path], masks: list[Path], skipped: Skipped) -> dict[Path, Row]:
        """Gives the paths of each example, under its first file."""
        return {file: {"path": str(file)} for file in images}

    def declared(self) -> dict[str, str | None]:
        """Gives the class of each value that the data set names."""
        return {}

    def rows(self, skipped: Skipped) -> list[Row]:
        files: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for file, kind in self.kinds():
            files[kind][self.split_of(file)].append(file)
        if not files[MASK] or not files[IMAGE]:
            raise CapsjaxError(
                f"Found no {'images' if files[MASK] else 'masks'} in {self.root.path}. Put images/ "
                "beside masks/, with equal names in both; or name the masks' folder with "
                f"{setting('data.mask_folder')}; or give an .npz, or a .csv with the columns path "
                "and mask."
            )
        for folder in self.root.walk():
            folder.note_others(skipped)
        others = (file.parent for own in files[OTHER].values() for file in own)
        skipped.add("folders that hold neither the images nor their masks", others)
        rows, unused = [], {file for own in files[MASK].values() for file in own}
        for split, images in files[IMAGE].items():
            if split != "train" and split not in files[MASK]:
                skipped.add(f"{split} images, which have no masks (predict reads them)", images)
                continue
            examples = self.examples(images, files[MASK][split], skipped)
            for kind, column in [(MASK, "mask"), *([(VIEW, "fov")] if files[VIEW][split] else [])]:
                for image, mask in self._paired(list(examples), files[kind][split], kind).items():
                    examples[image][column] = str(mask)
                    unused.discard(mask)
            for file, row in examples.items():
                below = "/".join(place_of(file.relative_to(self.root.path)))
                rows.append(row | {"split": split, "folders": below})
        skipped.add("masks that have no image", sorted(unused))
        return rows

    def _paired(self, images: list[Path], masks: list[Path], what: str) -> dict[Path, Path]:
        """Goes by name alone, or where several images have one name, by their folders too."""
        counts = Counter(self.name_of(image, False) for image in images)
        choice = (
            "If other folders hold other masks, name the right one with "
            f"{setting('data.mask_folder')}."
        )

        def key(file: Path, is_mask: bool) -> tuple[str, ...]:
            name = self.name_of(file, is_mask)
            return (*place_of(file), name) if counts[name] > 1 else (name,)

        namesakes: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for mask in masks:
            namesakes[key(mask, True)].append(mask)
        owners: dict[Path, Path] = {}
        for image in images:
            if not (found := namesakes[key(image, False)]):
                raise CapsjaxError(f"{image} has no {what}. Add one of the same name. {choice}")
            if len(found) > 1:
                raise CapsjaxError(
                    f"{image} has several masks: {listing(found, 3)}. Join those of one image. "
                    f"{choice}"
                )
            if owners.setdefault(found[0], image) != image:
                raise CapsjaxError(
                    f"{owners[found[0]]} and {image} share the mask {found[0]}. Give each its own."
                )
        return {image: mask for mask, image in owners.items()}
