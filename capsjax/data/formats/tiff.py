"""Reads TIFF files of any depth, with any number of bands and pages."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsjax.errors import CapsjaxError, setting
from capsjax.memory import require_memory

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MODES = {"SEPARATED": "CMYK", "CIELAB": "LAB"}  # colours that Pillow must turn into RGB
ORIENTATION, NO_DATA = 274, 42113  # the numbers of two tags, of which the second is GDAL's
CLEAR_OR_OPAQUE = 0.9  # of a true opacity's pixels. A band of light has few at either extreme.


def is_tiff(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(4) in _SIGNATURES
    except OSError:
        return False


@contextmanager
def opened_tiff(path: Path) -> Iterator[Any]:
    import tifffile  # late, since few data sets need it

    try:
        with tifffile.TiffFile(path) as file:
            page = file.series[0].keyframe
            if page.imagelength * page.imagewidth > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
                raise CapsjaxError(f"{path} is too large, at {page.shape} pixels. Shrink it first.")
            yield file
    except CapsjaxError:
        raise
    except Exception as error:  # its decoders raise many kinds
        raise CapsjaxError(
            f"Cannot read the image {path} ({error}). Replace or remove it."
        ) from None


def bands_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    return pixels.reshape(*pixels.shape[:2], -1)


def _axes(series: Any) -> str:
    """tifffile stores an array of (height, width, bands) as pages, and notes its shape."""
    if series.kind != "shaped" or series.axes != "QYX":
        return str(series.axes)
    first, second, last = series.shape
    return "YXS" if first == second != last or 2 * last < min(first, second) else "QYX"


def _pages(path: Path, file: Any, pages: str | None) -> tuple[list[Any], tuple[int, int, int]]:
    """Gives the series to read, and the shape that they make. `pages` is that of `config.data`."""
    whole = [x for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
    whole = whole or file.series[:1]
    sizes = dict(zip(_axes(whole[0]), whole[0].shape, strict=True))
    bands = sizes.get("S", 1) * (sizes.get("C", 1) if set(sizes) <= set("CYXS") else 1)
    count = round(sum(x.size for x in whole) / (sizes["Y"] * sizes["X"] * bands))
    if len(whole) + count > 2 and not pages:
        raise CapsjaxError(
            f"{path} has {max(count, len(whole)):,} pages. Save each as a file of its own, or to "
            f"train, set {setting('data.pages')} to channels, which stacks them, or to first."
        )
    if pages != "channels":
        return whole[:1], (sizes["Y"], sizes["X"], bands)
    if len({(x.keyframe.shape, x.dtype) for x in whole}) > 1:
        raise CapsjaxError(f"The pages of {path} differ in size or kind. Save them alike.")
    return whole, (sizes["Y"], sizes["X"], bands * count)


def has_opacity(page: Any) -> bool:
    """Many programs mark any fourth band as opacity, so only its values can tell."""
    if page.samplesperpixel not in (2, 4) or tuple(page.extrasamples) not in ((1,), (2,)):
        return False
    last = bands_last(page.asarray(), page.axes)[..., -1]
    opaque = 1 if last.dtype.kind == "f" else np.iinfo(last.dtype).max
    return bool(np.isin(last, (0, opaque)).mean() >= CLEAR_OR_OPAQUE)


def _mode(page: Any, channels: int) -> str | None:
    """Gives Pillow's name for an ordinary picture whose bands are not simply its channels."""
    kind = getattr(page.photometric, "name", "")
    if channels != page.samplesperpixel or page.dtype.name not in ("uint8", "bool"):
        return None
    if has_opacity(page):
        return "LA" if channels == 2 else "RGBA"
    return "P" if kind == "PALETTE" else _MODES.get(kind)


def tiff_header(path: Path, pages: str | None) -> tuple[int, int, int, bool, int]:
    """Gives the height and width as stored, the channels, any deep pixels, and the orientation."""
    with opened_tiff(path) as file:
        (series, *_), (height, width, channels) = _pages(path, file, pages)
        page, deep = series.keyframe, series.dtype.name not in ("uint8", "bool")
        if mode := _mode(page, channels):
            channels = 1 if mode == "LA" else 3
        elif channels == page.samplesperpixel:
            channels -= has_opacity(page)
        return height, width, channels, deep, int(page.tags.valueof(ORIENTATION, 1))


def read_tiff(path: Path, pages: str | None) -> tuple[Image.Image | np.ndarray, int]:
    """Gives the pixels as stored, and their orientation. A declared "no data" becomes NaN."""
    with opened_tiff(path) as file:
        chosen, shape = _pages(path, file, pages)
        require_memory(10 * math.prod(shape), str(path), "Crop it first.")
        page = chosen[0].keyframe
        pixels = np.dstack([bands_last(x.asarray(), _axes(x)) for x in chosen])[..., : shape[2]]
        orientation, top = int(page.tags.valueof(ORIENTATION, 1)), 2**page.bitspersample - 1
        if getattr(page.photometric, "name", "") == "MINISWHITE":
            pixels = ~pixels if pixels.dtype == bool else top * (pixels.dtype.kind == "u") - pixels
        if mode := _mode(page, shape[2]):
            image = Image.frombytes(mode, shape[1::-1], pixels.astype(np.uint8).tobytes())
            if mode == "P":
                shift = 8 if page.colormap.max() > 255 else 0
                image.putpalette((page.colormap.T >> shift).astype(np.uint8).tobytes())
            return image, orientation
        if shape[2] == page.samplesperpixel and has_opacity(page):
            pixels = pixels[..., :-1]
        if page.dtype.name in ("uint8", "bool"):
            return pixels.astype(np.uint8) * np.uint8(255 // top), orientation
        if NO_DATA in page.tags:
            return np.where(pixels == page.nodata, np.nan, pixels.astype(np.float64)), orientation
        return pixels.astype(np.float64), orientation
