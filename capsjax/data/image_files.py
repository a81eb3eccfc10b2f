"""One image file to an array, as a viewer would show it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from capsjax.data.tiff_files import channel_files, channels_of, read_tiff, tiff_layout
from capsjax.data.volume_files import grid_of, is_volume, read_volume, refuse_volumes
from capsjax.errors import CapsjaxError, listing, warn

_DICOM = "DICOM is not supported: convert it to 16-bit PNG, for example with pydicom or dcm2pnm."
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


class Decoding(NamedTuple):
    """How a run reads image files.

    Attributes:
      pages: as in `config.data`, or "files" if each channel has a file of its own.
      rough: takes what Pillow gives, and decodes a large JPEG at a fraction of its size, which
        keeps at least this many pixels a side.
    """

    pages: str | None = None
    rough: int = 0


PLAIN = Decoding()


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
        refuse_volumes([path] if path.suffix.lower() not in REMEDIES else [])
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


def read_header(path: Path, how: Decoding = PLAIN) -> Header:
    if how.pages == "files":
        headers = [read_header(x) for x in channel_files(path)]
        channels, deep = sum(x.channels for x in headers), any(x.deep for x in headers)
        return headers[0]._replace(channels=channels, deep=deep)
    if is_volume(path):
        (depth, height, width), channels, spacing, _ = grid_of(path, how.pages)
        return Header(height, width, channels, True, 1, depth, spacing)
    if not how.rough and (tiff := tiff_layout(path)):
        height, width = (tiff.width, tiff.height) if tiff.orientation > 4 else tiff[:2]
        return Header(
            height, width, channels_of(path, tiff, how.pages), tiff.deep, tiff.orientation
        )
    with opened(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already, and would decode a PNG to find its tags.
        tagged, is_tiff = "exif" in image.info, image.format == "TIFF"
        orientation = image.getexif().get(ExifTags.Base.Orientation) if tagged or is_tiff else 1
        if orientation in (5, 6, 7, 8) and not is_tiff:
            width, height = height, width
        grey = Image.getmodebase(image.mode) == "L"
        orientation = int(orientation or 1) if orientation in range(1, 9) else 1
        return Header(height, width, 1 if grey else 3, is_deep(image), orientation)


def read_image(path: Path, how: Decoding = PLAIN) -> np.ndarray:
    """Upright and opaque, (height, width, channels): uint8, or float64 if deeper than 8 bits."""
    if how.pages == "files":
        planes = [read_image(x) for x in channel_files(path)]
        if len({x.shape[:-1] for x in planes}) > 1:
            raise CapsjaxError(f"The channels of {path} differ in size. Save them at one size.")
        return np.concatenate(planes, -1)
    if is_volume(path):
        return read_volume(path, how.pages)
    low_bytes_lost = False
    if not how.rough and (tiff := tiff_layout(path)):
        pixels = turned(read_tiff(path, tiff, how.pages), tiff.orientation)
        pixels = pixels.astype(np.float64 if tiff.deep else np.uint8)
    else:
        with opened(path) as image:
            low_bytes_lost = not is_deep(image) and ";16" in str(getattr(image, "tile", ""))
            if how.rough:
                image.draft(None, (how.rough, how.rough))
            pixels = from_pillow(image)
    if pixels.dtype != np.uint8 and not np.isfinite(pixels).all():
        raise CapsjaxError(f"{path} holds NaN or infinite pixels. Replace or remove it.")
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
