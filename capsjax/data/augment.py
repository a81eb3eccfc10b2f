"""Random changes to one training image, inside the jitted step."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float

Image = Float[Array, "height width channels"]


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
    fill: str = "zero",
) -> Image:
    """Each amount is the largest change either way: whole pixels, degrees, or a fraction.

    `fill` is what comes into view at the border: "zero", or "edge" for the nearest pixel.
    """
    shift_key, amount_key = jax.random.split(key)
    angle, scale, mirror, light, spread = jax.random.uniform(amount_key, (5,), minval=-1, maxval=1)
    if flip:
        image = jnp.where(mirror > 0, image[:, ::-1], image)
    if rotate or zoom:
        image = warp(image, jnp.deg2rad(angle * rotate), 1 + scale * zoom, fill)
    if shift:
        mode = "constant" if fill == "zero" else "edge"
        padded = jnp.pad(image, ((shift, shift), (shift, shift), (0, 0)), mode)
        row, column = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
        image = lax.dynamic_slice(padded, (row, column, jnp.zeros_like(row)), image.shape)
    if brightness or contrast:
        image += (image - image.mean()) * spread * contrast + light * brightness
        image = jnp.clip(image, 0, 1)
    return image


def warp(image: Image, angle: Array, scale: Array, fill: str, right: Array | int = 0) -> Image:
    """Turns clockwise and enlarges about the centre, then moves `right` pixels. It is bilinear."""
    middle_row, middle_column = (image.shape[0] - 1) / 2, (image.shape[1] - 1) / 2
    rows, columns = jnp.indices(image.shape[:2], image.dtype)
    rows, columns = (rows - middle_row) / scale, (columns - (middle_column + right)) / scale
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    source = [cos * rows - sin * columns + middle_row, sin * rows + cos * columns + middle_column]
    mode = "constant" if fill == "zero" else "nearest"
    return jax.vmap(lambda plane: map_coordinates(plane, source, 1, mode), 2, 2)(image)
