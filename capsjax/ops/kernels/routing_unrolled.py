"""Routing by agreement where the time goes into reading and writing the votes.

The gradient of a loop adds to the votes' gradient in each turn, and so writes all of it each time.
Unrolled, it is written once. The first softmax and the last agreement are left out, too.
"""

import jax.numpy as jnp
from jax import Array, lax

from capsjax.ops.capsules import squash, widen
from capsjax.ops.votes import agreement, check_iterations, couple, each_example, weighted_sum

MOST_UNROLLED = 8  # iterations. Routing usually takes three, and many would be slow to compile.


def route_unrolled(
    votes: Array,
    bias: Array | None,
    *,
    num_iterations: int,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Array:
    """Equals `capsjax.routing`, for votes (..., children, parents, dim)."""
    check_iterations(num_iterations)
    apart = lax.optimization_barrier  # XLA can take many minutes to fuse a whole iteration

    def parents_of(s: Array) -> Array:
        return apart(squash(apart(s if bias is None else s + widen(bias))))

    def route(votes: Array) -> Array:
        def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            total, _v = carry  # the logits are û · total, where total sums every earlier v
            c = apart(couple(agreement(votes, total), leaky=leaky))
            v = parents_of(weighted_sum(lax.stop_gradient(c) if stop_gradient else c, votes))
            return total + v, v

        v = parents_of(jnp.sum(votes, 0) / (votes.shape[1] + leaky))  # b = 0
        unroll = num_iterations <= MOST_UNROLLED
        return lax.fori_loop(1, num_iterations, iterate, (v, v), unroll=unroll)[1]

    return each_example(route, votes.ndim - 3)(widen(votes))
