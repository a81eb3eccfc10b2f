"""An ordinary convolutional network with max-pooling: the baseline for the capsule models."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.models.base import OrdinaryModel
from capsjax.models.output import Output


class CNN(OrdinaryModel):
    """Its scores are probabilities.

    Attributes:
      cnn_channels: of each 5x5 convolution, which 2x2 max-pooling and a ReLU follow.
      cnn_widths: of the hidden dense layers.
    """

    cnn_channels: tuple[int, ...] = (32, 64)
    cnn_widths: tuple[int, ...] = (128,)

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        x = self._stem(images)
        for index, channels in enumerate(self.cnn_channels, 1):
            x = nn.relu(_max_pool(self._convolution(f"conv{index}", channels, 5, 1, "SAME")(x)))
        x = x.reshape(x.shape[0], -1)
        for index, width in enumerate(self.cnn_widths):
            x = nn.relu(self._dense(f"hidden_{index}", width)(x))
        return self._output(x)


def _max_pool(x: Array) -> Array:
    """Pools 2x2 by a reshape, which spares the CPU the scatter in `nn.max_pool`'s gradient."""
    batch, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), constant_values=-jnp.inf)
    return x.reshape(batch, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels).max((2, 4))
