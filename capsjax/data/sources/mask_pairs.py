"""Checks that each mask lies on its image, and turns it where its image is turned."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.image_files import Decoding, Header
from capsjax.data.mask_files import MaskFile
from capsjax.data.preprocess import headers_of
from capsjax.data.source import Expected, Part, Picture, Pictures
from capsjax.data.sources.arrays import check_masks
from capsjax.data.volume_files import is_volume, require_one_grid
from capsjax.errors import CapsjaxError, by, setting


def checked_pairs(
    images: Pictures,
    masks: Sequence[Picture],
    expected: Expected,
    settled: dict[str, Any],
    views: Sequence[Path] = (),
) -> np.ndarray:
    """Gives the masks as a part's labels. It may add to `settled`, which is as in `Source`.

    `views` has each image's field of view, if they have any.
    """
    for own_files in (masks, views) if expected.volumes else ():
        for pair in zip(images, own_files, strict=False):
            if all(isinstance(x, Path) and is_volume(x) for x in pair):
                require_one_grid(*pair)  # type: ignore[arg-type]
    sizes = headers_of(images, Decoding("first"))
    pages = "first" if expected.literal or expected.keys.get("pages") == "first" else None
    found = [(masks, headers_of(masks, Decoding(pages))), (views, headers_of(views))]
    turns = _turns(images, sizes, found[0][1], expected, settled)
    for files, headers in found:
        for row, own in enumerate(headers):
            size = sizes[row]
            if own.sides != (size.sides[::-1] if turns[row] > 4 else size.sides):
                image, mask = (x[row] if isinstance(x[row], Path) else row for x in (images, files))
                raise CapsjaxError(
                    f"The mask {mask} is {by(own.sides)}, and its image {image} is "
                    f"{by(size.sides)}{' after its EXIF rotation' * (size.orientation > 4)}. "
                    "Save both at one size."
                )

    def entry(row: int) -> MaskFile | np.ndarray:
        view = MaskFile(views[row], turns[row]) if views else None
        return MaskFile(x, turns[row], view) if isinstance(x := masks[row], Path) else x

    return np.fromiter(map(entry, range(len(masks))), object)


def _turns(
    images: Pictures,
    sizes: list[Header],
    masks: list[Header],
    expected: Expected,
    settled: dict[str, Any],
) -> list[int]:
    """Gives the turn that each mask needs, if it was drawn on its image's pixels as stored.

    Where a quarter turn changes an image's size, the size of its mask shows which it was.
    """
    pairs = list(enumerate(zip(sizes, masks, strict=True)))
    open_rows = {row for row, (x, y) in pairs if x.orientation != 1 == y.orientation}
    shown = {
        row: "upright" if x[:2] == y[:2] else "stored"
        for row, (x, y) in pairs
        if row in open_rows and x.orientation > 4 and x.height != x.width
    }
    if expected.literal or not open_rows:
        return [1] * len(pairs)
    usual = expected.keys.get("mask_orientation")
    if not usual and len(set(shown.values())) == 1:
        usual = next(iter(shown.values()))
    usual = usual or settled.get("mask_orientation") or expected.settled.get("mask_orientation")
    if not usual and (unclear := open_rows - shown.keys()):
        raise CapsjaxError(
            f"{images[min(unclear)]} has an EXIF rotation, and its mask has none. Set "
            f"{setting('data.mask_orientation')} to upright if the masks were drawn on the images "
            "as a viewer shows them, and else to stored. Or save the images without the rotation."
        )
    settled.update({"mask_orientation": usual} if usual else {})
    follows = [row in open_rows and shown.get(row, usual) == "stored" for row, _ in pairs]
    return [x.orientation if turns else 1 for x, turns in zip(sizes, follows, strict=True)]


def masked_part(images: Pictures, masks: Any, expected: Expected) -> Part:
    """Pairs images of any sizes with a mask each, which is a path or an array."""

    def checked(mask: Any) -> Picture:
        if isinstance(mask, str | os.PathLike):
            return Path(mask)
        batch = np.asarray(mask)[None]
        like = batch.reshape(*batch.shape[:4], -1) if expected.volumes else batch
        return check_masks(batch, like, "the images")[0]

    if isinstance(masks, str | os.PathLike) or len(masks) != len(images):
        raise CapsjaxError(f"Give a list of {len(images):,} masks, one for each image.")
    labels = checked_pairs(images, [checked(mask) for mask in masks], expected, {})
    return Part(images, labels, np.arange(len(images)), task="segmentation")
