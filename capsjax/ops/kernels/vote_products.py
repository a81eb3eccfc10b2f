"""Forms the votes, û_ij = u_i W_ij. Axes: b batch, i child, j parent, k and d their poses."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.kernels.own_gradient import with_own_gradient

Poses = Float[Array, "batch children k"]
Weights = Float[Array, "children parents k d"]


def cast_votes(poses: Poses, weights: Weights) -> Float[Array, "batch children parents d"]:
    return jnp.einsum("bik,ijkd->bijd", poses, weights)


def cast_votes_on_accelerator(
    poses: Poses, weights: Weights
) -> Float[Array, "batch children parents d"]:
    """Equals `cast_votes`, but hands back W's gradient in W's own order.

    Otherwise XLA reorders W and both of Adam's moments to suit the gradient, and then back again.
    """
    return cast_votes(poses, lax.optimization_barrier(weights.ravel()).reshape(weights.shape))


def cast_votes_on_cpu(poses: Poses, weights: Weights) -> Float[Array, "batch children parents d"]:
    """Equals `cast_votes`, with products that never transpose the votes' gradient g: uᵀg, gWᵀ.

    To transpose g, XLA on a CPU recomputes all of it, one number at a time.
    """
    return with_own_gradient(cast_votes, _forward, _backward, poses, weights)


def _forward(poses: Poses, weights: Weights) -> tuple[Array, tuple[Poses, Weights]]:
    votes = lax.dot_general(poses, weights, (((2,), (2,)), ((1,), (0,))))  # ibjd
    return votes.swapaxes(0, 1), (poses, weights)


def _backward(operands: tuple[Poses, Weights], g: Array) -> tuple[Poses, Weights]:
    poses, weights = operands
    for_weights = lax.dot_general(poses, g, (((0,), (0,)), ((1,), (1,))))  # ikjd
    for_poses = lax.dot_general(g, weights, (((2, 3), (1, 3)), ((1,), (0,))))  # ibk
    return for_poses.swapaxes(0, 1), for_weights.swapaxes(1, 2)
