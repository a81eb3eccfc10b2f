"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021)."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.layers.routed import Routing
from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, capsule_head
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, exponential_squash, length


class EfficientCapsNet(Network):
    """Four convolutions with BatchNorm, and a depthwise one as large as what they leave.

    A `backbone` and a 1x1 convolution may take the place of the four. `CapsNet` describes the
    other arguments.

    Attributes:
      primary_types, primary_dim: the primary capsules, which all lie at one position.
    """

    padding: str = "VALID"
    primary_types: int = 16
    primary_dim: int = 8
    routing: Routing = "attention"
    class_dim: int = 16
    decoder: bool = True
    decoder_widths: tuple[int, ...] = DECODER_WIDTHS
    decoder_max_side: int | None = DECODER_MAX_SIDE

    @nn.compact
    def __call__(
        self,
        images: Array,
        labels: Array | None = None,
        *,
        train: bool = False,
        internals: bool = False,
    ) -> Output:
        layers = [(32, 5, 1), (64, 3, 1), (64, 3, 1), (self.primary_types * self.primary_dim, 3, 2)]
        if self.backbone is None:
            x = self.stem(images, self.padding, *(layer[1:] for layer in layers))
        else:
            x, layers = self.chosen_backbone(images, train), [(layers[-1][0], 1, 1)]
        for index, layer in enumerate(layers, 1):
            x = nn.relu(self.convolution(f"conv{index}", *layer, self.padding)(x))
            x = self.batch_norm(f"norm{index}", train)(x)

        init = nn.initializers.normal(math.prod(x.shape[1:-1]) ** -0.5)
        kernel = self.param("depthwise_kernel", init, x.shape[1:], self.param_dtype)
        bias = self.param("depthwise_bias", nn.initializers.zeros, x.shape[-1:], self.param_dtype)
        x = jnp.sum(x * kernel[None], tuple(range(1, x.ndim - 1))) + bias[None]
        poses = exponential_squash(x.reshape(-1, 1, 1, self.primary_types, self.primary_dim))
        primary = Capsules(poses, length(poses))
        return capsule_head(self, primary, images, labels, internals)
