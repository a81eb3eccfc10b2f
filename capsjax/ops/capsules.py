"""What a capsule is: a pose vector whose length is a probability."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.kernels.sums import repeated, stored, total


class Capsules(NamedTuple):
    """One capsule layer hands this to the next. A grid keeps its (rows, columns, types) axes."""

    poses: Float[Array, "batch *capsules dim"]
    activations: Float[Array, "batch *capsules"]

    def flatten(self) -> "Capsules":
        """Puts the capsules in one axis, ordered by row, then column, then type."""
        batch, dim = self.poses.shape[0], self.poses.shape[-1]
        return Capsules(self.poses.reshape(batch, -1, dim), self.activations.reshape(batch, -1))


def widen(x: ArrayLike) -> Array:
    """Converts `x` to float32, unless it is float64 already."""
    x = jnp.asarray(x)
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def length(x: ArrayLike, axis: int = -1) -> Array:
    """Returns Euclidean lengths in at least float32. The gradient at the origin is 0, not NaN."""
    squared = total(jnp.square(widen(x)), axis)
    zero = squared == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def squash(x: ArrayLike, axis: int = -1) -> Array:
    """Shrinks each vector along `axis` to a length below 1, keeping its direction.

    It computes v = |s|² / (1 + |s|²) · s / |s| in at least float32. This is Equation 1 of Sabour,
    Frosst and Hinton (2017), https://arxiv.org/abs/1710.09829.

    >>> print(squash(jnp.array([0.0, 2.0])))
    [0.  0.8]
    """
    x = stored(widen(x))
    norm = length(x, axis)
    return stored(x * repeated(norm / (1 + norm * norm), axis, x.shape[axis]))


def exponential_squash(x: ArrayLike) -> Array:
    """Applies Efficient-CapsNet's squash, (1 - e^-|s|) · s / |s|. Short vectors barely change."""
    x = widen(x)
    norm = jnp.maximum(length(x), 1e-10)  # avoids 0 / 0; the factor is 1 here
    return x * repeated(-jnp.expm1(-norm) / norm, -1, x.shape[-1])


def layer_norm(x: ArrayLike, epsilon: float = 1e-5) -> Array:
    """Gives each pose a mean of 0 and a variance of 1. The default epsilon is PyTorch's."""
    x = widen(x)
    dim = x.shape[-1]
    centred = x - repeated(total(x, -1) / dim, -1, dim)
    return centred * repeated(lax.rsqrt(total(jnp.square(centred), -1) / dim + epsilon), -1, dim)
