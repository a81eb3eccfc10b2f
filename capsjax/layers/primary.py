"""The first capsules, made from an ordinary feature map."""

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers.convolution import Convolution, Deferred
from capsjax.layers.standardiser import Standardiser, device_axis, with_offset
from capsjax.ops.capsules import Capsules, length, squash, widen
from capsjax.ops.windows import Size


class PrimaryCapsules(nn.Module):
    """A convolution whose channels at each position are cut into capsules and squashed.

    Takes (batch, height, width, channels). Gives `Capsules` with poses
    (batch, rows, columns, num_types, dim), and their lengths as activations.

    Attributes:
      num_types: capsules at each position.
      dim: numbers in a capsule.
      kernel_size, stride, padding: of the convolution. The first two are one number, or (rows,
        columns). Padding is "VALID" or "SAME".
      scale: multiplies the convolution before its bias.
      normalise: standardises each channel over the batch, and scales it so that a capsule has a
        length of about 1 before the squash and ½ after. Otherwise, training can drive every length
        to 1 and every image to the same capsules. A learned offset follows. As with BatchNorm, call
        it with `train=True` and a mutable "batch_stats" in training.
      fast: False takes the plain path, in place of the one that is tuned for the platform.
    """

    num_types: int = 32
    dim: int = 8
    kernel_size: Size = 9
    stride: Size = 2
    padding: str = "VALID"
    scale: float = 1.0
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    kernel_init: Initializer = nn.initializers.lecun_normal()
    bias_init: Initializer = nn.initializers.zeros
    normalise: bool = False

    @nn.compact
    def __call__(self, features: Array | Deferred, *, train: bool | None = None) -> Capsules:
        if self.normalise and train is None:
            raise CapsjaxError(
                "PrimaryCapsules with normalise=True must be told whether it is training. Pass "
                "train=True or train=False, or under NNX, wrap it with capsjax.layers.to_nnx."
            )
        convolution = Convolution(
            features=self.num_types * self.dim,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            scale=self.scale,
            fast=self.fast,
            dtype=self.dtype,
            param_dtype=self.param_dtype,
            kernel_init=self.kernel_init,
            bias_init=self.bias_init,
        )
        nn.share_scope(self, convolution)
        s = convolution(features)
        if self.normalise:
            norm = Standardiser(not train, axis_name=device_axis(), name="norm")
            s = with_offset(self, norm(widen(s))) * self.dim**-0.5
        poses = squash(s.reshape(*s.shape[:-1], self.num_types, self.dim))
        return Capsules(poses, length(poses))
