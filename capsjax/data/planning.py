"""Chooses one shape and one scaling for a set of pictures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from capsjax.data.examples import in_pieces
from capsjax.data.image_files import Decoding, Header
from capsjax.data.preprocess import (
    CHUNK,
    Preprocessing,
    headers_of,
    in_parallel,
    may_be_bytes,
    pixels_of,
    sizes_of,
    whole_of,
)
from capsjax.data.source import Chosen, Picture, Pictures
from capsjax.data.standardising import (
    COLOUR_CHANNELS,
    channel_statistics,
    is_faint,
    leaves_unit_range,
)
from capsjax.data.value_range import SAMPLED_PICTURES, is_no_data, usable_range, usual_ends
from capsjax.errors import CapsjaxError, by, listing, setting, warn
from capsjax.memory import require_memory

KEPT_AREA = 64 * 64  # images up to this size keep it, since capsules can afford it on a CPU
PHOTO_AREA = 48 * 48  # larger ones shrink to this
SMALLEST_SIDE, ENLARGED_SIDE = 20, 28  # two 9x9 convolutions need the first, and suit the second
PATCH_SIDE = 64  # which is four halvings wide, and costs what a shrunken image does
VOXELS = 40**3  # of a patch or a shrunken volume, of which a CPU trains on a few in a second
UNLIKE_SCANS = (
    3  # if volumes' deviations differ by this factor, their units are arbitrary, as in MRI
)
_SCALING = "value_range", "mean", "deviation", "lowest", "highest"


def plan(
    parts: Sequence[Pictures],
    size: tuple[int, ...] | None,
    channels: int | None,
    earlier: Preprocessing | None = None,
    *,
    signals: bool = False,
    max_side: int | None = None,
    pages: str | None = None,
    windowed: bool = False,
) -> Preprocessing:
    """Fills in what is None. The first part, the training images, sets the size and the scaling,
    unless there is an `earlier` one to keep. `max_side` and `pages` are those of `config.data`.
    With `windowed`, the size is that of a patch.
    """
    rough = bool(earlier and earlier.rough)
    how = Decoding(pages, rough * 2**30)  # at their full size
    headers = [headers_of(pictures, how) for pictures in parts]
    height, width = np.median([header[:2] for header in headers[0]], axis=0)
    channels = channels or max(header.channels for header in headers[0])
    if headers[0][0].depth:
        return _plan_volumes(parts[0], headers[0], size, channels, earlier, pages, windowed)
    arrays = [x for x in map(whole_of, parts) if isinstance(x, np.ndarray) and x.size]
    padded = signals and any(np.isnan(x[:, -1]).any() for x in arrays)
    if padded:
        height = max(x.shape[1] for x in arrays)
    if signals:
        size = size[0] if size else int(height), 1
    elif size is None and windowed:
        size = min(PATCH_SIDE, round(height)), min(PATCH_SIDE, round(width))
    elif size is None and max_side:
        scale = min(1, max_side / max(height, width))
        size = max(1, round(height * scale)), max(1, round(width * scale))
    size = size or _suitable_size(height, width, channels)
    if len(size) != 2:
        raise CapsjaxError(f"{setting('data.image_size')} is {by(size)}. Give images two sides.")
    remedy = f"Lower {setting('data.image_size')}."
    require_memory(CHUNK * math.prod(size) * channels, "Images of this size", remedy)
    length = int(height) if signals else None
    to = Preprocessing(
        size[0], size[1], channels, signal_length=length, padded=padded, pages=pages, rough=rough
    )
    to = replace(to, windowed=windowed)
    if earlier and (earlier.channels == channels or not earlier.keeps_floats):
        return replace(to, **{key: getattr(earlier, key) for key in _SCALING})
    are_spectra = any(x.channels > COLOUR_CHANNELS and x.deep for own in headers for x in own)
    if signals or are_spectra or any(map(_needs_floats, arrays)) or any(map(is_faint, arrays[:1])):
        return replace(to, **_statistics(parts[0], headers[0][0], how))  # type: ignore[arg-type]
    return replace(to, value_range=_value_range(parts, headers, how))


def _plan_volumes(
    pictures: Pictures,
    headers: list[Header],
    size: tuple[int, ...] | None,
    channels: int,
    earlier: Preprocessing | None,
    pages: str | None,
    windowed: bool,
) -> Preprocessing:
    """Patches are cut at the median spacing. A whole volume is stretched to one shape."""
    spacings = np.array([x.spacing or (1, 1, 1) for x in headers], float)
    spacing = np.median(spacings, 0)
    sides = np.median([x.sides for x in headers] * spacings / spacing, 0)
    if size is None:
        # The shape is as near to a cube in millimetres as the volumes allow.
        lengths = np.geomspace(8 * spacing.min(), (sides * spacing).max(), 200)[:, None] / spacing
        options = (
            np.minimum(lengths, sides) if windowed else sides * np.geomspace(0.01, 1, 200)[:, None]
        )
        options = np.where(
            options >= 8,
            options // (8 if windowed else 1) * (8 if windowed else 1),
            np.minimum(sides, 8),
        )
        size = tuple(int(x) for x in options[options.prod(1) <= VOXELS][-1])
    if len(size) != 3:
        raise CapsjaxError(f"{setting('data.image_size')} is {by(size)}. Give volumes three sides.")
    known = tuple(spacing.tolist()) if windowed and headers[0].spacing else None
    to = Preprocessing(
        size[1], size[2], channels, pages=pages, depth=size[0], spacing=known, windowed=windowed
    )
    if earlier and earlier.channels == channels:
        return replace(
            to, **{key: getattr(earlier, key) for key in (*_SCALING, "each_standardised")}
        )
    how = Decoding(pages)
    deviations = [pixels_of(x, how).std(dtype=float) for x in _sample_of(pictures, CHUNK)]
    if headers[0].spacing and max(deviations) > UNLIKE_SCANS * min(deviations):
        return replace(to, mean=(0,) * channels, deviation=(1,) * channels, each_standardised=True)
    return replace(to, **_statistics(pictures, headers[0], how))  # type: ignore[arg-type]


def _needs_floats(array: np.ndarray) -> bool:
    return (array.shape[3] > COLOUR_CHANNELS and array.dtype != np.uint8) or leaves_unit_range(
        array
    )


def _sample_of(pictures: Pictures, count: int) -> Chosen:
    return Chosen(pictures, np.arange(0, len(pictures), 1 + len(pictures) // count))


def _statistics(pictures: Pictures, first: Header, how: Decoding) -> dict[str, tuple[float, ...]]:
    """Measures each channel without its no-data values."""

    def values(picture: Picture) -> np.ndarray:
        pixels = pixels_of(picture, how)
        if pixels.shape[-1] != first.channels:
            raise CapsjaxError(
                f"{picture} has {pixels.shape[-1]} channels, and others have {first.channels}. "
                "Save them alike."
            )
        return pixels.reshape(-1, first.channels)

    def pieces() -> Iterator[np.ndarray]:
        for rows in in_pieces(len(pictures), (*first.sides, first.channels, 8)):
            piece = np.concatenate([values(pictures[row]) for row in rows], dtype=np.float64)
            is_far = is_no_data(piece, *ends)
            markers.update(np.unique(piece[is_far])[:10].tolist())
            yield np.where(is_far, np.nan, piece)

    sample = _sample_of(pictures, SAMPLED_PICTURES)
    ends = usual_ends(map(values, sample), len(sample))
    markers: set[float] = set()
    statistics = channel_statistics(pieces())
    if markers:
        warn(
            f"Taking {listing((f'{x:g}' for x in sorted(markers)), 3)} for no-data values. They "
            "are left out of the scaling, and clipped to the range of the others."
        )
    return statistics


def _suitable_size(height: float, width: float, channels: int) -> tuple[int, int]:
    scale = math.sqrt(PHOTO_AREA / (height * width)) if height * width > KEPT_AREA else 1
    if min(height, width) * scale < SMALLEST_SIDE:
        scale = (ENLARGED_SIDE if channels <= COLOUR_CHANNELS else SMALLEST_SIDE) / min(
            height, width
        )
        if height * width * scale**2 > KEPT_AREA:  # a long strip, which gives up its proportions
            length = PHOTO_AREA // SMALLEST_SIDE
            return (SMALLEST_SIDE, length) if height < width else (length, SMALLEST_SIDE)
    return round(height * scale), round(width * scale)


def large_size(pictures: Pictures) -> tuple[int, int] | None:
    """Gives the median size of a few of the pictures, if that is too large to keep by default."""
    height, width = np.median(sizes_of(_sample_of(pictures, CHUNK)), axis=0)
    return (int(height), int(width)) if height * width > KEPT_AREA else None


def _value_range(
    parts: Sequence[Pictures], headers: list[list[Header]], how: Decoding
) -> tuple[float, float] | None:
    """Measures the first part that has deep pictures. None means that integers are bytes."""

    def extremes(picture: Picture) -> tuple[float, float]:
        pixels = pixels_of(picture, how)
        return float(pixels.min()), float(pixels.max())

    for pictures, known in zip(parts, headers, strict=True):
        if deep := Chosen(pictures, np.flatnonzero([header.deep for header in known])):
            lows, highs = zip(*in_parallel(extremes, deep, "Measuring"), strict=True)
            low, high = min(lows), max(highs)
            if may_be_bytes(deep[0]) and low >= 0 and high <= 255:
                return None
            sample = (pixels_of(x, how) for x in _sample_of(deep, SAMPLED_PICTURES))
            low, high = usable_range(low, high, sample)
            return low, high if high > low else low + 1
    return None
