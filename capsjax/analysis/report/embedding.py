"""Turns pictures and plots into data URIs, and sizes the plots for the page."""

import base64
import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from capsjax.analysis.drawing import narrow_plots, styled

Plot = Callable[[], Figure]  # which can draw itself once for each layout

LOSSLESS_PIXELS = 20_000  # larger pictures are compressed with loss, which bounds the page's size
HEAVY_SVG = 100_000  # bytes. A narrow plot past this is stored as pixels, for the same reason.
LEGIBLE_PIXELS = 9  # smaller text cannot be read on a phone
PIXELS_PER_INCH, POINTS_PER_INCH = 96, 72  # as CSS defines them


class Drawn(NamedTuple):
    """Holds one layout of a plot. Its widths are in CSS pixels."""

    uri: str
    width: int
    least_width: int  # at which all of its text is legible


def picture_uri(picture: np.ndarray) -> str:
    """`picture` is uint8 (height, width, 3)."""
    file, small = io.BytesIO(), picture[..., 0].size <= LOSSLESS_PIXELS
    Image.fromarray(picture).save(file, "webp", lossless=small, quality=85, method=1)
    return _uri("webp", file)


def wide(plot: Plot, raster: bool = False) -> Drawn:
    return _drawn(plot, raster)


def narrow(plot: Plot, raster: bool = False) -> Drawn:
    with narrow_plots():
        drawn = _drawn(plot, raster)
        return drawn if raster or len(drawn.uri) <= HEAVY_SVG else _drawn(plot, raster=True)


@styled
def _drawn(plot: Plot, raster: bool) -> Drawn:
    """Draws SVG, in which names stay text; or for a plot of many photos, WebP."""
    figure, file = plot(), io.BytesIO()
    if raster:
        figure.savefig(file, format="webp", dpi=160, pil_kwargs={"quality": 75, "method": 1})
    else:
        figure.savefig(file, format="svg", metadata={"Date": None})
    width = figure.get_figwidth() * PIXELS_PER_INCH
    texts = (x for x in figure.findobj(Text) if x.get_visible() and x.get_text())
    points = min((float(x.get_fontsize()) for x in texts), default=math.inf)
    shrinkage = min(1, LEGIBLE_PIXELS * POINTS_PER_INCH / (points * PIXELS_PER_INCH))
    uri = _uri("webp" if raster else "svg+xml", file)
    return Drawn(uri, math.ceil(width), math.ceil(width * shrinkage))


def _uri(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
