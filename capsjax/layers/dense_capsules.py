"""A capsule layer in which every child votes for every parent."""

import dataclasses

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

    A call's `mask` has a boolean for each child, (batch, ...). Those marked False are padding:
    whatever they hold, they change no output, and get no gradient and no coupling.

    Attributes:
      num_capsules, dim: how many parents, and the numbers in each.
      share_weights: on a grid, all positions share one W for each type of child. Children of
        shape (batch, children, k) are a set: they all share one W, and may be of any number.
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
        is_set = self.share_weights and len(shape) == 3
        rows = 1 if is_set else shape[-2] if self.add_coordinates or self.share_weights else count
        count = max(count, 1)
        weights = self._weights(rows, self.num_capsules, shape[-1], self.dim, (rows / count) ** 0.5)
        return Links(
            poses, activations, weights, count / self.num_capsules, coordinates, is_set=is_set
        )

    @nn.nowrap
    def _masked_links(self, children: Capsules, mask: Array) -> Links:
        mask = mask.reshape(mask.shape[0], -1)
        per_parent = jnp.maximum(mask.sum(1, jnp.float32, keepdims=True), 1) / self.num_capsules
        return dataclasses.replace(self._links(children), mask=mask, children_per_parent=per_parent)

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
