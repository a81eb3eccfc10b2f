"""An ordinary convolutional network with max-pooling: the baseline for the capsule models."""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, dense_head, redrawn, scored
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, widen
from capsjax.ops.pooling import max_pool


class CNN(Network):
    """Its scores are probabilities.

    Attributes:
      cnn_channels: of each 5x5 convolution, which 2x2 max-pooling and a ReLU follow.
        A `backbone` takes their place.
      cnn_widths: of the hidden dense layers.
      sigmoid: as for `heads.scored`.
    """

    own_backbone = ("cnn_channels",)

    cnn_channels: tuple[int, ...] = (32, 64)
    cnn_widths: tuple[int, ...] = (128,)
    sigmoid: bool = False

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        return dense_head(self, self._hidden(images, train))

    @nn.nowrap
    def _hidden(self, images: Array, train: bool) -> Array:
        x = self.chosen_backbone(images, train) if self.backbone else self._convolved(images)
        x = x.reshape(x.shape[0], -1)
        for index, width in enumerate(self.cnn_widths):
            x = nn.relu(self.dense(f"hidden_{index}", width)(x))
        return x

    @nn.nowrap
    def _convolved(self, images: Array) -> Array:
        x = self.stem(images)
        for index, channels in enumerate(self.cnn_channels, 1):
            x = self.convolution(f"conv{index}", channels, 5, 1, "SAME")(x)
            odd = [(0, side % 2 * (side > 1)) for side in x.shape[1:-1]]  # a last row counts too
            x = nn.relu(max_pool(jnp.pad(x, ((0, 0), *odd, (0, 0)), constant_values=-jnp.inf)))
        return x


class DecodingCNN(CNN):
    """The CNN with the capsule networks' decoder, to show what the decoder alone adds.

    As in Qin and others (2020), its last layer has `class_dim` numbers for each class. Their sum is
    the class's logit, and the decoder takes them as it would a class capsule.
    """

    class_dim: int = 16
    decoder: bool = True
    decoder_widths: tuple[int, ...] = DECODER_WIDTHS
    decoder_max_side: int | None = DECODER_MAX_SIDE

    @nn.compact
    def __call__(
        self, images: Array, labels: Array | None = None, *, train: bool = False
    ) -> Output:
        x = self.dense("classes", self.num_classes * self.class_dim)(self._hidden(images, train))
        groups = widen(x).reshape(x.shape[0], self.num_classes, self.class_dim)
        output = scored(self, groups.sum(-1))
        drawn_from = Capsules(groups, output.scores)
        return replace(output, reconstructions=redrawn(self, drawn_from, images, labels))
