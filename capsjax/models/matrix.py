"""The network of "Matrix Capsules with EM Routing" (Hinton, Sabour and Frosst 2018)."""

from typing import Any

import flax.linen as nn
from jax import Array

from capsjax.layers import ConvCapsules
from capsjax.layers.convolution import Convolution
from capsjax.layers.routed import Routing, as_capsules, make_rule
from capsjax.layers.standardiser import Standardiser, device_axis, with_offset
from capsjax.models.base import Network
from capsjax.models.heads import DECODER_MAX_SIDE, DECODER_WIDTHS, capsule_head
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, squash, widen
from capsjax.ops.windows import Size


class MatrixCapsNet(Network):
    """A convolution, primary capsules, convolutional capsules, and class capsules with coordinate
    addition. Every pose is a square matrix of `class_dim` numbers.

    Attributes:
      conv_channels, conv_kernel, conv_stride: of the convolution, whose place a `backbone` takes.
      primary_types: capsules that a 1x1 convolution makes at each position.
      capsule_types: of each 3x3 convolutional capsule layer. The first has stride 2.
      normalise_primary: standardises the primary poses and logits over the batch. For a rule that
        sums its votes, the poses are then squashed, and their lengths are the activations.
      add_coordinates: in the class layer, which shares W across positions either way. None adds
        them only if the rule averages its votes. Summed, they can saturate every class.
    """

    own_backbone = "conv_channels", "conv_kernel", "conv_stride"

    conv_channels: int = 64
    conv_kernel: Size = 5
    conv_stride: Size = 2
    padding: str = "VALID"
    primary_types: int = 8
    capsule_types: tuple[int, ...] = (16, 16)
    normalise_primary: bool = False
    add_coordinates: bool | None = None
    routing: Routing = "em"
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
        first = self.conv_kernel, self.conv_stride
        windows = [(3, 1 if index else 2) for index in range(len(self.capsule_types))]
        if self.backbone is None:
            x = self.stem(images, self.padding, first, *windows)
            x = nn.relu(self.convolution("conv1", self.conv_channels, *first, self.padding)(x))
        else:
            x = self.chosen_backbone(images, train)

        capsules = self._primary(x, train)
        for index, (types, window) in enumerate(zip(self.capsule_types, windows, strict=True)):
            capsules = ConvCapsules(
                types,
                self.class_dim,
                *self.window(*window),
                self.padding,
                matrix=True,
                name=f"capsules_{index}",
                routing=self.routing,
                **self.shared,
            )(capsules)
        options: Any = {
            "matrix": True,
            "share_weights": True,
            "add_coordinates": self.add_coordinates,
        }
        if self.add_coordinates is None:
            options["add_coordinates"] = make_rule(self.routing).averages
        return capsule_head(self, capsules, images, labels, internals, **options)

    @nn.nowrap
    def _primary(self, features: Array, train: bool) -> Capsules:
        channels = self.primary_types * (self.class_dim + 1)
        x = widen(Convolution(channels, 1, name="primary", **self.shared)(features))
        if self.normalise_primary:
            x = Standardiser(not train, axis_name=device_axis(), name="primary_norm")(x)
            x = with_offset(self, x)
        x = x.reshape(*x.shape[:-1], self.primary_types, self.class_dim + 1)
        if self.normalise_primary and not make_rule(self.routing).averages:
            return as_capsules(squash(x[..., :-1] * self.class_dim**-0.5))
        return Capsules(x[..., :-1], nn.sigmoid(x[..., -1]))
