"""Random changes to one training image, mask or signal, inside the jitted step."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float

from capsjax.data.formats.masks import IGNORED

Image = Float[Array, "*sides channels"]
OF_VALUES = ("brightness", "contrast", "noise", "erase")  # the changes that move nothing


def augment(
    key: Array,
    image: Image,
    *,
    shift: int = 0,
    rotate: float = 0,
    zoom: float = 0,
    flip: bool = False,
    brightness: float = 0,
    contrast: float = 0,
    noise: float = 0,
    erase: float = 0,
    fill: str = "zero",
    order: int = 1,
    bounded: bool = True,
    spacing: tuple[float, ...] | None = None,
) -> Image:
    """Each amount is the largest change either way: whole pixels, degrees, or a fraction.

    `fill` is what comes into view at the border: "zero", or "edge" for the nearest pixel.
    `noise` is a standard deviation. `order` is 1 to interpolate, and 0 to take the nearest pixel.
    `erase` blanks a box, with 0 if `fill` is "zero", and otherwise with the image's mean.
    `bounded` says whether the values must stay in [0, 1]. `spacing` is that of a volume's voxels.
    """
    shift_key, amount_key = jax.random.split(key)
    angle, scale, mirror, light, spread = jax.random.uniform(amount_key, (5,), minval=-1, maxval=1)
    axes = image.ndim - 1
    if flip:  # a volume's first axis runs from left to right
        image = jnp.where(mirror > 0, image[::-1] if axes == 3 else image[:, ::-1], image)
    if (rotate or zoom) and axes == 3:
        angles = jnp.deg2rad(rotate) * jax.random.uniform(
            jax.random.fold_in(key, 4), (3,), minval=-1
        )
        image = _warp_volume(image, angles, 1 + scale * zoom, fill, order, spacing)
    elif rotate or zoom:
        image = warp(image, jnp.deg2rad(angle * rotate), 1 + scale * zoom, fill, order=order)
    if shift:
        mode = "constant" if fill == "zero" else "edge"
        padded = jnp.pad(image, [*[(shift, shift)] * axes, (0, 0)], mode)
        corner = jax.random.randint(shift_key, (axes,), 0, 2 * shift + 1)
        image = lax.dynamic_slice(padded, (*corner, jnp.zeros_like(corner[0])), image.shape)
    if brightness or contrast:
        image += (image - image.mean()) * spread * contrast + light * brightness
    if noise:
        image += noise * jax.random.normal(jax.random.fold_in(key, 2), image.shape)
    if erase:
        box = _random_box(jax.random.fold_in(key, 3), image.shape, erase)
        image = jnp.where(box, 0 if fill == "zero" else image.mean(), image)
    return jnp.clip(image, 0, 1) if bounded and (brightness or contrast or noise) else image


def _random_box(key: Array, shape: tuple[int, ...], largest: float) -> Array:
    """Marks a box anywhere in an image. Each of its sides is up to `largest` of the image's."""
    sizes, corners = jax.random.uniform(key, (2, len(shape) - 1))
    spans = []
    for side, size, corner in zip(shape[:-1], sizes * largest, corners, strict=True):
        length = jnp.ceil(size * side)
        offsets = jnp.arange(side, dtype=jnp.float32) - jnp.floor(corner * (side - length + 1))
        spans.append((offsets >= 0) & (offsets < length))
    return reduce(jnp.logical_and, jnp.meshgrid(*spans, indexing="ij", sparse=True))[..., None]


def augment_mask(key: Array, mask: Array, **amounts: Any) -> Array:
    """Moves a mask as `augment` moves its image. Blank pixels that come into view are ignored."""
    moves = {name: x for name, x in amounts.items() if name not in OF_VALUES}
    moved = augment(key, mask[..., None].astype(jnp.float32) - IGNORED, order=0, **moves)
    return (moved[..., 0] + IGNORED).astype(mask.dtype)


def augment_signal(
    key: Array,
    signal: Image,
    *,
    shift: int = 0,
    slide: float = 0,
    zoom: float = 0,
    flip: bool = False,
    fill: str = "zero",
    **of_values: Any,
) -> Image:
    """Moves, stretches and reverses a signal in time, and changes its values as `augment` does.

    It moves by up to `shift` samples plus the share `slide` of its length. Stretching dulls the
    highest frequencies, so half of all signals are spared it, and the network meets those too.
    """
    time_key, value_key = jax.random.split(key)
    move, scale, mirror = jax.random.uniform(time_key, (3,), minval=-1, maxval=1)
    count, scale = len(signal), jnp.where(abs(scale) > 0.5, 2 * scale - jnp.sign(scale), 0)
    if flip:
        signal = jnp.where(mirror > 0, signal[::-1], signal)
    if (reach := shift + round(slide * count)) or zoom:
        middle, moved = (count - 1) / 2, jnp.round(move * (reach + 0.5)).clip(-reach, reach)
        times = (
            (jnp.arange(count, dtype=jnp.float32) - middle) / (1 + scale * zoom) + middle + moved
        )
        mode = "constant" if fill == "zero" else "nearest"
        resample = jax.vmap(lambda series: map_coordinates(series, [times], 1, mode), 1, 1)
        signal = resample(signal[:, 0])[:, None]
    return augment(value_key, signal, bounded=False, **of_values)


def warp(
    image: Image, angle: Array, scale: Array, fill: str, right: Array | int = 0, order: int = 1
) -> Image:
    """Turns clockwise and enlarges about the centre, then moves `right` pixels."""
    middle_row, middle_column = (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
    rows, columns = jnp.indices(image.shape[:2], image.dtype)
    rows, columns = (rows - middle_row) / scale, (columns - (middle_column + right)) / scale
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    source = [cos * rows - sin * columns + middle_row, sin * rows + cos * columns + middle_column]
    mode = "constant" if fill == "zero" else "nearest"
    return jax.vmap(lambda plane: map_coordinates(plane, source, order, mode), 2, 2)(image)


def _warp_volume(
    volume: Image,
    angles: Array,
    scale: Array,
    fill: str,
    order: int,
    spacing: tuple[float, ...] | None,
) -> Image:
    """Turns about each axis in turn, in millimetres, and enlarges about the centre."""
    sides, steps = volume.shape[:3], spacing or (1, 1, 1)
    lines = (
        step * (jnp.arange(side, dtype=jnp.float32) - (side - 1) / 2) / scale
        for side, step in zip(sides, steps, strict=True)
    )
    places = list(jnp.meshgrid(*lines, indexing="ij"))
    for axis, angle in enumerate(angles):
        cos, sin, first, second = jnp.cos(angle), jnp.sin(angle), places[axis - 1], places[axis - 2]
        places[axis - 1], places[axis - 2] = cos * first - sin * second, sin * first + cos * second
    source = [x / step + (side - 1) / 2 for x, step, side in zip(places, steps, sides, strict=True)]
    mode = "constant" if fill == "zero" else "nearest"
    return jax.vmap(lambda own: map_coordinates(own, source, order, mode), 3, 3)(volume)
