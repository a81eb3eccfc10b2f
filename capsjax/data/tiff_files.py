"""Reads the TIFF files that Pillow would misread: deep pixels, more bands, and stacks of pages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from capsjax.data.volume_files import stem_of, with_stem
from capsjax.errors import CapsjaxError, setting

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CHANNEL_FILE = re.compile(r"(.+)_(\d{4})")  # as nnU-Net names each channel of an image
ORIENTATION = 274  # the tag's number
CLEAR_OR_OPAQUE = 0.9  # of a true opacity's pixels. A band of light has few at either extreme.


class Layout(NamedTuple):
    height: int  # as stored
    width: int
    bands: int
    pages: int
    deep: bool
    orientation: int


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import tifffile  # late, since few data sets need it

    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except CapsjaxError:
        raise
    except Exception as error:  # its decoders raise many kinds
        raise CapsjaxError(
            f"Cannot read the image {path} ({error}). Replace or remove it."
        ) from None


def tiff_layout(path: Path) -> Layout | None:
    """Gives None for any other file, and for a TIFF of one ordinary 8-bit picture."""
    if path.suffix.lower() not in (".tif", ".tiff") or not path.is_file():
        return None
    with path.open("rb") as stream:
        if stream.read(4) not in _SIGNATURES:
            return None
    with _opened(path) as file:
        page = file.series[0].keyframe
        if page.imagelength * page.imagewidth > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise CapsjaxError(f"{path} is too large, at {page.shape} pixels. Shrink it first.")
        whole = [x for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
        pages, bands = sum(x.size // x.keyframe.size for x in whole), page.samplesperpixel
        if len(whole) == 1 and whole[0].axes in ("CYX", "CYXS"):  # as microscopes mark channels
            pages, bands = 1, bands * pages
        bands -= _has_opacity(page)
        deep, tag = page.dtype.name not in ("uint8", "bool"), page.tags.get(ORIENTATION)
        colours = {"RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
        if (
            pages <= 1
            and not deep
            and bands == colours.get(getattr(page.photometric, "name", ""), 1)
        ):
            return None
        size = page.imagelength, page.imagewidth
        return Layout(*size, bands, max(pages, 1), deep, int(tag.value) if tag else 1)


def _has_opacity(page: Any) -> bool:
    """Many programs mark any fourth band as opacity, so only its values can tell."""
    if page.samplesperpixel not in (2, 4) or tuple(page.extrasamples) not in ((1,), (2,)):
        return False
    last = _bands_last(page.asarray(), page.axes)[..., -1]
    opaque = 1 if last.dtype.kind == "f" else np.iinfo(last.dtype).max
    return bool(np.isin(last, (0, opaque)).mean() >= CLEAR_OR_OPAQUE)


def _bands_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    return pixels.reshape(*pixels.shape[:2], -1)


def read_tiff(path: Path, layout: Layout, pages: str | None) -> np.ndarray:
    """Gives (height, width, channels), as stored. `pages` is that of `config.data`."""
    channels = channels_of(path, layout, pages)
    with _opened(path) as file:
        series = file.series[0]
        pixels = _bands_last(series.asarray(), series.axes)
    if pixels.shape[2] < channels:
        raise CapsjaxError(f"The pages of {path} differ in size or kind. Save them alike.")
    return pixels[..., :channels]


def channels_of(path: Path, layout: Layout, pages: str | None) -> int:
    if layout.pages > 1 and pages not in ("first", "channels"):
        raise CapsjaxError(
            f"{path} has {layout.pages:,} pages. Save each as a file of its own, or to train, set "
            f"{setting('data.pages')} to channels, which stacks them, or to first."
        )
    return layout.bands * (layout.pages if pages == "channels" else 1)


def is_further_channel(path: Path) -> bool:
    match = _CHANNEL_FILE.fullmatch(stem_of(path))
    return bool(match and int(match[2]) and with_stem(path, f"{match[1]}_0000").exists())


def channel_files(path: Path) -> list[Path]:
    """Gives NAME_0000.png, and then NAME_0001.png and so on for as long as they exist."""
    files = [path]
    while stem_of(path).endswith("_0000"):
        if not (file := with_stem(path, f"{stem_of(path)[:-4]}{len(files):04}")).exists():
            break
        files.append(file)
    return files
