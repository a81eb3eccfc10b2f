"""A capsule layer in which every child votes for every parent."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.layers.links import Links
from capsjax.layers.routed import RoutedLayer
from capsjax.ops.capsules import Capsules


class DenseCapsules(RoutedLayer):
    """One matrix for each (child, parent), then routing: by default, dynamic.

    Takes `Capsules`, or bare poses (batch, ..., k). Gives `Capsules` with poses
    (batch, num_capsules, dim). `RoutedLayer` describes the other keyword arguments.

    Attributes:
      num_capsules, dim: how many parents, and the numbers in each.
      share_weights: for a grid of children. All positions share one W for each type of child.
      add_coordinates: shares W in the same way, and each child's row and
        column, scaled to [0, 1], are added to the first two numbers of its votes.
    """

    num_capsules: int = 10
    dim: int = 16
    add_coordinates: bool = False
    share_weights: bool = False

    @nn.nowrap
    def _links(self, children: Capsules) -> Links:
        shape = children.poses.shape
        if len(shape) < 3:
            raise CapsjaxError(f"Poses have shape {shape}. Pass (batch, children, dim).")
        poses, activations = children.flatten()
        count = poses.shape[1]
        coordinates = self._coordinates(shape) if self.add_coordinates else None
        if self.share_weights and len(shape) < 4:
            raise CapsjaxError(
                f"Poses of shape {shape} have no positions to share W. "
                "Pass a grid (batch, rows, columns, types, k)."
            )
        rows = shape[-2] if self.add_coordinates or self.share_weights else count
        weights = self._weights(rows, self.num_capsules, shape[-1], self.dim, (rows / count) ** 0.5)
        return Links(poses, activations, weights, count / self.num_capsules, coordinates)

    @nn.nowrap
    def _coordinates(self, shape: tuple[int, ...]) -> Array:
        axes = len(shape) - 3
        if not 1 <= axes <= self.dim:
            raise CapsjaxError(
                f"Coordinates cannot be added from poses of shape {shape} to {self.dim} numbers. "
                "Pass a grid (batch, rows, columns, types, k), and a dim of at least its axes."
            )
        centres = (np.indices(shape[1:-1])[:axes].reshape(axes, -1).T + 0.5) / shape[1:-2]
        return jnp.asarray(np.pad(centres, ((0, 0), (0, self.dim - axes))), jnp.float32)
