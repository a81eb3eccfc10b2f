"""Capsule layers that route at each position on its own, as in SegCaps (LaLonde and Bagci 2018)."""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from capsjax.errors import CapsjaxError
from capsjax.layers.links import Links, RoutingRule
from capsjax.layers.routed import RoutedLayer, grid_shape
from capsjax.ops.capsules import Capsules
from capsjax.ops.kernels.convolution import convolve, convolve_transposed
from capsjax.ops.kernels.sharding import on_each_device
from capsjax.ops.kernels.sums import stored
from capsjax.ops.windows import Size, each_axis


class LocalCapsules(RoutedLayer):
    """Convolves each type of child into one vote for each type of parent, and routes those.

    All types of child share one kernel. A position has as many children as there are types, and
    only its own parents compete for them. So this costs far less than `ConvCapsules`, and suits
    large grids. Takes `Capsules`, or bare poses, on a grid (batch, height, width, types, k). Gives
    `Capsules` with poses (batch, rows, columns, num_types, dim), where rows is height / stride,
    rounded up. `RoutedLayer` describes the other keyword arguments.

    Attributes:
      num_types, dim: parents at each position, and the numbers in each.
      kernel_size, stride: one number, or one for each axis of the grid, which may have one, two or
        three. The grid is padded with poses of 0.
      normalise: holds the kernel of each number of a vote at the size that `gain` gives it. If
        votes grow long in training, each child goes wholly to one parent, and learning slows.
    """

    num_types: int = 4
    dim: int = 16
    kernel_size: Size = 5
    stride: Size = 1
    normalise: bool = False

    @nn.nowrap
    def _links(self, children: Capsules) -> Links:
        sides, types, k = grid_shape(children)
        axes = len(sides)
        if self.matrix:
            raise CapsjaxError(f"{type(self).__name__} has no matrix poses. Leave matrix out.")
        rule, shape = (
            self.make_rule(),
            (*each_axis(self.kernel_size, axes), k, self.num_types * self.dim),
        )
        # With equal couplings, a parent's input then starts `gain` times as long as a child.
        gain = 1 if rule.averages else self.num_types / types**0.5
        spread = gain / (self._taps(axes) * self.dim) ** 0.5
        init = nn.initializers.normal(spread * (1 if self.normalise else self.gain))
        kernel = self.param("kernel", self.kernel_init or init, shape, self.param_dtype)
        if self.normalise:
            sizes = jnp.mean(kernel**2, tuple(range(axes + 1)), keepdims=True)
            kernel *= self.gain * spread * lax.rsqrt(sizes)
        kernel = kernel.astype(self.dtype)

        each = self.num_types, self.dim
        poses = rule.prepare(children.poses).astype(self.dtype)
        votes = _convolved(poses, kernel, self._convolve, each)
        weights = kernel.sum(tuple(range(axes))).reshape(1, k, *each).swapaxes(1, 2)
        poses, activations = (self._at_parents(x, each_axis(self.stride, axes)) for x in children)
        return Links(poses, activations, weights, types / self.num_types, convolved=votes)

    @nn.nowrap
    def _apply_rule(self, rule: RoutingRule, links: Links) -> tuple[Capsules, Array | None]:
        """Routes all positions as one batch, since LiteRT cannot multiply arrays of more axes."""
        grid, names = links.poses.shape[:-2], ("poses", "activations", "convolved")
        arrays = {name: getattr(links, name) for name in names}
        flat = {name: x.reshape(-1, *x.shape[len(grid) :]) for name, x in arrays.items()}
        parents, couplings = super()._apply_rule(rule, dataclasses.replace(links, **flat))
        if couplings is not None:
            couplings = couplings.reshape(len(couplings), *grid, *couplings.shape[2:])
        return Capsules(*(x.reshape(*grid, *x.shape[1:]) for x in parents)), couplings

    @nn.nowrap
    def _taps(self, axes: int) -> float:
        """Counts the children of one type that add up to each vote."""
        return math.prod(each_axis(self.kernel_size, axes))

    @nn.nowrap
    def _convolve(self, maps: Array, kernel: Array) -> Array:
        return convolve(maps, kernel, stride=self.stride, padding="SAME", fast=self.fast)

    @nn.nowrap
    def _at_parents(self, grid: Array, strides: tuple[int, ...]) -> Array:
        return grid[:, *(slice(None, None, stride) for stride in strides)]


@on_each_device
def _convolved(
    poses: Array, kernel: Array, convolve: Callable[..., Array], each: tuple[int, int]
) -> Array:
    """Gives the votes, (batch, *grid, types, *each), from one map for each type of child."""
    # The grid's axes are joined while the types move, since LiteRT cannot transpose more.
    batch, *sides, types, k = poses.shape
    maps = poses.reshape(batch, -1, types, k).swapaxes(1, 2).reshape(-1, *sides, k)
    votes = convolve(maps, kernel)
    by_type = votes.reshape(batch, types, -1, math.prod(each)).swapaxes(0, 1)
    by_type = stored(by_type.reshape(types, -1, *each))
    return jnp.moveaxis(by_type, 0, 1).reshape(batch, *votes.shape[1:-1], types, *each)


class UpCapsules(LocalCapsules):
    """Does as `LocalCapsules` by a transposed convolution, so the grid grows `stride` times."""

    kernel_size: Size = 4
    stride: Size = 2

    @nn.nowrap
    def _taps(self, axes: int) -> float:
        return super()._taps(axes) / math.prod(each_axis(self.stride, axes))

    @nn.nowrap
    def _convolve(self, maps: Array, kernel: Array) -> Array:
        return convolve_transposed(maps, kernel, stride=self.stride, fast=self.fast)

    @nn.nowrap
    def _at_parents(self, grid: Array, strides: tuple[int, ...]) -> Array:
        for axis, stride in enumerate(strides, 1):
            grid = grid.repeat(stride, axis)
        return grid
