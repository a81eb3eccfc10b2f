"""Forms the votes, û_ij = u_i W_ij. Axes: b batch, i child, j parent, k and d their poses."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.kernels.fast_or_plain import varying_together

Poses = Float[Array, "batch children k"]
Weights = Float[Array, "children parents k d"]


def cast_votes(poses: Poses, weights: Weights) -> Float[Array, "batch children parents d"]:
    return jnp.einsum("bik,ijkd->bijd", poses, weights)


def cast_votes_fast(poses: Poses, weights: Weights) -> Float[Array, "batch children parents d"]:
    """Equals `cast_votes`, with products that never transpose the votes' gradient g: uᵀg, gWᵀ.

    To transpose g, XLA on a CPU recomputes all of it, one number at a time.
    """
    return _cast(*varying_together(poses, weights))


@jax.custom_vjp
def _cast(poses: Poses, weights: Weights) -> Array:
    return lax.dot_general(poses, weights, (((2,), (2,)), ((1,), (0,)))).swapaxes(0, 1)


def _backward(operands: tuple[Poses, Weights], g: Array) -> tuple[Poses, Weights]:
    poses, weights = operands
    for_weights = lax.dot_general(poses, g, (((0,), (0,)), ((1,), (1,))))  # ikjd
    for_poses = lax.dot_general(g, weights, (((2, 3), (1, 3)), ((1,), (0,))))  # ibk
    return for_poses.swapaxes(0, 1), for_weights.swapaxes(1, 2)


_cast.defvjp(lambda *operands: (_cast(*operands), operands), _backward)
