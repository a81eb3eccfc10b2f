"""The sliding windows of a convolutional capsule layer, and the softmax across them."""

from dataclasses import dataclass
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float


@dataclass(frozen=True)
class Windows:
    """Square windows slide over a `grid` of children that is padded already.

    Within a window, children are ordered by row, then column, then type.
    """

    grid: tuple[int, int]
    size: int
    stride: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Counts the rows and columns of parents."""
        return tuple((side - self.size) // self.stride + 1 for side in self.grid)

    def gather(self, x: Float[Array, "batch height width types ..."]) -> Array:
        """Collects each window's children as (batch, rows, columns, size² × types, ...)."""
        (down, across), step = self._spans(), self.stride
        taps = [x[:, i : i + down : step, j : j + across : step] for i, j in self._taps()]
        return jnp.concatenate(taps, 3)

    def softmax(
        self, logits: Float[Array, "batch rows columns children parents"], leaky: bool = False
    ) -> Array:
        """Normalises over every parent that a child reaches, at whichever position."""
        # The first logits are all 0. Without the barrier, XLA takes seconds to fold this away.
        tops = lax.optimization_barrier(lax.stop_gradient(logits)).max(-1)
        tops = reduce(jnp.maximum, self._spread(tops, -jnp.inf))
        tops = self.gather(jnp.maximum(tops, 0) if leaky else tops)
        weights = jnp.exp(logits - tops[..., None])
        totals = self.gather(reduce(jnp.add, self._spread(weights.sum(-1), 0)))
        return weights / (totals + jnp.exp(-tops) if leaky else totals)[..., None]

    def _spread(self, x: Float[Array, "batch rows columns children"], fill: float) -> list[Array]:
        """Undoes `gather`: puts the values of each place in the window back on the grid."""
        spread = []
        for corner, part in zip(self._taps(), jnp.split(x, self.size**2, 3), strict=True):
            sides = zip(corner, self._spans(), self.grid, strict=True)
            pads = [(at, side - at - span, self.stride - 1) for at, span, side in sides]
            spread.append(lax.pad(part, jnp.array(fill, x.dtype), [(0, 0, 0), *pads, (0, 0, 0)]))
        return spread

    def _taps(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.size) for j in range(self.size)]

    def _spans(self) -> list[int]:
        return [(count - 1) * self.stride + 1 for count in self.shape]
