"""Self-attention routing, from Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021)."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import exponential_squash
from capsjax.ops.votes import (
    Couplings,
    Softmax,
    Votes,
    agreement,
    checked,
    checked_votes,
    couple,
    each_example,
    weighted_sum,
)


def attention_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    prior: Float[ArrayLike, "children parents"] | None = None,
    *,
    return_couplings: bool = False,
) -> Any:
    """In one pass, couples each child to the parents for which it votes as the others do.

    c_i = softmax over parents of û_ij · Σ_k û_kj / √dim, and v_j = squash(Σ_i (c_ij + B_ij) û_ij),
    with the squash (1 - e^-|s|) s / |s|.

    Args:
      votes: û, each child's prediction of each parent's pose.
      prior: B.
      return_couplings: also returns c, (..., 1, children, parents).

    Returns:
      The parents' poses, (..., parents, dim).

    >>> votes = jnp.array([[[2.0], [2.0]], [[2.0], [-2.0]]])  # they agree on parent 0 only
    >>> print(*(f"{x:.2f}" for x in attention_routing(votes)[:, 0]))
    0.98 0.00
    """
    votes = checked_votes(votes)
    prior = checked("prior", prior, "children, parents", votes.shape[-3:-1], votes.dtype)
    result = each_example(partial(route_attention, prior=prior), votes.ndim - 3)(votes)
    return result if return_couplings else result[0]


def route_attention(
    votes: Votes, prior: Float[Array, "i j"], softmax: Softmax = couple
) -> tuple[Array, Couplings]:
    c = softmax(agreement(votes, jnp.sum(votes, -3)) / votes.shape[-1] ** 0.5)
    return exponential_squash(weighted_sum(c + prior, votes)), c[None]
