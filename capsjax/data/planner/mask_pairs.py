"""Checks that each mask lies on its image, and cuts one large image into tiles."""

import itertools
import math
import operator
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import ExampleTable
from capsjax.data.formats.images import Decoding, Header
from capsjax.data.formats.masks import MaskFile, code_of, read_mask
from capsjax.data.formats.volumes import is_volume, require_one_grid
from capsjax.data.pictures import COLOUR_CHANNELS, Pictures, files_of
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.preprocess import headers_of
from capsjax.errors import CapsjaxError, by, setting

TILES = 80  # about so many let each class lie in several, and so in several splits
SMALLEST_TILE, LARGEST_TILE = 8, 64  # the first is three halvings, and the second a usual patch


def mask_turns(images: Pictures, masks: np.ndarray, found: Findings) -> list[int]:
    """Gives the turn that each mask needs, if it was drawn on its image's pixels as stored.

    Where a quarter turn changes an image's size, the size of its mask shows which it was.
    """
    sizes, own = headers_of(images, Decoding("first")), _headers(masks, found.keys.pages)
    pairs = dict(enumerate(zip(sizes, own, strict=True)))
    open_rows = {row: x for row, x in pairs.items() if x[0].orientation != 1 == x[1].orientation}
    shown = {
        row: "upright" if x[:2] == y[:2] else "stored"
        for row, (x, y) in open_rows.items()
        if x.orientation > 4 and x.height != x.width
    }
    usual = found.keys.mask_orientation
    if len(set(shown.values())) == 1 and (not usual or found.earlier):
        usual = found.keys.mask_orientation = next(iter(shown.values()))
    if not usual and (unclear := open_rows.keys() - shown.keys()):
        found.ask(
            f"{images[min(unclear)]} has an EXIF rotation, and its mask has none. Set "
            f"{setting('data.mask_orientation')} to upright if the masks were drawn on the images "
            "as a viewer shows them, and else to stored. Or save the images without the rotation."
        )
    return [
        x.orientation if row in open_rows and shown.get(row, usual) == "stored" else 1
        for row, x in enumerate(sizes)
    ]


def _headers(masks: Any, pages: str | None) -> list[Header]:
    files = [x.path if isinstance(x, MaskFile) else read_mask(x).codes[..., None] for x in masks]
    return headers_of(files, Decoding("first" if pages == "first" else None))


def check_pairs(images: Pictures, masks: np.ndarray, pages: str | None) -> None:
    """Each mask, and each field of view, must have the size and the grid of its image."""
    sizes = headers_of(images, Decoding("first"))
    views = [x.view if isinstance(x, MaskFile) and x.view else x for x in masks]
    for own in (masks, views) if any(map(operator.is_not, masks, views)) else (masks,):
        for row, (mask, header) in enumerate(zip(own, _headers(own, pages), strict=True)):
            files, size = files_of(images[row]), sizes[row]
            files += (mask.path,) if isinstance(mask, MaskFile) else ()
            if all(map(is_volume, files)):
                for other in files[1:]:
                    require_one_grid(files[0], other)
            is_turned = isinstance(mask, MaskFile) and mask.orientation > 4
            if header.sides != (size.sides[::-1] if is_turned else size.sides):
                image = images[row] if files_of(images[row]) else row
                name = mask if isinstance(mask, MaskFile) else row
                turned = " after its EXIF rotation" if size.orientation > 4 else ""
                raise CapsjaxError(
                    f"The mask {name} is {by(header.sides)}, and its image {image} is "
                    f"{by(size.sides)}{turned}. Save both at one size."
                )


def with_turns(table: ExampleTable, found: Findings) -> ExampleTable:
    opener = found.opener
    rows = (table["row"] == "") & (table["tile"] == "") & (table["note"] == "")
    pictures = opener.pictures(files := table.take(rows))
    if not files["mask_turn"].any():
        turns = mask_turns(pictures, opener.masks(files), found)
        table = table.set(rows, mask_turn=[str(x) if x > 1 else "" for x in turns])
    check_pairs(pictures, opener.masks(table.take(rows)), found.keys.pages)
    return table


def in_tiles(table: ExampleTable, found: Findings) -> ExampleTable:
    """Makes an example of each labelled tile of the one training image.

    A network sees one tile at a time, so no pixel of a test tile is ever in a training patch.
    """
    opener, keys, whole = found.opener, found.keys, table.used("train").set(tile="")
    image = opener.large_image(whole["row"][0], [whole[x][0] for x in whole.names("path")])
    mask, channels = read_mask(opener.masks(whole)[0]).codes, image.shape[2]
    side = min(max(8 * round(math.sqrt(mask.size / TILES) / 8), SMALLEST_TILE), LARGEST_TILE)
    opener.tile = side = (found.earlier and found.earlier.tile) or side
    # In the map of a hyperspectral cube, 0 marks the pixels that nobody has labelled.
    if not (keys.ignore_label or keys.background or mask.all() or len(np.unique(mask)) <= 2):
        if channels <= COLOUR_CHANNELS and not found.earlier:
            found.ask(
                "The one mask could have 0 for the background or for unlabelled pixels. Set "
                f"{setting('data.background', 0)} or {setting('data.ignore_label', 0)}."
            )
        keys.ignore_label = "0"
    counted = np.ones(mask.shape, bool)
    if keys.ignore_label not in (None, NONE):
        counted, keys.background = mask != code_of(keys.ignore_label), keys.background or NONE
    values, counts = np.unique(mask[counted], return_counts=True)
    tiles, by_rarity = {}, values[np.argsort(counts, kind="stable")]
    for top, left in itertools.product(*(range(0, x, side) for x in mask.shape)):
        place = np.s_[top : top + side, left : left + side]
        if counted[place].any():
            tiles[f"{top}x{left}"] = by_rarity[np.isin(by_rarity, mask[place])][0]
    if not tiles:
        raise CapsjaxError(f"No pixel is labelled in {Path(whole['mask'][0])}. Check that map.")
    found.reasons["data"] = f"{side}x{side} tiles of {found.reasons['data']}"
    cut = whole.take(np.zeros(len(tiles), int)).set(tile=list(tiles), stratum=list(tiles.values()))
    return ExampleTable.joined([cut, table.take(table.places != whole.places[0])])
