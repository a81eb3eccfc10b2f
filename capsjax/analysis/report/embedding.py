"""Pictures and figures as data URIs."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from capsjax.analysis.drawing import styled

LOSSLESS_PIXELS = 20_000  # larger pictures are compressed with loss, which bounds the page's size


def picture_uri(picture: np.ndarray) -> str:
    """`picture` is uint8 (height, width, 3)."""
    file, small = io.BytesIO(), picture[..., 0].size <= LOSSLESS_PIXELS
    Image.fromarray(picture).save(file, "webp", lossless=small, quality=85, method=1)
    return _uri("webp", file)


@styled
def figure_uri(figure: Figure, raster: bool = False) -> str:
    """SVG, in which names stay text; or for a figure of many photos, WebP."""
    file = io.BytesIO()
    if raster:
        figure.savefig(file, format="webp", dpi=150, pil_kwargs={"quality": 85, "method": 1})
    else:
        figure.savefig(file, format="svg", metadata={"Date": None})
    return _uri("webp" if raster else "svg+xml", file)


def _uri(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
