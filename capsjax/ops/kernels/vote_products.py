"""Forms the votes, û_ij = u_i W_ij. Axes: b batch, i child, j parent, k and d their poses."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.capsules import widen
from capsjax.ops.kernels.fast_or_plain import choose, nominal_batch
from capsjax.ops.kernels.sharding import Bilinear, on_each_device
from capsjax.ops.kernels.sums import repeated, stored, total

Poses = Float[Array, "batch children k"]
Weights = Float[Array, "children parents k d"]

FEW_EXAMPLES = 8  # up to here, plain loops over W cost less than to reorder it for matrix products


@on_each_device
def votes_of(poses: Array, weights: Weights, fast: bool | None) -> Array:
    """Takes poses (..., children, k), which take the rows of W in turn if it has fewer."""
    rows, parents, k, d = weights.shape
    paths = {"cpu": cast_votes_on_cpu, "accelerator": cast_votes_on_accelerator}
    batch = math.prod(poses.shape[:-1]) // rows
    votes = choose(fast, poses.reshape(batch, rows, k), weights, plain=cast_votes, **paths)
    return widen(votes).reshape(*poses.shape[:-1], parents, d)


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

    def by_products(poses: Array, weights: Array) -> Array:
        votes = poses @ weights.swapaxes(1, 2).reshape(children, k, -1)
        return votes.reshape(children, batch, parents, d)

    def by_loops(poses: Array, weights: Array) -> Array:
        # In bfloat16, each addition would round.
        u = repeated(repeated(widen(poses), -1, d), -3, parents)
        return total(u * repeated(widen(weights), -4, batch), -2).astype(weights.dtype)

    cast = Bilinear(by_loops, by_products) if nominal_batch(batch) <= FEW_EXAMPLES else by_products
    return stored(cast(poses.swapaxes(0, 1), weights)).swapaxes(0, 1)
