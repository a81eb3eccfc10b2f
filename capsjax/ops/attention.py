"""Self-attention routing, from Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021)."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import exponential_squash, widen
from capsjax.ops.kernels.sums import total
from capsjax.ops.votes import (
    Couplings,
    Softmax,
    Votes,
    agreement,
    checked,
    checked_votes,
    compiled,
    couple,
    each_example,
    weighted_sum,
)


@compiled
def attention_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    prior: Float[ArrayLike, "children parents"] | float | None = None,
    *,
    mask: ArrayLike | None = None,
    return_couplings: bool = False,
) -> Any:
    """In one pass, couples each child to the parents for which it votes as the others do.

    c_i = softmax over parents of û_ij · Σ_k û_kj / √dim, and v_j = squash(Σ_i (c_ij + B_ij) û_ij),
    with the squash (1 - e^-|s|) s / |s|. The rule is that of Mazzia, Salvetti and Chiaberge (2021),
    https://arxiv.org/abs/2101.12491.

    Args:
      votes: û, each child's prediction of each parent's pose.
      prior: B, a learned preference of each child for each parent. None stands for zeros.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.
      return_couplings: also returns c, (..., 1, children, parents).

    Returns:
      The parents' poses, (..., parents, dim).

    >>> votes = jnp.array([[[2.0], [2.0]], [[2.0], [-2.0]]])  # they agree on parent 0 only
    >>> print(*(f"{x:.2f}" for x in attention_routing(votes)[:, 0]))
    0.98 0.00
    """
    votes = checked_votes(votes)
    prior = checked("prior", prior, axes="children, parents", like=votes, at=slice(-3, -1))
    priors = jnp.zeros_like(votes[..., 0]) + lax.broadcast_to_rank(prior, votes.ndim - 1)
    result = each_example(route_attention, votes, priors, mask=mask)
    return result if return_couplings else result[0]


def route_attention(
    votes: Votes, prior: Float[Array, "#i j"], softmax: Softmax = couple
) -> tuple[Array, Couplings]:
    """Returns the poses and couplings of `attention_routing`, for arguments already checked."""
    c = softmax(agreement(votes, total(votes, -3) / votes.shape[-1] ** 0.5))
    s = weighted_sum(c + lax.broadcast_to_rank(widen(prior), c.ndim), votes)
    return exponential_squash(s), c[None]
