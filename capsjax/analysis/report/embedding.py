"""Turns pictures and figures into data URIs, and sizes the figures for the page."""

import base64
import io
import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from capsjax.analysis.drawing import styled

LOSSLESS_PIXELS = 20_000  # larger pictures are compressed with loss, which bounds the page's size
LEGIBLE_PIXELS = 9  # smaller text cannot be read on a phone
PIXELS_PER_INCH, POINTS_PER_INCH = 96, 72  # as CSS defines them


def picture_uri(picture: np.ndarray) -> str:
    """`picture` is uint8 (height, width, 3)."""
    file, small = io.BytesIO(), picture[..., 0].size <= LOSSLESS_PIXELS
    Image.fromarray(picture).save(file, "webp", lossless=small, quality=85, method=1)
    return _uri("webp", file)


@styled
def figure_uri(figure: Figure, raster: bool = False) -> str:
    """Gives SVG, in which names stay text; or for a figure of many photos, WebP."""
    file = io.BytesIO()
    if raster:
        figure.savefig(file, format="webp", dpi=150, pil_kwargs={"quality": 85, "method": 1})
    else:
        figure.savefig(file, format="svg", metadata={"Date": None})
    return _uri("webp" if raster else "svg+xml", file)


@styled
def figure_widths(figure: Figure) -> tuple[int, int]:
    """Gives the least width in CSS pixels at which all text is legible, and the full width."""
    full = figure.get_figwidth() * PIXELS_PER_INCH
    sizes = [
        float(x.get_fontsize()) for x in figure.findobj(Text) if x.get_visible() and x.get_text()
    ]
    smallest = min(sizes, default=math.inf) * PIXELS_PER_INCH / POINTS_PER_INCH
    return math.ceil(full * min(1, LEGIBLE_PIXELS / smallest)), math.ceil(full)


def _uri(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
