"""One image file to an array, as a viewer would show it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from capsjax.data.formats.tiff import is_tiff, read_tiff, tiff_header
from capsjax.data.formats.volumes import grid_of, is_volume, read_volume
from capsjax.data.pictures import Channels, Picture
from capsjax.errors import CapsjaxError, listing, warn

_DICOM = "For a DICOM series, use configs/volumes.py. Convert single images to 16-bit PNG."
_HEIC = "HEIC is not supported: convert it to JPEG, for example with heif-convert or sips."
REMEDIES = {".dcm": _DICOM, ".dicom": _DICOM, ".heic": _HEIC, ".heif": _HEIC}
NEAR_WHITE = 224  # of 255. Ink that is nowhere darker can hardly be seen on white.
# The formats whose further frames are an animation. A JPEG's are previews, and a PSD's are layers.
_ANIMATED = (".gif", ".png", ".apng", ".webp", ".avif", ".avifs", ".dcx")


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    deep: bool  # more than 8 bits
    orientation: int = 1  # EXIF's number for the turn that the height and width have had
    depth: int | None = None  # of a volume
    spacing: tuple[float, ...] | None = None  # of its voxels, if its file says

    @property
    def sides(self) -> tuple[int, ...]:
        return (
            (self.height, self.width)
            if self.depth is None
            else (self.depth, self.height, self.width)
        )


@dataclass(frozen=True)
class Decoding:
    """How pictures are read. `pages` is that of `config.data`."""

    pages: str | None = None

    def header(self, picture: Picture) -> Header:
        if isinstance(picture, np.ndarray):
            *depth, height, width, channels = np.atleast_3d(picture).shape
            deep = picture.dtype.kind in "ui" and picture.dtype != np.uint8
            return Header(height, width, channels, deep, 1, *depth)
        if isinstance(picture, Channels):
            each = [self.header(x) for x in picture.files]
            if len({(x.sides, x.spacing) for x in each}) > 1:
                raise CapsjaxError(f"The channels of {picture} differ in size. Save them alike.")
            channels, deep = sum(x.channels for x in each), any(x.deep for x in each)
            return each[0]._replace(channels=channels, deep=deep)
        if is_volume(picture):
            (slices, height, width), channels, spacing, _ = grid_of(picture, self.pages)
            return Header(height, width, channels, True, 1, slices, spacing)
        found = Header(*tiff_header(picture, self.pages)) if is_tiff(picture) else _header(picture)
        if found.orientation in (5, 6, 7, 8):
            return found._replace(height=found.width, width=found.height)
        return found

    def pixels(self, picture: Picture) -> np.ndarray:
        """A file comes upright and opaque: as uint8, or as floats if it is deeper than 8 bits."""
        if isinstance(picture, np.ndarray):
            return picture
        if isinstance(picture, Channels):
            self.header(picture)
            return np.concatenate([self.pixels(x) for x in picture.files], -1)
        if is_volume(picture):
            pixels = read_volume(picture, self.pages)
        elif is_tiff(picture):
            stored, turn = read_tiff(picture, self.pages)
            pixels = turned(stored if isinstance(stored, np.ndarray) else from_pillow(stored), turn)
        else:
            pixels = _pixels(picture)
        if pixels.dtype != np.uint8 and np.isinf(pixels).any():
            raise CapsjaxError(f"{picture} holds infinite values. Replace or remove it.")
        return pixels


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except CapsjaxError:
        raise
    except Image.DecompressionBombError as error:
        raise CapsjaxError(f"{path} is too large ({error}) Shrink it first.") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        remedy = REMEDIES.get(path.suffix.lower(), "Replace or remove it.")
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({error})"
        raise CapsjaxError(f"Cannot read the image {path}{cause}. {remedy}") from None


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns or mirrors stored pixels as EXIF's number says."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    rows, columns = (-1 if orientation in x else 1 for x in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::rows, ::columns]


def _header(path: Path) -> Header:
    with opened(path) as image:
        # Pillow would decode a PNG to find its tags.
        turn = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        turn = int(turn or 1) if turn in range(1, 9) else 1
        return Header(image.height, image.width, channels, is_deep(image), turn)


def _pixels(path: Path) -> np.ndarray:
    with opened(path) as image:
        low_bytes_lost = not is_deep(image) and ";16" in str(getattr(image, "tile", ""))
        pixels = from_pillow(image)
    if low_bytes_lost and 0 < pixels.max() < 16:
        raise CapsjaxError(
            f"{path} holds 12-bit data in a 16-bit colour file, of which Pillow reads only the top "
            "8 bits. Save it as TIFF."
        )
    return pixels


def from_pillow(image: Image.Image) -> np.ndarray:
    image = ImageOps.exif_transpose(image)
    if is_deep(image):
        return np.asarray(image, np.float64)[..., None]
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        flat = over("white", image)
        image = over("black", image) if np.asarray(flat).min() >= NEAR_WHITE else flat
    return np.atleast_3d(np.asarray(image.convert(mode)))


def over(colour: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))


def warn_of_frames(files: Iterable[Path]) -> None:
    """Names, in one line, the animations, of which only the first frame is read."""

    def has_frames(path: Path) -> bool:
        with opened(path) as image:
            return getattr(image, "is_animated", False)

    if animated := [
        file for file in files if file.suffix.lower() in _ANIMATED and has_frames(file)
    ]:
        warn(
            f"Using only the first of several frames in {listing(animated, 3)}. "
            "To use the others, save each as a file of its own."
        )
