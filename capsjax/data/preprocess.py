"""Brings any picture to a run's shape, as bytes or as floats."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from capsjax.data.examples import in_pieces
from capsjax.data.image_files import PLAIN, Decoding, Header, from_pillow, read_header, read_image
from capsjax.data.resampling import resampled
from capsjax.data.source import Chosen, Picture, Pictures
from capsjax.data.standardising import leaves_unit_range, standardised
from capsjax.data.value_range import MARKERS, is_no_data
from capsjax.errors import CapsjaxError, setting
from capsjax.memory import require_memory

CHUNK = 64  # pictures for each job of a thread, so that handing jobs out costs little


@dataclass(frozen=True)
class Preprocessing:
    """What turns any picture into a model's input. A run stores it.

    Pictures are prepared as bytes, unless there is a `mean` and a `deviation` for each channel.
    Then they are floats, and stay in their own units until `scaled` is applied.
    """

    height: int
    width: int
    channels: int
    value_range: tuple[float, float] | None = None  # of pixels deeper than 8 bits
    uncropped: tuple[int, ...] | None = None  # the size to crop from, for a picture of another size
    mean: tuple[float, ...] | None = None
    deviation: tuple[float, ...] | None = None
    signal_length: int | None = None  # as given, of signals, which are pictures one pixel wide
    padded: bool = False  # whether signals may be shorter than that. They end in the mean.
    lowest: tuple[float, ...] | None = None  # of each channel's floats, to which "no data" goes
    highest: tuple[float, ...] | None = None
    pages: str | None = None  # as in `Decoding`
    rough: bool = False  # likewise
    depth: int | None = None  # of volumes, which are always floats
    spacing: tuple[float, ...] | None = None  # of the voxels that windows slide over, in mm
    each_standardised: bool = False  # whether each volume gets a mean of 0 and a variance of 1
    windowed: bool = False  # whether the shape is that of a patch, and pictures keep their scale
    # The training pictures' median size, if the run can keep the scale of a larger one.
    given_sides: tuple[int, ...] | None = None
    given_lengths: tuple[int, int] | None = None  # the least and the most of their longest sides

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preprocessing":
        values: Any = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
        return cls(**values)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.pages, 2 * max(self.height, self.width) * self.rough)

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.depth, self.height, self.width) if self.depth else (self.height, self.width)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.sides, self.channels

    def at(self, sides: Sequence[int]) -> "Preprocessing":
        depth = sides[0] if len(sides) > 2 else None
        return replace(self, depth=depth, height=sides[-2], width=sides[-1], uncropped=None)

    @property
    def keeps_floats(self) -> bool:
        return self.mean is not None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.keeps_floats else np.uint8)

    @property
    def noun(self) -> str:
        return "signals" if self.signal_length else "volumes" if self.depth else "images"

    def scaled(self, prepared: Any) -> Any:
        """Gives the model's input, from NumPy's array or JAX's."""
        values, per_channel = prepared.astype(np.float32), (*[1] * (prepared.ndim - 1), -1)
        if not self.keeps_floats:
            return values / 255
        mean, deviation = (
            np.array(x, "f").reshape(per_channel) for x in (self.mean, self.deviation)
        )
        return (values - mean) / deviation

    def levels(self, prepared: np.ndarray) -> np.ndarray:
        """Gives each picture's median in [0, 1], or for floats, the size of its scaled values."""
        axes = tuple(range(1, prepared.ndim))
        if self.keeps_floats:
            return np.sqrt(np.mean(np.square(self.scaled(prepared), dtype=float), axes))
        return np.median(prepared, axes) / 255


def sizes_of(pictures: Pictures) -> list[tuple[int, ...]]:
    return [header.sides for header in headers_of(pictures, Decoding("first"))]


def whole_of(pictures: Pictures) -> Pictures:
    return whole_of(pictures.pictures) if isinstance(pictures, Chosen) else pictures


def headers_of(pictures: Pictures, how: Decoding = PLAIN) -> list[Header]:
    def header(picture: Picture) -> Header:
        if isinstance(picture, Path):
            return read_header(picture, how)
        *depth, height, width, channels = np.atleast_3d(picture).shape
        return Header(height, width, channels, _is_deep(picture), 1, *depth)

    if isinstance(whole := whole_of(pictures), np.ndarray):
        return [header(picture) for picture in whole[:1]] * len(pictures)
    return list(in_parallel(header, pictures, "Scanning"))


def _is_deep(array: np.ndarray) -> bool:
    return array.dtype.kind in "ui" and array.dtype != np.uint8


def pixels_of(picture: Picture, how: Decoding) -> np.ndarray:
    return read_image(picture, how) if isinstance(picture, Path) else picture


def may_be_bytes(picture: Picture) -> bool:
    """NumPy widens bytes to 32 or 64 bits unasked, but 16 bits are always somebody's choice."""
    return isinstance(picture, np.ndarray) and _is_deep(picture) and picture.dtype.itemsize != 2


def is_prepared(pictures: Pictures, to: Preprocessing) -> bool:
    if not isinstance(pictures, np.ndarray) or (pictures.dtype, pictures.shape[1:]) != (
        to.dtype,
        to.shape,
    ):
        return False
    if to.each_standardised or not (to.keeps_floats and len(pictures)):
        return not to.each_standardised
    ends = _ends_of(pictures, np.min, np.max)
    return not (
        np.isnan(ends).any() or (to.lowest and is_no_data(ends, to.lowest, to.highest).any())
    )


def _ends_of(x: np.ndarray, least: Any, most: Any) -> np.ndarray:
    """Gives each channel's least and greatest value, as (2, channels)."""
    axes = tuple(range(x.ndim - 1))
    return np.array([least(x, axes), most(x, axes)])


def prepare(pictures: Pictures, to: Preprocessing) -> np.ndarray:
    """Gives (examples, height, width, channels) of `to.dtype`, in memory."""
    if is_prepared(pictures, to):
        return np.asarray(pictures)
    what = f"{len(pictures):,} images of {'x'.join(map(str, to.shape))}"
    require_memory(
        len(pictures) * math.prod(to.shape) * to.dtype.itemsize, what, "Pass fewer at a time."
    )
    images = np.empty((len(pictures), *to.shape), to.dtype)
    for rows, piece in zip(
        in_pieces(len(images), to.shape), prepared_pieces(pictures, to), strict=True
    ):
        images[rows] = piece
    return images


def prepared_pieces(pictures: Pictures, to: Preprocessing) -> Iterator[np.ndarray]:
    """Gives the same as `prepare`, a few images at a time."""
    images = in_parallel(lambda picture: prepare_one(picture, to), pictures, "Loading")
    for rows in in_pieces(len(pictures), to.shape):
        yield np.stack([next(images) for _ in rows])


def prepare_one(picture: Picture, to: Preprocessing) -> np.ndarray:
    if isinstance(picture, Path):
        name, x = str(picture), read_image(picture, to.decoding)
        deep = x.dtype != np.uint8
        has_fourth_band = x.shape[2:] == (4,)  # and no opacity, which `read_image` has applied
        x = x[..., :3] if has_fourth_band and to.channels in (1, 3) else x
    else:
        name, x, deep = "An array", picture, _is_deep(picture)
    if x.ndim != len(to.shape):
        kind = "a volume" if x.ndim > 3 else "an image"
        raise CapsjaxError(f"{name} is {kind}, and the run takes {to.noun}. Use another config.")
    if to.depth:
        x = resampled(_as_floats(x, to, name), to.sides)
        return standardised(x) if to.each_standardised else x
    x = _as_floats(x, to, name) if to.keeps_floats else _as_bytes(x, to, name, deep)
    if x.shape[:2] != to.shape[:2]:
        size, bilinear = list(to.uncropped or to.sides)[::-1], Image.Resampling.BILINEAR
        planes = (Image.fromarray(plane).resize(size, bilinear) for plane in np.moveaxis(x, 2, 0))
        x = np.dstack([np.asarray(plane) for plane in planes])
    top, left = (x.shape[0] - to.height) // 2, (x.shape[1] - to.width) // 2
    return np.broadcast_to(x[top : top + to.height, left : left + to.width], to.shape)


def _as_floats(x: np.ndarray, to: Preprocessing, name: str) -> np.ndarray:
    if x.shape[-1] != to.channels:
        raise _other_channels(x, to, name)
    x = x.astype(np.float32, copy=False)
    ends = _ends_of(x, np.nanmin, np.nanmax)
    if to.lowest and is_no_data(ends, to.lowest, to.highest).any():
        far = is_no_data(x, to.lowest, to.highest)
        # Many such values are more likely other units, of which the commands warn.
        are_markers = len(np.unique(x[far])) <= 2 * MARKERS
        x = np.where(far & are_markers, x.clip(to.lowest, to.highest), x).astype(np.float32)
    return _at_full_length(x, to, name) if to.signal_length else x


def _at_full_length(x: np.ndarray, to: Preprocessing, name: str) -> np.ndarray:
    length, count = to.signal_length or 0, int(np.sum(~np.isnan(x).all((1, 2))))
    if x.shape[1] == 1 and len(x) in (length, to.height) and not np.isnan(x).any():
        return x
    if x.shape[1] > 1 or count > length or not (to.padded or count == length):
        found = f"a length of {count:,}" if x.shape[1] == 1 else "an image"
        raise CapsjaxError(
            f"{name} has {found}, and the run's signals have {'up to ' * to.padded}{length:,} "
            "values in time. Cut, pad or resample every signal to that length."
        )
    x = np.pad(x[:count], [(0, length - count), (0, 0), (0, 0)], constant_values=np.nan)
    return np.where(np.isnan(x), np.array([[to.mean]], np.float32), x)


def _other_channels(x: np.ndarray, to: Preprocessing, name: str) -> CapsjaxError:
    return CapsjaxError(
        f"{name} has {x.shape[-1]} channels. Convert it to {to.channels}, or train with another "
        f"{setting('data.channels')}."
    )


def _as_bytes(x: np.ndarray, to: Preprocessing, name: str, deep: bool) -> np.ndarray:
    if not deep and leaves_unit_range(x):
        raise CapsjaxError(
            f"{name} holds floats from {x.min():g} to {x.max():g}, unlike the run's own. "
            "Scale them to [0, 1] (divide by 255 if they are bytes), or use uint8."
        )
    if x.dtype != np.uint8:
        low, high = _range_for(x, to, name) if deep else (0, 1)
        x = np.rint(np.clip((x.astype(np.float64) - low) / (high - low), 0, 1) * 255)
        x = x.astype(np.uint8)
    if x.shape[2] == 4 and to.channels != 4:
        x = from_pillow(Image.fromarray(x))
    if x.shape[2] == 3 and to.channels == 1:
        x = np.asarray(Image.fromarray(x).convert("L"))[..., None]
    if x.shape[2] != to.channels and (x.shape[2], to.channels) != (1, 3):
        raise _other_channels(x, to, name)
    return x


def _range_for(x: np.ndarray, to: Preprocessing, name: str) -> tuple[float, float]:
    if to.value_range:
        return to.value_range
    if may_be_bytes(x) and x.min() >= 0 and x.max() <= 255:
        return 0, 255
    if x.min() >= 0 and 2**14 <= x.max() < 2**16:
        return 0, 2**16 - 1
    raise CapsjaxError(
        f"{name} has more than 8 bits (values {x.min():g} to {x.max():g}) but the run trained on "
        "8-bit images, so its brightness is ambiguous. Convert it to 8 bits."
    )


def in_parallel(
    function: Callable[[Any], Any], items: Pictures, verb: str, chunk: int = CHUNK
) -> Iterator[Any]:
    """Maps on every core, with a bar on a terminal if it takes over a second."""

    def run(start: int) -> list[Any]:
        return [function(items[row]) for row in range(start, min(start + chunk, len(items)))]

    threads, starts = min(16, os.cpu_count() or 1), range(0, len(items), chunk)
    bar = tqdm(desc=verb, total=len(items), unit=" images", delay=1, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, bar:
        for first in range(0, len(starts), 4 * threads):  # in rounds, so that results never pile up
            for results in pool.map(run, starts[first : first + 4 * threads]):
                yield from results
                bar.update(len(results))
