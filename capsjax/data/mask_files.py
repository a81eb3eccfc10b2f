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

from capsjax.data.image_files import opened, turned
from capsjax.data.tiff_files import read_tiff, tiff_layout
from capsjax.data.volume_files import is_volume, read_volume
from capsjax.errors import CapsjaxError

COLOUR = 2**32  # above any number that an image file holds
IGNORED = 255  # among class indices, which are bytes
# Drawn masks have a few values, each of which fills some 2x2 square. Blurred edges have many more.
FEW_VALUES = 8
NEAR = 32  # of 255: JPEG's ripples stay this close to black and to white
# These tell classes apart in pictures, for colour-blind readers too (Okabe and Ito 2008).
INKS = np.array(
    [(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167)],
    np.uint8,
)


class Mask(NamedTuple):
    codes: np.ndarray  # (height, width)
    palette: np.ndarray | None = None  # the code of each index's colour
    was_blurred: bool = False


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
    if isinstance(mask, np.ndarray) and mask.ndim == 4:
        return Mask(mask[..., 0].astype(np.int32))
    if isinstance(mask, MaskFile) and is_volume(mask.path):
        values = read_volume(mask.path)[..., 0]
        codes = np.rint(values).astype(np.int32)
        if abs(values - codes).max() > 0.01:  # a header's scale factor may leave a little over
            raise CapsjaxError(
                f"The mask {mask} holds fractions. Resample it by nearest neighbour."
            )
        return Mask(codes)
    if isinstance(mask, np.ndarray):
        return Mask(_codes_of(mask) if mask.ndim == 3 else mask.astype(np.int64))
    found = _read_file(mask.path)
    return found._replace(codes=turned(found.codes, mask.orientation))


def _read_file(mask: Path) -> Mask:
    if (tiff := tiff_layout(mask)) and tiff.deep and tiff.bands == 1:
        codes, is_lossy = turned(read_tiff(mask, tiff, "first")[..., 0], tiff.orientation), False
    else:
        with opened(mask) as file:
            image, is_lossy = ImageOps.exif_transpose(file), file.format == "JPEG"
            if image.mode == "P":
                colours = np.resize(np.array(image.getpalette(), np.uint8), (256, 3))
                return Mask(np.asarray(image), _codes_of(colours))
            codes = _pixels_of(image)
    if codes.dtype.kind == "f" and (codes != codes.round()).any():
        raise _blurred(mask)
    codes = codes.astype(np.int64) if codes.dtype.kind == "f" else codes
    if not is_lossy and len(values_in(codes)) <= FEW_VALUES:
        return Mask(codes)
    corner = codes[1:, 1:]
    squares = (corner == codes[:-1, 1:]) & (corner == codes[1:, :-1]) & (corner == codes[:-1, :-1])
    solid = corner[squares]
    if not is_lossy and 2 * len(values_in(solid)) >= len(values_in(codes)):
        return Mask(codes)
    middling = (solid >= NEAR) & (solid <= 255 - NEAR)
    if not NEAR <= codes.max(initial=0) <= 255 and codes.any():
        raise _blurred(mask)
    if middling.sum() > np.sum(solid > 255 - NEAR) / FEW_VALUES:  # so grey is a class of its own
        raise _blurred(mask)
    return Mask(np.where(codes > 127, 255, 0), was_blurred=bool(np.any(codes % 255)))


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


def _blurred(path: Path) -> CapsjaxError:
    return CapsjaxError(
        f"The mask {path} is blurred, as by JPEG or by smooth resizing, so its classes are mixed. "
        "Save it as PNG, and resize it only by nearest neighbour."
    )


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


def channels_of(codes: np.ndarray) -> np.ndarray:
    """Gives the red, green and blue of codes. A grey has its level in all three."""
    codes = np.asarray(codes, np.int64)[..., None]
    return np.where(codes >= COLOUR, codes >> (16, 8, 0) & 255, codes)


def name_of(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def code_of(name: str) -> int:
    """Reads a whole number, or a colour such as #ff0000."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", name):
        return int(_codes_of(np.frombuffer(bytes.fromhex(name[1:]), np.uint8)))
    if not re.fullmatch(r"-?\d{1,9}", name):
        raise CapsjaxError(
            f"{name!r} is no value of a mask. Write a whole number, or a colour such as #ff0000."
        )
    return int(name)


def colours_of(class_names: Sequence[str]) -> np.ndarray:
    """Gives each class its own colour if it has one, black for 0, and otherwise an ink."""
    codes = np.array([code_of(name) for name in class_names])[:, None]
    inks = INKS[(np.cumsum(codes != 0) - 1) % len(INKS)]
    return np.where(codes >= COLOUR, codes >> (16, 8, 0) & 255, inks * (codes != 0)).astype("u1")


def mask_image(indices: np.ndarray, class_names: Sequence[str]) -> Image.Image:
    """Spells a mask as those of training were. Small numbers get a palette, so that they show."""
    codes, colours = np.array([code_of(name) for name in class_names]), colours_of(class_names)
    if codes.max() >= COLOUR:
        colours[codes < COLOUR] = codes[codes < COLOUR, None]
        return Image.fromarray(colours[indices])
    image = Image.fromarray(codes.astype("u2" if codes.max() > 255 else "u1")[indices])
    if codes.max() < 255:
        palette = np.zeros((256, 3), np.uint8)
        palette[codes] = colours
        image.putpalette(palette.tobytes())
    return image
