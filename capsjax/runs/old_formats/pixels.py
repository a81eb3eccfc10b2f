"""Decodes and scales pictures as earlier releases did, mistakes and all."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from capsjax.data.formats.images import (
    NEAR_WHITE,
    Decoding,
    Header,
    from_pillow,
    is_deep,
    opened,
    over,
    turned,
)
from capsjax.data.formats.tiff import ORIENTATION, bands_last, has_opacity, is_tiff, opened_tiff
from capsjax.data.formats.volumes import grid_of, is_volume, millimetres
from capsjax.data.pictures import Picture
from capsjax.data.preprocess import Preprocessing

_MARKERS = (-99999, -32768, -32767, -9999, -999, -99, 9999, 32767, 65535, 99999)


@dataclass(frozen=True)
class OldDecoding(Decoding):
    """`side` is the least that formats 1 and 2 kept of a JPEG, which they decoded at a fraction."""

    first_format: int = 3
    side: int = 0
    ones_are_white: bool = False  # as they were in a table of 0 and 1, before format 3

    def header(self, picture: Picture) -> Header:
        if isinstance(picture, Path) and is_tiff(picture):
            height, width, channels = (pixels := self.pixels(picture)).shape
            return Header(height, width, channels, pixels.dtype != np.uint8)
        header = super().header(picture)
        if not (isinstance(picture, Path) and ".nii" in picture.name.lower()):
            return header
        import nibabel  # late, since it is slow to load

        steps = np.linalg.norm(grid_of(picture, "first").affine[:3, :3], axis=0)
        unit = int(nibabel.load(picture).header["xyzt_units"]) % 8
        return header._replace(spacing=millimetres(steps, unit))

    def pixels(self, picture: Picture) -> np.ndarray:
        if self.ones_are_white and isinstance(picture, np.ndarray) and picture.dtype == np.int32:
            return picture.astype("f") if 0 <= picture.min() <= picture.max() <= 1 else picture
        if not isinstance(picture, Path) or is_volume(picture):
            return super().pixels(picture)
        if (
            self.first_format == 3
            and is_tiff(picture)
            and (pixels := self._tiff(picture)) is not None
        ):
            return pixels
        with opened(picture) as image:
            if self.first_format < 3:
                image.draft(None, (self.side, self.side))
            if self.first_format == 1 and image.has_transparency_data and not is_deep(image):
                flat = over("white", ImageOps.exif_transpose(image))
                if NEAR_WHITE <= np.asarray(flat).min() < 255:  # pale ink stayed over white
                    return from_pillow(
                        flat.convert("L" if Image.getmodebase(image.mode) == "L" else "RGB")
                    )
            return from_pillow(image)

    def _tiff(self, path: Path) -> np.ndarray | None:
        """Gives None for one ordinary 8-bit picture, which went to Pillow."""
        with opened_tiff(path) as file:
            whole = [x for x in file.series if not (x.keyframe.is_reduced or x.keyframe.is_mask)]
            page, pages = file.series[0].keyframe, sum(x.size // x.keyframe.size for x in whole)
            bands, deep = page.samplesperpixel, page.dtype.name not in ("uint8", "bool")
            if len(whole) == 1 and whole[0].axes in ("CYX", "CYXS"):
                pages, bands = 1, bands * pages
            bands -= has_opacity(page)
            colours = {"RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
            if (
                pages <= 1
                and not deep
                and bands == colours.get(getattr(page.photometric, "name", ""), 1)
            ):
                return None
            pixels = bands_last(file.series[0].asarray(), file.series[0].axes)
            pixels = pixels[..., : bands * (pages if self.pages == "channels" else 1)]
            return turned(pixels, int(page.tags.valueof(ORIENTATION, 1))).astype(
                float if deep else np.uint8
            )


@dataclass(frozen=True)
class OldPreprocessing(Preprocessing):
    first_format: int = 3

    @property
    def decoding(self) -> Decoding:
        side = 2 * max(self.height, self.width)
        has_bytes = not (self.value_range or self.keeps_floats)
        return OldDecoding(self.pages, self.first_format, side, has_bytes and self.first_format < 3)

    def to_clip(self, x: np.ndarray) -> np.ndarray:
        """A few values that lay 32 ranges off stood for "no data", as a usual marker did at one."""
        low, high = (
            np.reshape(y or 0, (*[1] * (x.ndim - 1), -1)) for y in (self.lowest, self.highest)
        )
        gap, span = abs(x - np.clip(x, low, high)), np.where(high > low, high - low, np.inf)
        far = (gap > 32 * span) | ((gap > span) & np.isin(x, _MARKERS))
        return far & (len(np.unique(x[far])) <= 6)


def preprocessing_from(stored: Any) -> Preprocessing:
    """Format 3 had the field "rough" for the runs that began in an earlier format."""
    fields = dict(stored)
    if "rough" in fields:
        fields.setdefault("first_format", 2 if fields["rough"] else 3)
        del fields["rough"]
    fields["pages"] = None if fields.get("pages") == "files" else fields.get("pages")
    return (OldPreprocessing if "first_format" in fields else Preprocessing).from_json(fields)
