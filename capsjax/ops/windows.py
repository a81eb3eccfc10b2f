"""The sliding windows of a convolutional capsule layer, and the softmax across them."""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.kernels.sums import repeated, total

Size = int | tuple[int, ...]  # one number for all axes, or one for each


def each_axis(size: Size, axes: int) -> tuple[int, ...]:
    if np.size(size) not in (1, axes):
        raise CapsjaxError(f"The size {size} is not for {axes} axes. Give one number, or {axes}.")
    return tuple(np.broadcast_to(size, axes).tolist())


def both_axes(size: Size) -> tuple[int, int]:
    rows, columns = each_axis(size, 2)
    return rows, columns


@dataclass(frozen=True)
class Windows:
    """Windows slide over a `grid` of children that is padded already.

    Within a window, children are ordered by row, then column, then type.
    """

    grid: tuple[int, ...]
    size: Size
    stride: Size

    @property
    def _sizes(self) -> tuple[int, ...]:
        return each_axis(self.size, len(self.grid))

    @property
    def _strides(self) -> tuple[int, ...]:
        return each_axis(self.stride, len(self.grid))

    @property
    def shape(self) -> tuple[int, ...]:
        """Counts the rows and columns of parents."""
        axes = zip(self.grid, self._sizes, self._strides, strict=True)
        return tuple((side - size) // stride + 1 for side, size, stride in axes)

    def gather(self, x: Float[Array, "batch ..."]) -> Array:
        """Collects each window's children, (batch, *grid, types, ...), along the axis of types."""

        def tap(corner: tuple[int, ...]) -> Array:
            axes = zip(corner, self._spans(), self._strides, strict=True)
            return x[:, *(slice(at, at + span, stride) for at, span, stride in axes)]

        return jnp.concatenate(list(map(tap, self._taps())), 1 + len(self.grid))

    def softmax(
        self, logits: Float[Array, "batch *grid children parents"], leaky: bool = False
    ) -> Array:
        """Normalises over every parent that a child reaches, at whichever position."""
        parents = logits.shape[-1]
        # The first logits are all 0. Without the barrier, XLA takes seconds to fold this away.
        tops = lax.optimization_barrier(lax.stop_gradient(logits)).max(-1)
        tops = reduce(jnp.maximum, self._spread(tops, -jnp.inf))
        tops = self.gather(jnp.maximum(tops, 0) if leaky else tops)
        weights = jnp.exp(logits - repeated(tops, -1, parents))
        totals = self.gather(reduce(jnp.add, self._spread(total(weights, -1), 0)))
        return weights * repeated(1 / (totals + jnp.exp(-tops) if leaky else totals), -1, parents)

    def _spread(self, x: Float[Array, "batch *grid children"], fill: float) -> list[Array]:
        """Undoes `gather`: puts the values of each place in the window back on the grid."""
        spread = []
        for corner, part in zip(self._taps(), jnp.split(x, len(self._taps()), -1), strict=True):
            sides = zip(corner, self._spans(), self.grid, self._strides, strict=True)
            pads = [(at, side - at - span, stride - 1) for at, span, side, stride in sides]
            spread.append(lax.pad(part, jnp.array(fill, x.dtype), [(0, 0, 0), *pads, (0, 0, 0)]))
        return spread

    def _taps(self) -> list[tuple[int, ...]]:
        return list(product(*map(range, self._sizes)))

    def _spans(self) -> list[int]:
        axes = zip(self.shape, self._strides, strict=True)
        return [(count - 1) * stride + 1 for count, stride in axes]
