"""The network of "Dynamic Routing Between Capsules" (Sabour, Frosst and Hinton 2017)."""

from typing import Any

import flax.linen as nn
from jax import Array

from capsjax.layers import PrimaryCapsules
from capsjax.layers.convolution import Convolution, Deferred
from capsjax.layers.routed import Routing, make_rule
from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, capsule_head
from capsjax.models.output import Output
from capsjax.ops.windows import Size


class CapsNet(Network):
    """Conv1, PrimaryCaps, class capsules and a decoder. The defaults are the paper's.

    `Network` describes the other arguments.

    Attributes:
      conv_channels, conv_kernel, conv_stride: of Conv1, whose place a `backbone` takes.
      padding: of both convolutions, "VALID" or "SAME".
      primary_types, primary_dim, primary_kernel, primary_stride: of PrimaryCaps.
      normalise_primary: keeps PrimaryCaps from saturating, as `PrimaryCapsules` describes.
      share_weights: gives all positions of a primary type the same W in the class layer.
      routing: a rule's name, its class, or an instance.
      num_iterations, leaky, stop_gradient, routing_bias: options of the rule, as in
        `capsjax.routing`. None leaves the rule its own, which for dynamic routing are the paper's.
      official_init: the initialisation and PrimaryCaps scaling of the authors' released code.
      class_dim: numbers in a class capsule.
      decoder: whether to reconstruct the images.
      decoder_widths, decoder_max_side: as in `Decoder`.
    """

    own_backbone = "conv_channels", "conv_kernel", "conv_stride"

    conv_channels: int = 256
    conv_kernel: Size = 9
    conv_stride: Size = 1
    padding: str = "VALID"
    primary_types: int = 32
    primary_dim: int = 8
    primary_kernel: Size = 9
    primary_stride: Size = 2
    official_init: bool = False
    normalise_primary: bool = False
    share_weights: bool = False
    routing: Routing = "dynamic"
    num_iterations: int | None = None
    leaky: bool | None = None
    stop_gradient: bool | None = None
    routing_bias: bool | None = None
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
        """Classifies and reconstructs `images`, (batch, height, width, channels) in [0, 1].

        `labels` choose the capsules to reconstruct from; without them it is the predicted class.
        `internals` adds the primary capsules, votes and couplings. `train` is for BatchNorm
        and dropout, which the paper's network has neither of.
        """
        features: Array | Deferred
        second = self.window(self.primary_kernel, self.primary_stride)
        if self.backbone is None:
            first = self.window(self.conv_kernel, self.conv_stride)
            options = self.shared | self._official(0.05)
            conv1 = Convolution(self.conv_channels, *first, self.padding, name="conv1", **options)
            x = self.stem(images, self.padding, first, second)
            features = conv1.deferred_relu(x)  # stands for relu(conv1(x))
        else:
            features = self.chosen_backbone(images, train)
        primary = PrimaryCapsules(
            num_types=self.primary_types,
            dim=self.primary_dim,
            kernel_size=second[0],
            stride=second[1],
            padding=self.padding,
            scale=1 / self.primary_types if self.official_init else 1.0,
            normalise=self.normalise_primary,
            name="primary",
            **self.shared | self._official(0.1),
        )(features, train=train)
        inits = self._official(0.1)
        rule = make_rule(
            self.routing,
            num_iterations=self.num_iterations,
            leaky=self.leaky,
            stop_gradient=self.stop_gradient,
            use_bias=self.routing_bias,
            bias_init=inits.get("bias_init"),
        )
        own: Any = {"routing": rule, "share_weights": self.share_weights}
        return capsule_head(self, primary, images, labels, internals, inits, **own)

    @nn.nowrap
    def _official(self, stddev: float) -> dict[str, Any]:
        """Gives the initialisers of the authors' code, if they are asked for."""
        if not self.official_init:
            return {}
        return {
            "kernel_init": nn.initializers.truncated_normal(stddev),
            "bias_init": nn.initializers.constant(0.1),
        }
