"""Self-routing (Hahn, Pyeon and Kim 2019)."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import Capsules
from capsjax.ops.kernels.sums import repeated, total
from capsjax.ops.votes import (
    LEAST_MASS,
    Couplings,
    Logits,
    Softmax,
    Votes,
    checked,
    checked_votes,
    compiled,
    couple,
    each_example,
    weighted_sum,
)


@compiled
def self_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    activations: Float[ArrayLike, "*batch children"],
    gate_logits: Float[ArrayLike, "*batch children parents"],
    *,
    mask: ArrayLike | None = None,
    return_couplings: bool = False,
) -> Any:
    """Each child picks its parents by a gate of its own, with no regard to agreement.

    With c_i the softmax over parents of the gate's logits, a_j = Σ_i c_ij a_i / Σ_i a_i, and
    the parent's pose is the mean of its votes, weighted by c_ij a_i. The rule is that of Hahn,
    Pyeon and Kim (2019), https://papers.nips.cc/paper/8982-self-routing-capsule-networks.

    Args:
      votes: û, each child's prediction of each parent's pose.
      activations: a, how present each child is.
      gate_logits: in the paper, a learned affine function of each child's pose.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.
      return_couplings: also returns c, (..., 1, children, parents).

    Returns:
      `Capsules`: poses (..., parents, dim), and activations (..., parents) that sum to 1.

    >>> gates = jnp.array([[9.0, -9.0], [-9.0, 9.0]])
    >>> print(self_routing(jnp.ones((2, 2, 4)), jnp.array([0.3, 0.1]), gates).activations.round(2))
    [0.75 0.25]
    """
    votes = checked_votes(votes)
    a = checked("activations array", activations, axes="..., children", like=votes, at=slice(-2))
    gates = checked("gate", gate_logits, axes="..., children, parents", like=votes, at=slice(-1))
    result = each_example(route_self, votes, a, gates, mask=mask)
    return result if return_couplings else result[0]


def route_self(
    votes: Votes,
    activations: Float[Array, "*positions i"],
    gates: Logits,
    softmax: Softmax = couple,
) -> tuple[Capsules, Couplings]:
    c = softmax(gates)
    w = c * repeated(activations, -1, c.shape[-1])
    mass = total(w, -2)
    share = repeated(1 / jnp.maximum(mass, LEAST_MASS), -1, votes.shape[-1])
    whole = jnp.maximum(jnp.sum(activations, -1, keepdims=True), LEAST_MASS)
    return Capsules(share * weighted_sum(w, votes), mass / whole), c[None]
