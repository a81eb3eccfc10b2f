"""EM routing's sums over the votes, written so that each is one pass that stores nothing large.

Autodiff keeps several arrays as large as the votes for each iteration. These gradients read the
votes again instead. Axes: j parent, d pose, and n for the batch and all positions, which lies along
the vector lanes. Children are in `groups` of a `few`, since XLA fuses only short sums.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from capsjax.ops.em import VoteSums
from capsjax.ops.kernels.fast_or_plain import fused_sum
from capsjax.ops.kernels.own_gradient import with_own_gradient

Votes = Float[Array, "groups few j d n"]
ByLink = Float[Array, "groups few j n"]
ByParent = Float[Array, "j d n"]

LONGEST_SUM = 8  # of a group's children; longer ones are no faster


def sums_in_lanes(votes: Float[Array, "i j d n"], positions: tuple[int, ...]) -> VoteSums:
    """Equals `em.plain_sums`, whose `positions` are `n` here."""
    children, parents, dim, n = votes.shape
    few = max(size for size in range(1, LONGEST_SUM + 1) if children % size == 0)
    links = children // few, few, parents
    votes = lax.optimization_barrier(votes.reshape(*links, dim, n))

    def moments(share: Array) -> tuple[Array, Array]:
        share = _to_lanes(share.reshape(n, *links))
        both = with_own_gradient(_moments, _moments_forward, _moments_backward, votes, share)
        mean, variance = (_from_lanes(x).reshape(*positions, parents, dim) for x in both)
        return mean, variance

    def distances(mean: Array, scale: Array) -> Array:
        both = (_to_lanes(x.reshape(n, parents, dim)) for x in (mean, scale))
        squares = with_own_gradient(_distances, None, _distances_backward, votes, *both)
        return _from_lanes(squares).reshape(*positions, children, parents)

    return VoteSums(moments, distances)


def _to_lanes(x: Array) -> Array:
    """Moves the first axis last. Without a loop, XLA fuses this into the sums, and slows them."""
    return lax.map(lambda part: jnp.moveaxis(part, 0, -1), x.swapaxes(0, 1))


def _from_lanes(x: Array) -> Array:
    return lax.map(lambda part: jnp.moveaxis(part, -1, 0), x).swapaxes(0, 1)


def _for_votes(x: ByParent) -> Array:
    return x[None, None]


def _over_children(weights: ByLink, terms: Votes) -> ByParent:
    return fused_sum(weights[:, :, :, None] * terms, 1).sum(0)


def _moments(votes: Votes, share: ByLink) -> tuple[ByParent, ByParent]:
    mean = _over_children(share, votes)
    return mean, _over_children(share, jnp.square(votes - _for_votes(mean)))


def _moments_forward(votes: Votes, share: ByLink) -> Any:
    mean, variance = _moments(votes, share)
    return (mean, variance), (votes, share, mean)


def _moments_backward(saved: Any, cotangents: tuple[ByParent, ByParent]) -> tuple[Votes, ByLink]:
    (votes, share, mean), (d_mean, d_variance) = saved, cotangents
    # The variance depends on the mean only where shares do not sum to 1, as in an empty parent.
    d_mean -= 2 * d_variance * mean * (1 - share.sum((0, 1)))[:, None]
    mean, d_mean, d_variance = map(_for_votes, (mean, lax.optimization_barrier(d_mean), d_variance))
    d_votes = share[:, :, :, None] * (d_mean + 2 * d_variance * (votes - mean))
    return d_votes, fused_sum(d_mean * votes + d_variance * jnp.square(votes - mean), 3)


def _distances(votes: Votes, mean: ByParent, scale: ByParent) -> ByLink:
    return fused_sum(jnp.square((votes - _for_votes(mean)) * _for_votes(scale)), 3)


def _distances_backward(saved: Any, g: ByLink) -> tuple[Votes, ByParent, ByParent]:
    votes, mean, scale = saved
    slope, offset = 2 * jnp.square(scale), votes - _for_votes(mean)
    d_votes = g[:, :, :, None] * _for_votes(slope) * offset
    return d_votes, -slope * _over_children(g, offset), 2 * scale * _over_children(g, offset**2)
