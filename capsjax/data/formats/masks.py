"""Reads masks as people save them, and writes them.

A mask's pixels are codes: a grey level, a palette's index or an array's number as it is, and a
colour as `COLOUR` plus its three bytes. A grey colour counts as its level.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from capsjax.data.formats.images import opened, turned
from capsjax.data.formats.tiff import is_tiff, read_tiff
from capsjax.data.formats.volumes import is_volume, read_volume
from capsjax.errors import CapsjaxError

COLOUR = 2**32  # above any number that an image file holds
OUTSIDE = -(2**31)  # the code of pixels that pad a mask, and never count
IGNORED = 255  # among class indices, which are bytes
ROUNDING = 0.1  # by which a header's scale factor may leave a class's number off
# These tell classes apart in pictures, for colour-blind readers too (Okabe and Ito 2008).
INKS = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167)],
    np.uint8,
)


class Mask(NamedTuple):
    codes: np.ndarray  # (height, width)
    palette: np.ndarray | None = None  # the code of each index's colour


@dataclass(frozen=True)
class MaskFile:
    """The file of a mask, and what it needs to lie on its image.

    Attributes:
      orientation: EXIF's number for a turn that its image has, and that it lacks.
      view: a mask of the field of view. The pixels that are 0 in it do not count.
    """

    path: Path
    orientation: int = 1
    view: "MaskFile | None" = None

    def __str__(self) -> str:
        return str(self.path)


def read_mask(mask: MaskFile | np.ndarray) -> Mask:
    """An array must have passed `check_masks`."""
    if isinstance(mask, np.ndarray):
        if mask.ndim == 4:
            return Mask(mask[..., 0].astype(np.int32))
        return Mask(_codes_of(mask) if mask.ndim == 3 else mask.astype(np.int64))
    if is_volume(mask.path):
        return Mask(_whole(read_volume(mask.path)[..., 0], mask))
    if is_tiff(mask.path):
        stored, orientation = read_tiff(mask.path, "first")
        if isinstance(stored, np.ndarray) and stored.dtype == np.uint8 and stored.shape[2] > 2:
            stored = Image.fromarray(stored[..., :4])
        found = Mask(stored[..., 0]) if isinstance(stored, np.ndarray) else _mask_in(stored)
    else:
        with opened(mask.path) as image:
            found, orientation = _mask_in(ImageOps.exif_transpose(image)), 1
    codes = turned(turned(found.codes, orientation), mask.orientation)
    return found._replace(codes=_whole(codes, mask) if codes.dtype.kind == "f" else codes)


def _whole(values: np.ndarray, mask: MaskFile) -> np.ndarray:
    """A pixel without data gets the code of one that lies outside."""
    values = np.nan_to_num(values, nan=OUTSIDE)
    codes = np.rint(values).astype(np.int32)
    if (error := abs(values - codes).max()) > ROUNDING or (
        error > ROUNDING / 10 and len(values_in(values)) > len(values_in(codes))
    ):
        raise CapsjaxError(f"The mask {mask} holds fractions. Resample it by nearest neighbour.")
    return codes


def _mask_in(image: Image.Image) -> Mask:
    if image.mode != "P":
        return Mask(_pixels_of(image))
    colours = np.resize(np.array(image.getpalette(), np.uint8), (256, 3))
    return Mask(np.asarray(image), _codes_of(colours))


def _pixels_of(image: Image.Image) -> np.ndarray:
    """What is transparent is background. If nothing but opacity varies, that is the mask."""
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    pixels = np.asarray(image.convert("RGBA"))
    codes, opacity = _codes_of(pixels[..., :3]), pixels[..., 3]
    codes = np.where(opacity > 0, codes, 0)
    return opacity if not codes.any() and not opacity.all() else codes


def _codes_of(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int64), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR + (red << 16) + (green << 8) + blue)


def values_in(codes: np.ndarray) -> np.ndarray:
    """Gives the distinct codes. Sorting only where they change is far quicker than sorting all."""
    flat = codes.ravel()
    changes: Any = flat[1:] != flat[:-1]
    starts: Any = np.append(flat[:1], flat[1:][changes])
    return np.unique(starts)


def resized(codes: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Gives each new pixel the code that lies under its centre."""
    for axis, (old, new) in enumerate(zip(codes.shape, size, strict=True)):
        codes = (
            codes if old == new else codes.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
        )
    return codes


def rgb_of(codes: np.ndarray) -> np.ndarray:
    """Gives the red, green and blue of codes. A grey has its level in all three."""
    codes = np.asarray(codes, np.int64)[..., None]
    return np.where(codes >= COLOUR, codes >> (16, 8, 0) & 255, codes)


def value_of(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def code_of(name: str) -> int:
    """Reads a value: a whole number, or a colour such as #ff0000."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", name):
        return int(_codes_of(np.frombuffer(bytes.fromhex(name[1:]), np.uint8)))
    if not re.fullmatch(r"-?\d{1,9}", name):
        raise CapsjaxError(
            f"{name!r} is no value of a mask. Write a whole number, or a colour such as #ff0000."
        )
    return int(name)


def colours_of(values: Sequence[int]) -> np.ndarray:
    """Gives each class's code its own colour if it is one, black for 0, and otherwise an ink."""
    codes = np.array(values)[:, None]
    inks = INKS[(np.cumsum(codes != 0) - 1) % len(INKS)]
    return np.where(codes >= COLOUR, codes >> (16, 8, 0) & 255, inks * (codes != 0)).astype("u1")


def mask_image(indices: np.ndarray, values: Sequence[int]) -> Image.Image:
    """Writes each class's code. Small numbers get a palette, so that they show."""
    codes, colours = np.array(values), colours_of(values)
    if codes.max() >= COLOUR:
        colours[codes < COLOUR] = codes[codes < COLOUR, None]
        return Image.fromarray(colours[indices])
    image = Image.fromarray(codes.astype("u2" if codes.max() > 255 else "u1")[indices])
    if codes.max() < 255:
        palette = np.zeros((256, 3), np.uint8)
        palette[codes] = colours
        image.putpalette(palette.tobytes())
    return image
