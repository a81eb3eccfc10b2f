"""Routing by agreement: Procedure 1 of Sabour, Frosst and Hinton (2017)."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import squash, widen
from capsjax.ops.votes import (
    UNROLLED,
    Couplings,
    Softmax,
    Votes,
    agreement,
    check_iterations,
    checked,
    checked_votes,
    compiled,
    couple,
    each_example,
    equal_couplings,
    in_every_iteration,
    weighted_sum,
)


@compiled
def routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    num_iterations: int = 3,
    *,
    bias: Float[ArrayLike, "parents dim"] | float | None = None,
    leaky: bool = False,
    stop_gradient: bool = False,
    mask: ArrayLike | None = None,
) -> Float[Array, "*batch parents dim"]:
    """Sends each child's output to the parents that agree with its vote.

    This is Procedure 1 of Sabour, Frosst and Hinton (2017), https://arxiv.org/abs/1710.09829.

    Args:
      votes: û, each child's prediction of each parent's pose.
      num_iterations: r, a Python integer (static under `jit`). 1 is uniform coupling.
      bias: added to each parent's input before the squash.
      leaky: gives each child a "none of the above" parent whose logit stays 0.
      stop_gradient: treats the couplings as constants in derivatives.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.

    Returns:
      v, the parents' poses, in at least float32.

    >>> votes = jnp.array([[[2.0, 0.0], [0.0, 2.0]], [[2.0, 0.0], [0.0, -2.0]]])
    >>> print(jnp.linalg.norm(routing(votes), axis=-1).round(2))  # they agree on parent 0 only
    [0.94 0.  ]
    """
    return _route(votes, num_iterations, bias, leaky, stop_gradient, mask)[0]


@compiled
def coupling_coefficients(
    votes: Float[ArrayLike, "*batch children parents dim"],
    num_iterations: int = 3,
    *,
    bias: Float[ArrayLike, "parents dim"] | float | None = None,
    leaky: bool = False,
    mask: ArrayLike | None = None,
) -> Float[Array, "*batch iterations children parents"]:
    """Returns the couplings that `routing` uses in each iteration, given the same arguments.

    They are c in Equation 3 of Sabour, Frosst and Hinton (2017), https://arxiv.org/abs/1710.09829.

    >>> coupling_coefficients(jnp.ones((2, 1152, 10, 16))).shape
    (2, 3, 1152, 10)
    """
    return _route(votes, num_iterations, bias, leaky, False, mask)[1]


def route_dynamic(
    votes: Votes, bias: Array, num_iterations: int, softmax: Softmax, stop_gradient: bool = False
) -> tuple[Array, Couplings]:
    """Runs Procedure 1, and returns the parents' poses with every iteration's couplings.

    The comments give the paper's line numbers. The loop starts at line 7, since the first couplings
    are known beforehand, and nothing would read the last agreement.
    """
    bias = lax.broadcast_to_rank(widen(bias), votes.ndim - 1)

    def parents(c: Array) -> Array:
        c = lax.stop_gradient(c) if stop_gradient else c
        s = weighted_sum(c, votes) + bias  # line 5
        return squash(s)  # line 6

    def iterate(t: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        b, v, couplings = carry
        b = b + agreement(votes, v)  # line 7
        c = softmax(b)  # line 4: over the parents j
        return b, parents(c), couplings.at[t].set(c)

    b = jnp.zeros_like(votes[..., 0])  # line 2; zeros_like keeps shard_map's axes
    c = equal_couplings(votes, softmax)  # line 4, while b is 0
    start = b, parents(c), in_every_iteration(c, votes, num_iterations)
    return lax.fori_loop(1, num_iterations, iterate, start, unroll=UNROLLED)[1:]


def _route(
    votes: ArrayLike, num_iterations: int, bias: Any, leaky: bool, stop_gradient: bool, mask: Any
) -> tuple[Array, Array]:
    check_iterations(num_iterations)
    votes, softmax = checked_votes(votes), partial(couple, leaky=leaky)
    bias = checked("bias", bias, axes="parents, dim", like=votes, at=slice(-2, None))
    return each_example(
        lambda votes: route_dynamic(votes, bias, num_iterations, softmax, stop_gradient),
        votes,
        mask=mask,
    )
