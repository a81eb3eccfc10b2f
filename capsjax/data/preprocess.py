"""Brings any picture to a run's shape, as bytes or as floats."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta
from PIL import Image
from tqdm import tqdm

from capsjax.data.formats.images import Decoding, Header, from_pillow
from capsjax.data.pictures import Picture, Pictures, title_of, whole_of
from capsjax.data.resampling import resampled
from capsjax.data.shapes import Kind, leaves_unit_range
from capsjax.data.stored import in_pieces
from capsjax.errors import IN_SHELL, CapsjaxError, setting
from capsjax.memory import require_memory

# Programs write these for "no data". The last three are what CT scanners put in the corners.
MARKERS = (-99999, -32768, -32767, -9999, -999, -99, 9999, 32767, 65535, 99999, -3024, -2048, -2000)
HUGE = 1e19  # from which any float is such a marker, since float32 cannot even square it
KEPT_AREA = 64 * 64  # images up to this size keep it, since capsules can afford it on a CPU
PHOTO_AREA = 48 * 48  # larger ones shrink to this
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
CHUNK = 64  # pictures for each job of a thread, so that handing jobs out costs little


@dataclass(frozen=True)
class Preprocessing:
    """What turns any picture into a model's input. A run stores it.

    Pictures are prepared as bytes, unless there is a `mean` and a `deviation` for each channel.
    Then they are floats, and stay in their own units until `scaled` is applied.
    """

    height: Count
    width: Count
    channels: Count
    value_range: tuple[float, float] | None = None  # of pixels deeper than 8 bits
    uncropped: tuple[int, ...] | None = None  # the size to crop from, for a picture of another size
    mean: tuple[float, ...] | None = None
    deviation: tuple[Positive, ...] | None = None
    signal_length: Count | None = None  # as given, of signals
    padded: bool = False  # whether signals may be shorter than that. They end in the mean.
    lowest: tuple[float, ...] | None = None  # of each channel's floats, to which "no data" goes
    highest: tuple[float, ...] | None = None
    clips: bool = False  # whether every float beyond those goes there too
    pages: Literal["first", "channels"] | None = None  # as in `config.data`
    depth: Count | None = None  # of volumes, which are always floats
    spacing: tuple[Positive, Positive, Positive] | None = None  # of a patch's voxels, in mm
    each_standardised: bool = False  # whether each volume gets a mean of 0 and a variance of 1
    windowed: bool = False  # whether the shape is that of a patch, and pictures keep their scale
    # The training pictures' median size, if the run can keep the scale of a larger one.
    given_sides: tuple[Count, ...] | None = None
    given_lengths: tuple[Count, Count] | None = None  # the least and most of their longest sides

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        values: Any = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
        return cls(**values)

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.pages)

    @property
    def kind(self) -> Kind:
        return Kind(bool(self.signal_length), bool(self.depth), self.channels)

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.depth, self.height, self.width) if self.depth else (self.height, self.width)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.sides, self.channels

    def at(self, sides: Sequence[int]) -> Self:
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

    def to_clip(self, x: np.ndarray) -> np.ndarray:
        """Marks the floats of (..., channels) that go to `lowest` or `highest`."""
        return np.ones(x.shape, bool) if self.clips else is_marker(x, self.lowest, self.highest)


def is_marker(x: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Marks the usual values for "no data" where they lie well outside their channel's range.

    Above it they must lie further off, since a sensor that saturates writes the same values.
    """
    low, high = (np.reshape(end, (*[1] * (x.ndim - 1), -1)) for end in (low, high))
    span = np.where(high > low, high - low, np.inf)
    is_far = (x < low - span / 4) | (x > high + span)
    is_far[is_far] = np.isin(x[is_far], MARKERS) | (abs(x[is_far]) >= HUGE)
    return is_far


def headers_of(pictures: Pictures, how: Decoding) -> list[Header]:
    if isinstance(whole := whole_of(pictures), np.ndarray):
        return [how.header(picture) for picture in whole[:1]] * len(pictures)
    return list(in_parallel(how.header, pictures, "Scanning"))


def _is_deep(array: np.ndarray) -> bool:
    return array.dtype.kind in "ui" and array.dtype != np.uint8


def may_be_bytes(picture: Picture) -> bool:
    """NumPy widens bytes to 32 or 64 bits unasked, but 16 bits are always somebody's choice."""
    return isinstance(picture, np.ndarray) and _is_deep(picture) and picture.dtype.itemsize != 2


def is_prepared(pictures: Pictures, to: Preprocessing) -> bool:
    is_array = isinstance(pictures, np.ndarray) and pictures.shape[1:] == to.shape
    if not is_array or (array := np.asarray(pictures)).dtype != to.dtype or to.each_standardised:
        return False
    return not (to.keeps_floats and len(array) and _needs_repair(array, to))


def _needs_repair(x: np.ndarray, to: Preprocessing) -> bool:
    axes = tuple(range(x.ndim - 1))
    ends = np.array([x.min(axes), x.max(axes)])
    if np.isnan(ends).any() or not to.lowest:
        return bool(np.isnan(ends).any())
    return bool(((ends < to.lowest) | (ends > to.highest)).any())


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
    name, x = title_of(picture), to.decoding.pixels(picture)
    deep = _is_deep(x) if isinstance(picture, np.ndarray) else x.dtype != np.uint8
    if x is not picture and x.shape[2:] == (4,) and to.channels in (1, 3):
        x = x[..., :3]  # a file's opacity has been applied, so this fourth band is another
    if x.ndim != len(to.shape):
        kind = "a volume" if x.ndim > 3 else "an image"
        raise CapsjaxError(f"{name} is {kind}, and the run takes {to.noun}. Use another config.")
    if to.depth:
        x = resampled(_as_floats(x, to, name), to.sides)
        return _standardised(x) if to.each_standardised else x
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
    if _needs_repair(x, to):
        if not to.signal_length:  # in which NaN is padding
            x = np.where(np.isnan(x), np.clip(0, to.lowest or 0, to.highest or 0), x)
        x = np.where(to.to_clip(x), x.clip(to.lowest, to.highest), x) if to.lowest else x
        x = x.astype(np.float32)
    return _at_full_length(x, to, name) if to.signal_length else x


def _standardised(x: np.ndarray) -> np.ndarray:
    """Gives each channel of one picture a mean of 0 and a variance of 1."""
    result = np.empty(x.shape, np.float32)
    for channel in range(x.shape[-1]):
        own = np.subtract(
            x[..., channel], np.float32(x[..., channel].mean(dtype=float)), result[..., channel]
        )
        own /= np.sqrt(sum(np.square(plane, dtype=float).sum() for plane in own) / own.size) or 1
    return result


def _at_full_length(x: np.ndarray, to: Preprocessing, name: str) -> np.ndarray:
    length, count = to.signal_length or 0, int(np.sum(~np.isnan(x).all((1, 2))))
    if x.shape[1] == 1 and len(x) in (length, to.height) and not np.isnan(x).any():
        return x
    if x.shape[1] > 1 or count > length or not (to.padded or count == length):
        found = f"a length of {count:,}" if x.shape[1] == 1 else "an image"
        most = "up to " if to.padded else ""
        raise CapsjaxError(
            f"{name} has {found}, and the run's signals have {most}{length:,} "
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
        x = np.nan_to_num(x).astype(np.uint8)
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
        IN_SHELL.set(in_shell)  # which a new thread does not inherit
        return [function(items[row]) for row in range(start, min(start + chunk, len(items)))]

    in_shell = IN_SHELL.get()
    threads, starts = min(16, os.cpu_count() or 1), range(0, len(items), chunk)
    bar = tqdm(desc=verb, total=len(items), unit="", delay=1, leave=False, disable=None)
    with ThreadPoolExecutor(threads) as pool, bar:
        for first in range(0, len(starts), 4 * threads):  # in rounds, so that results never pile up
            for results in pool.map(run, starts[first : first + 4 * threads]):
                yield from results
                bar.update(len(results))
