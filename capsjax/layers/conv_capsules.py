"""A capsule layer in which children vote only for the parents near them."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from capsjax.errors import CapsjaxError
from capsjax.layers.convolution import check_window
from capsjax.layers.links import Links
from capsjax.layers.routed import RoutedLayer
from capsjax.ops.capsules import Capsules
from capsjax.ops.windows import Windows


class ConvCapsules(RoutedLayer):
    """Routes each window of a grid to the parents at one position. All windows share W.

    A child divides itself among all the parents that it reaches, so parents at different positions
    compete for it. Takes `Capsules`, or bare poses, on a grid (batch, height, width, types, k).
    Gives `Capsules` with poses (batch, rows, columns, num_types, dim). `RoutedLayer` describes
    the other keyword arguments.

    Attributes:
      num_types, dim: parents at each position, and the numbers in each.
      kernel_size, stride, padding: of the windows. "SAME" pads with inactive children of pose 0.
    """

    num_types: int = 16
    dim: int = 16
    kernel_size: int = 3
    stride: int = 1
    padding: str = "VALID"

    @nn.nowrap
    def _links(self, children: Capsules) -> Links:
        if children.poses.ndim != 5:
            raise CapsjaxError(
                f"Poses have shape {children.poses.shape}. Pass (batch, height, width, types, dim)."
            )
        _, height, width, types, k = children.poses.shape
        size, stride = self.kernel_size, self.stride
        check_window((height, width), size, self.padding)
        pads = lax.padtype_to_pads(
            (height, width), (size,) * 2, (stride,) * 2, self.padding.upper()
        )
        windows = Windows((height + sum(pads[0]), width + sum(pads[1])), size, stride)
        poses, activations = (
            windows.gather(jnp.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.ndim - 3)])) for x in children
        )
        positions = math.prod(windows.shape)
        overlap = max(1, positions * size**2 / math.prod(windows.grid))  # thins the couplings
        weights = self._weights(size**2 * types, self.num_types, k, self.dim, overlap)
        per_parent = height * width * types / (positions * self.num_types)
        return Links(poses, activations, weights, per_parent, windows=windows)
