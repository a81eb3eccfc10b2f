"""Inverted dot-product attention (Tsai, Srivastava, Goh and Salakhutdinov 2020)."""

from functools import partial
from typing import Any

from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import layer_norm
from capsjax.ops.votes import (
    UNROLLED,
    Couplings,
    Softmax,
    Votes,
    agreement,
    check_iterations,
    checked_votes,
    compiled,
    couple,
    each_example,
    equal_couplings,
    in_every_iteration,
    weighted_sum,
)


@compiled
def inverted_attention_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    num_iterations: int = 2,
    *,
    mask: ArrayLike | None = None,
    return_couplings: bool = False,
) -> Any:
    """Parents compete for each child's attention, and a LayerNorm takes the squash's place.

    From equal couplings, p_j = LayerNorm(Σ_i c_ij û_ij). Each later pass replaces c_i with the
    softmax over parents of p_j · û_ij / √dim. The rule is that of Tsai, Srivastava, Goh and
    Salakhutdinov (2020), https://arxiv.org/abs/2002.04764.

    Args:
      votes: û, each child's prediction of each parent's pose.
      num_iterations: the number of passes, the first included.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.
      return_couplings: also returns c, (..., num_iterations, children, parents).

    Returns:
      The parents' poses, (..., parents, dim), each with mean 0 and variance 1.

    >>> print(inverted_attention_routing([[[1.0, 5.0]]]).round(2))
    [[-1.  1.]]
    """
    check_iterations(num_iterations)
    votes = checked_votes(votes)
    route = partial(route_inverted_attention, num_iterations=num_iterations)
    result = each_example(route, votes, mask=mask)
    return result if return_couplings else result[0]


def route_inverted_attention(
    votes: Votes, num_iterations: int, softmax: Softmax = couple
) -> tuple[Array, Couplings]:
    def parents(c: Array) -> Array:
        apart = lax.optimization_barrier  # or XLA takes minutes to fuse the iterations for a GPU
        return apart(layer_norm(apart(weighted_sum(c, votes))))

    def iterate(t: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        c = softmax(agreement(votes, carry[0] / votes.shape[-1] ** 0.5))
        return parents(c), carry[1].at[t].set(c)

    c = equal_couplings(votes, softmax)
    start = parents(c), in_every_iteration(c, votes, num_iterations)
    return lax.fori_loop(1, num_iterations, iterate, start, unroll=UNROLLED)
