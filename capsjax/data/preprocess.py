"""Chooses one shape for a set of pictures, and brings any picture to it as uint8."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from capsjax.data.dataset import Picture, Preprocessing
from capsjax.data.image_files import Header, from_pillow, read_header, read_image
from capsjax.errors import CapsjaxError
from capsjax.memory import require_memory

Pictures = Sequence[Picture] | np.ndarray

KEPT_AREA = 64 * 64  # images up to this size keep it
PHOTO_AREA = 48 * 48  # larger ones shrink to this
SMALLEST_SIDE, ENLARGED_SIDE = 20, 28
_CHUNK = 64


def plan(
    parts: Sequence[Pictures], size: tuple[int, int] | None, channels: int | None
) -> Preprocessing:
    """Fills in what is None. The first part, the training images, sets size and value range."""
    headers = [_headers(pictures) for pictures in parts]
    if size is None:
        height, width = np.median([header[:2] for header in headers[0]], axis=0)
        scale = math.sqrt(PHOTO_AREA / (height * width)) if height * width > KEPT_AREA else 1
        if min(height, width) * scale < SMALLEST_SIDE:
            scale = ENLARGED_SIDE / min(height, width)
        size = round(height * scale), round(width * scale)
    channels = channels or max(header.channels for header in headers[0])
    _require_room(sum(map(len, parts)), (*size, channels))
    return Preprocessing(*size, channels, _value_range(parts, headers))


def sizes_of(pictures: Pictures) -> set[tuple[int, int]]:
    return {header[:2] for header in _headers(pictures)}


def _headers(pictures: Pictures) -> list[Header]:
    def header(picture: Picture) -> Header:
        if isinstance(picture, Path):
            return read_header(picture)
        height, width, channels = picture.shape
        return Header(height, width, channels, _is_deep(picture))

    if isinstance(pictures, np.ndarray):
        return [header(picture) for picture in pictures[:1]] * len(pictures)
    return list(_in_parallel(header, pictures, "Scanning"))


def _is_deep(array: np.ndarray) -> bool:
    return array.dtype.kind in "ui" and array.dtype != np.uint8


def _value_range(
    parts: Sequence[Pictures], headers: list[list[Header]]
) -> tuple[float, float] | None:
    def extremes(picture: Picture) -> tuple[float, float]:
        pixels = read_image(picture) if isinstance(picture, Path) else picture
        return float(pixels.min()), float(pixels.max())

    for pictures, known in zip(parts, headers, strict=True):
        if deep := [
            picture for picture, header in zip(pictures, known, strict=True) if header.deep
        ]:
            lows, highs = zip(*_in_parallel(extremes, deep, "Measuring"), strict=True)
            return min(lows), max(highs) if max(highs) > min(lows) else min(lows) + 1
    return None


def _require_room(count: int, shape: tuple[int, ...]) -> None:
    require_memory(
        count * math.prod(shape),
        f"{count:,} images of {'x'.join(map(str, shape))}",
        "Use fewer images, or train with a smaller --config.data.image_size.",
    )


def prepare(pictures: Pictures, to: Preprocessing) -> np.ndarray:
    """uint8 (examples, height, width, channels)."""
    if isinstance(pictures, np.ndarray) and (pictures.dtype, pictures.shape[1:]) == (
        "uint8",
        to.shape,
    ):
        return pictures
    _require_room(len(pictures), to.shape)
    images = np.empty((len(pictures), *to.shape), np.uint8)
    for row, image in enumerate(_in_parallel(lambda x: _prepare_one(x, to), pictures, "Loading")):
        images[row] = image
    return images


def _prepare_one(picture: Picture, to: Preprocessing) -> np.ndarray:
    if isinstance(picture, Path):
        name, x = str(picture), read_image(picture, at_least=2 * max(to.height, to.width))
        deep = x.dtype != np.uint8
    else:
        name, x, deep = "An array", picture, _is_deep(picture)
    if x.dtype != np.uint8:
        low, high = _range_for(x, to, name) if deep else (0, 1)
        x = np.rint(np.clip((x.astype(np.float64) - low) / (high - low), 0, 1) * 255)
        x = x.astype(np.uint8)
    if x.shape[2] == 4 and to.channels != 4:
        x = from_pillow(Image.fromarray(x))
    if x.shape[2] == 3 and to.channels == 1:
        x = np.asarray(Image.fromarray(x).convert("L"))[..., None]
    if x.shape[2] != to.channels and (x.shape[2], to.channels) != (1, 3):
        raise CapsjaxError(f"{name} has {x.shape[2]} channels. Convert it to {to.channels}.")
    if x.shape[:2] != to.shape[:2]:
        size, bilinear = (to.uncropped or to.shape[:2])[::-1], Image.Resampling.BILINEAR
        x = np.dstack(
            [
                np.asarray(Image.fromarray(plane).resize(size, bilinear))
                for plane in np.moveaxis(x, 2, 0)
            ]
        )
    return middle(x, to.height, to.width)


def middle(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """Of one image or of several."""
    top, left = (images.shape[-3] - height) // 2, (images.shape[-2] - width) // 2
    return images[..., top : top + height, left : left + width, :]


def _range_for(x: np.ndarray, to: Preprocessing, name: str) -> tuple[float, float]:
    if to.value_range:
        return to.value_range
    if x.min() >= 0 and 2**14 <= x.max() < 2**16:
        return 0, 2**16 - 1
    raise CapsjaxError(
        f"{name} has more than 8 bits (values {x.min():g} to {x.max():g}) but the run trained on "
        "8-bit images, so its brightness is ambiguous. Convert it to 8 bits."
    )


def _in_parallel(function: Callable[[Any], Any], items: Pictures, verb: str) -> Iterator[Any]:
    """`map` on every core, with a bar on a terminal if it takes over a second."""

    def run(start: int) -> list[Any]:
        return [function(item) for item in items[start : start + _CHUNK]]

    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        with tqdm(
            desc=verb, total=len(items), unit=" images", delay=1, leave=False, disable=None
        ) as bar:
            for results in pool.map(run, range(0, len(items), _CHUNK)):
                yield from results
                bar.update(len(results))
    finally:
        pool.shutdown(cancel_futures=True)
