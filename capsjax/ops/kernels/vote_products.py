"""Forms the votes, û_ij = u_i W_ij. Axes: b batch, i child, j parent, k and d their poses."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.capsules import widen
from capsjax.ops.kernels.fast_or_plain import nominal_batch
from capsjax.ops.kernels.sums import repeated, stored, total

Poses = Float[Array, "batch children k"]
Weights = Float[Array, "children parents k d"]

FEW_EXAMPLES = 8  # up to here, plain loops over W cost less than to reorder it for matrix products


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
    """Equals `cast_votes`. In memory the children come first, as the products leave them."""
    batch, (children, parents, k, d) = poses.shape[0], weights.shape
    poses = poses.swapaxes(0, 1)
    if nominal_batch(batch) <= FEW_EXAMPLES:
        # In bfloat16, each addition would round.
        u = repeated(repeated(widen(poses), -1, d), -3, parents)
        votes = total(u * repeated(widen(weights), -4, batch), -2).astype(weights.dtype)
    else:
        votes = poses @ weights.swapaxes(1, 2).reshape(children, k, -1)
    return stored(votes.reshape(children, batch, parents, d)).swapaxes(0, 1)
