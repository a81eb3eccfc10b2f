"""Redraws an image from one class capsule."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers.notes import note
from capsjax.ops.capsules import Capsules, length, widen


class Decoder(nn.Module):
    """Zeroes all capsules but one, then applies ReLU layers and a sigmoid.

    Takes class capsules, or their poses (batch, classes, dim). It keeps the capsule of each
    integer label, or without labels the most active. Labels of (batch,) give
    (batch, *image_shape); labels of (batch, k) give (batch, k, *image_shape).

    Attributes:
      image_shape: (height, width, channels).
      widths: of the hidden layers.
      max_side: if an image's longer side is larger, draws at this size and enlarges the result.
      bounded: False leaves out the sigmoid, for images that do not lie in [0, 1].
    """

    image_shape: tuple[int, ...] = (28, 28, 1)
    widths: tuple[int, ...] = (512, 1024)
    max_side: int | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros
    bounded: bool = True

    @property
    def drawn_shape(self) -> tuple[int, ...]:
        """Of the last layer's picture, before it is enlarged."""
        *sides, channels = self.image_shape
        shrink = min(1, (self.max_side or math.inf) / max(sides))
        return *(max(1, round(side * shrink)) for side in sides), channels

    @nn.compact
    def __call__(self, capsules: Capsules | Array, labels: Array | None = None) -> Array:
        note(self)
        poses, scores = capsules if isinstance(capsules, Capsules) else (capsules, length(capsules))
        batch, classes, dim = poses.shape
        labels = jnp.argmax(scores, -1) if labels is None else jnp.asarray(labels)
        if not jnp.issubdtype(labels.dtype, jnp.integer) or labels.shape[:1] != (batch,):
            raise CapsjaxError(
                f"Labels are {labels.dtype} of shape {labels.shape}. "
                f"Pass integer class indices of shape ({batch},) or ({batch}, k)."
            )
        mask = jax.nn.one_hot(labels.reshape(batch, -1), classes, dtype=poses.dtype)
        x = (mask[..., None] * poses[:, None]).reshape(-1, classes * dim)

        drawn = self.drawn_shape
        for index, features in enumerate(self.widths):
            x = nn.relu(self._dense(features, f"hidden_{index}")(x))
        x = widen(self._dense(math.prod(drawn), "output")(x))
        x = (nn.sigmoid(x) if self.bounded else x).reshape(-1, *drawn)
        if drawn != tuple(self.image_shape):
            x = jax.image.resize(x, (x.shape[0], *self.image_shape), "bilinear")
        return x.reshape(*labels.shape, *self.image_shape)

    @nn.nowrap
    def _dense(self, features: int, name: str) -> nn.Dense:
        return nn.Dense(
            features,
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            kernel_init=self.kernel_init,
            bias_init=self.bias_init,
            name=name,
        )
