"""What a capsule is: a pose vector whose length is a probability."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float


class Capsules(NamedTuple):
    """What one capsule layer hands to the next. A grid keeps its (rows, columns, types) axes."""

    poses: Float[Array, "batch *capsules dim"]
    activations: Float[Array, "batch *capsules"]

    def flatten(self) -> "Capsules":
        """The same capsules in one axis, ordered by row, then column, then type."""
        batch, dim = self.poses.shape[0], self.poses.shape[-1]
        return Capsules(self.poses.reshape(batch, -1, dim), self.activations.reshape(batch, -1))


def widen(x: ArrayLike) -> Array:
    """`x` in float32, or as it is if it is float64."""
    x = jnp.asarray(x)
    return x if x.dtype == jnp.float64 else x.astype(jnp.float32)


def length(x: ArrayLike, axis: int = -1, keepdims: bool = False) -> Array:
    """Euclidean length in at least float32, with gradient 0 (not NaN) at the origin."""
    squared = jnp.sum(jnp.square(widen(x)), axis, keepdims=keepdims)
    zero = squared == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def squash(x: ArrayLike, axis: int = -1) -> Array:
    """Shrinks each vector along `axis` to a length below 1, keeping its direction.

    Equation 1 of Sabour, Frosst and Hinton (2017): v = |s|² / (1 + |s|²) · s / |s|.
    It is computed and returned in at least float32.

    >>> print(squash(jnp.array([0.0, 2.0])))
    [0.  0.8]
    """
    norm = length(x, axis, keepdims=True)
    return widen(x) * (norm / (1 + norm * norm))


def exponential_squash(x: ArrayLike) -> Array:
    """Efficient-CapsNet's squash, (1 - e^-|s|) · s / |s|, which leaves short vectors alone."""
    norm = jnp.maximum(length(x, keepdims=True), 1e-10)
    return widen(x) * (-jnp.expm1(-norm) / norm)


def layer_norm(x: ArrayLike) -> Array:
    """Each pose shifted and scaled to mean 0 and variance 1."""
    centred = widen(x) - jnp.mean(widen(x), -1, keepdims=True)
    return centred * lax.rsqrt(jnp.mean(jnp.square(centred), -1, keepdims=True) + 1e-5)
