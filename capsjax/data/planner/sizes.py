"""Chooses one shape for a set of pictures, and whether a segmentation trains on patches."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from capsjax.data.formats.masks import IGNORED, resized
from capsjax.data.mask_values import MaskValues
from capsjax.data.patches import full_scale
from capsjax.data.pictures import COLOUR_CHANNELS, Pictures, whole_of
from capsjax.data.planner.findings import Findings
from capsjax.data.preprocess import CHUNK, KEPT_AREA, PHOTO_AREA, Preprocessing, headers_of
from capsjax.errors import CapsjaxError, by, setting
from capsjax.memory import require_memory

SMALLEST_SIDE, ENLARGED_SIDE = 20, 28  # two 9x9 convolutions need the first, and suit the second
PATCH_SIDE = 64  # which is four halvings wide, and costs what a shrunken image does
VOXELS = 40**3  # of a patch or a shrunken volume, of which a CPU trains on a few in a second
SAMPLED_MASKS = 32  # which show well enough what shrinking does
LEAST_OVERLAP = 0.9  # the Dice of a class with its shrunken self. Less would cap every metric.


def decide_size(
    train: list[Pictures],
    others: list[Pictures],
    masks: np.ndarray,
    values: MaskValues | None,
    found: Findings,
) -> Preprocessing:
    """Goes by the pictures of `train`, and by their `masks` if there are `values` for those."""
    keys, how = found.keys, found.opener.how
    each = [headers_of(x, how) for x in train + others]
    headers = [x for own in each[: len(train)] for x in own]
    sides = np.array([x.sides for x in headers if len(x.sides) == len(headers[0].sides)])
    usual = np.median(sides, 0)
    size, reason = keys.image_size or found.opener.tile, "the config sets it"
    size = (size,) * len(usual) if isinstance(size, int) else size
    to = Preprocessing(1, 1, keys.channels or max(x.channels for x in headers), pages=how.pages)  # type: ignore[arg-type]
    windowed = keys.patches
    if values and windowed is None:
        windowed = keys.volumes or found.opener.tile
        if not (windowed or size) and (keys.max_side or math.inf) < usual.max():
            shrunk = tuple(max(1, round(keys.max_side / usual.max() * x)) for x in usual.round())
            windowed = _shrinking_damages(masks, values, shrunk)
    if keys.signals:
        arrays = [np.asarray(whole_of(x)) for x in train + others]
        lengths = {x.shape[1] for x in arrays}
        padded = len(lengths) > 1 or any(np.isnan(x[:, -1]).any() for x in arrays)
        to = replace(to, signal_length=max(lengths), padded=padded)
        if not size:
            reason = "that is the length of the longest one" if padded else "they keep their length"
        size = size[0] if size else max(lengths), 1
    elif headers[0].depth:
        spacings = np.array([x.spacing or (1, 1, 1) for x in headers], float)
        spacing = np.median(spacings, 0)
        if not size:
            size = _volume_size(np.median(sides * spacings / spacing, 0), spacing, windowed)
            was = f"the usual volume is {by(usual.astype(int))}"
            reason = f"{was}, and a CPU can afford {VOXELS:,} voxels"
        if windowed and headers[0].spacing:
            to = replace(to, spacing=tuple(spacing.tolist()))
    elif not size:
        size, reason = _image_size(usual, to.channels, keys.max_side, windowed)
    if len(size) != len(usual):
        kind = "volumes three" if headers[0].depth else "images two"
        raise CapsjaxError(f"{setting('data.image_size')} is {by(size)}. Give {kind} sides.")
    remedy = f"Lower {setting('data.image_size')}."
    require_memory(CHUNK * math.prod(size) * to.channels, "Images of this size", remedy)
    to = replace(to.at(size), windowed=bool(windowed))
    if not keys.signals:
        longest = int(sides.max(1).min()), int(sides.max())
        to = replace(to, given_sides=tuple(map(round, usual.tolist())), given_lengths=longest)
    if to.spacing:
        for picture, header in zip(chain(*train, *others), chain(*each), strict=True):
            full_scale(picture, header, to)  # which refuses a scan in other units
    found.decide("size", "that is the size of a tile" if found.opener.tile else reason)
    return to


def _image_size(
    usual: np.ndarray, channels: int, max_side: int | None, windowed: bool
) -> tuple[tuple[int, ...], str]:
    was = f"the usual image is {by(usual.astype(int))}"
    if windowed:
        sides = tuple(min(PATCH_SIDE, round(x)) for x in usual)
        return sides, f"{was}, and shrinking would damage its mask"
    scale, reason = 1.0, "the images keep their usual size"
    if max_side and max_side < usual.max():
        scale = max_side / usual.max()
        reason = f"{was}, and the config allows {max_side} pixels a side"
    if not max_side and usual.prod() > KEPT_AREA:
        scale = math.sqrt(PHOTO_AREA / usual.prod())
        reason = f"{was}, which is more than a CPU can afford"
    if not max_side and usual.min() * scale < SMALLEST_SIDE:
        scale = (ENLARGED_SIDE if channels <= COLOUR_CHANNELS else SMALLEST_SIDE) / usual.min()
        reason = f"{was}, and the convolutions need {SMALLEST_SIDE} pixels a side"
        if usual.prod() * scale**2 > KEPT_AREA:  # a long strip, which gives up its proportions
            strip = SMALLEST_SIDE, PHOTO_AREA // SMALLEST_SIDE
            return (strip if usual[0] < usual[1] else strip[::-1]), reason
    return tuple(max(1, round(x * scale)) for x in usual), reason


def _volume_size(sides: np.ndarray, spacing: np.ndarray, windowed: bool) -> tuple[int, ...]:
    """A patch is as near to a cube in millimetres as it can be. Whole ones keep their shape."""
    lengths = np.geomspace(8 * spacing.min(), (sides * spacing).max(), 200)[:, None] / spacing
    shares = np.geomspace(0.01, 1, 200)[:, None]
    options = np.minimum(lengths, sides) if windowed else sides * shares
    step = 8 if windowed else 1  # which is three halvings
    options = np.where(options >= 8, options // step * step, np.minimum(sides, 8))
    return tuple(int(x) for x in options[options.prod(1) <= VOXELS][-1])


def _shrinking_damages(masks: np.ndarray, values: MaskValues, sides: tuple[int, ...]) -> bool:
    overlaps: dict[int, list[float]] = {}
    for whole in map(values.indices, masks[:: 1 + len(masks) // SAMPLED_MASKS]):
        again = resized(resized(whole, sides), whole.shape)
        given, kept, both = (
            np.bincount(x.ravel(), minlength=256) for x in (whole, again, whole[whole == again])
        )
        for index in np.flatnonzero(given[:IGNORED]).tolist():
            overlaps.setdefault(index, []).append(2 * both[index] / (given[index] + kept[index]))
    return any(np.mean(x) < LEAST_OVERLAP for x in overlaps.values())
