"""A capsule layer in which children vote only for the parents near them."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from capsjax.layers.convolution import check_window
from capsjax.layers.links import Links
from capsjax.layers.routed import RoutedLayer, grid_shape
from capsjax.ops.capsules import Capsules
from capsjax.ops.windows import Size, Windows, each_axis


class ConvCapsules(RoutedLayer):
    """Routes each window of a grid to the parents at one position. All windows share W.

    A child divides itself among all the parents that it reaches, so parents at different positions
    compete for it. Takes `Capsules`, or bare poses, on a grid (batch, height, width, types, k).
    Gives `Capsules` with poses (batch, rows, columns, num_types, dim). `RoutedLayer` describes
    the other keyword arguments.

    Attributes:
      num_types, dim: parents at each position, and the numbers in each.
      kernel_size, stride, padding: of the windows. The first two are one number, or one for
        each axis of the grid, which may have one, two or three.
        "SAME" pads with inactive children of pose 0.
    """

    num_types: int = 16
    dim: int = 16
    kernel_size: Size = 3
    stride: Size = 1
    padding: str = "VALID"

    @nn.nowrap
    def _links(self, children: Capsules) -> Links:
        sides, types, k = grid_shape(children)
        size, stride = (each_axis(x, len(sides)) for x in (self.kernel_size, self.stride))
        check_window(sides, size, self.padding)
        pads = lax.padtype_to_pads(sides, size, stride, self.padding.upper())
        windows = Windows(tuple(x + sum(y) for x, y in zip(sides, pads, strict=True)), size, stride)
        poses, activations = (
            windows.gather(jnp.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.ndim - 1 - len(sides))]))
            for x in children
        )
        positions = math.prod(windows.shape)
        overlap = max(
            1, positions * math.prod(size) / math.prod(windows.grid)
        )  # thins the couplings
        weights = self._weights(math.prod(size) * types, self.num_types, k, self.dim, overlap)
        per_parent = math.prod(sides) * types / (positions * self.num_types)
        return Links(poses, activations, weights, per_parent, windows=windows)
