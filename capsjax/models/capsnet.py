"""The network of "Dynamic Routing Between Capsules" (Sabour, Frosst and Hinton 2017)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers import Decoder, DenseCapsules, PrimaryCapsules
from capsjax.layers.convolution import Convolution
from capsjax.layers.dense import vote_init
from capsjax.models.output import Output


class CapsNet(nn.Module):
    """Conv1, PrimaryCaps, class capsules and a decoder. The defaults are the paper's.

    Attributes:
      num_classes: how many class capsules.
      num_iterations, leaky, stop_gradient: as in `capsjax.routing`.
      routing_bias: learns a bias for each class capsule.
      stem_channels: for large images, one 3x3 stride-2 convolution each, ahead of Conv1.
      conv_channels, conv_kernel, conv_stride: of Conv1.
      primary_types, primary_dim, primary_kernel, primary_stride: of PrimaryCaps.
      padding: of Conv1 and PrimaryCaps, "VALID" or "SAME".
      class_dim: numbers in a class capsule.
      decoder: whether to reconstruct the images.
      decoder_widths, decoder_max_side: as in `Decoder`.
      official_init: the initialisation and PrimaryCaps scaling of the authors' released code.
      fast: True for the fast path, False for the plain one, None for fast on a CPU only.
        Both use the same parameters. Only the plain path has forward-mode derivatives.
      dtype: of the computation. Squash and softmax stay in float32.
    """

    num_classes: int = 10
    num_iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False
    routing_bias: bool = False
    stem_channels: tuple[int, ...] = ()
    conv_channels: int = 256
    conv_kernel: int = 9
    conv_stride: int = 1
    primary_types: int = 32
    primary_dim: int = 8
    primary_kernel: int = 9
    primary_stride: int = 2
    padding: str = "VALID"
    class_dim: int = 16
    decoder: bool = True
    decoder_widths: tuple[int, ...] = (512, 1024)
    decoder_max_side: int | None = None
    official_init: bool = False
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32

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

        `labels` choose the capsules to reconstruct from; without them it is the longest.
        `internals` adds the primary capsules, votes and couplings. `train` has no effect here.
        """
        self._check(images)
        shared: dict[str, Any] = {"fast": self.fast, "dtype": self.dtype}
        shared["param_dtype"] = self.param_dtype

        x = jnp.asarray(images)
        for index, channels in enumerate(self.stem_channels):
            init = nn.initializers.he_normal()
            x = Convolution(
                channels, 3, 2, "SAME", kernel_init=init, name=f"stem_{index}", **shared
            )(x)
            x = nn.relu(x)
        features = Convolution(
            self.conv_channels,
            self.conv_kernel,
            self.conv_stride,
            self.padding,
            name="conv1",
            **shared,
            **self._official(0.05),
        ).deferred_relu(x)
        primary = PrimaryCapsules(
            self.primary_types,
            self.primary_dim,
            self.primary_kernel,
            self.primary_stride,
            self.padding,
            scale=1 / self.primary_types if self.official_init else 1.0,
            name="primary",
            **shared,
            **self._official(0.1),
        )(features)
        routed = DenseCapsules(
            self.num_classes,
            self.class_dim,
            self.num_iterations,
            self.leaky,
            self.stop_gradient,
            self.routing_bias,
            name="classes",
            **shared,
            # A last layer starts quiet. W must not grow with the classes, or Adam cannot move it.
            **self._official(0.1) or {"kernel_init": vote_init(1.8 / self.num_classes**0.5)},
        )
        capsules, lengths = routed(primary)

        reconstructions = None
        if self.decoder:
            reconstructions = Decoder(
                images.shape[1:],
                self.decoder_widths,
                self.decoder_max_side,
                self.dtype,
                self.param_dtype,
                name="decoder",
                **self._official(0.1),
            )(capsules, labels)
        inner = (primary, *routed.votes_and_couplings(primary)) if internals else ()
        return Output(lengths, capsules, lengths, reconstructions, *inner)

    @nn.nowrap
    def _official(self, stddev: float) -> dict[str, Any]:
        if not self.official_init:
            return {}
        return {
            "kernel_init": nn.initializers.truncated_normal(stddev),
            "bias_init": nn.initializers.constant(0.1),
        }

    @nn.nowrap
    def _check(self, images: Array) -> None:
        if images.ndim != 4:
            raise CapsjaxError(
                f"Images have shape {images.shape}. Pass (batch, height, width, channels)."
            )
        if not jnp.issubdtype(images.dtype, jnp.floating):
            raise CapsjaxError(f"Images are {images.dtype}. Pass floats in [0, 1]: images / 255.")
        smallest = (self.primary_kernel - 1) * self.conv_stride + self.conv_kernel
        smallest = (smallest - 1) * 2 ** len(self.stem_channels) + 1
        if self.padding.upper() == "VALID" and min(images.shape[1:3]) < smallest:
            raise CapsjaxError(
                f"Images of {images.shape[1]}x{images.shape[2]} are too small for this network: "
                f"the smallest size is {smallest}x{smallest}. Enlarge them, use smaller kernels, "
                "or set padding to SAME. (Images are batch, height, width, channels.)"
            )
