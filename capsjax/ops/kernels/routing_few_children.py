"""Routing by agreement at many positions, each of which has only a few children.

A parent's input is a weighted sum of its votes, so its length and its agreement with each vote
follow from the dot products of the votes with each other. The iterations then need only those few
numbers, and read the votes twice in all. The bias counts as one more vote, whose coupling is 1.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from capsjax.ops.kernels.sharding import on_each_device
from capsjax.ops.kernels.sums import repeated, stored, total
from capsjax.ops.votes import FEW_PARENTS, Votes, check_iterations

# Past so many children, the pairs of votes cost more to run and compile than the passes they save.
MOST_ON_CPU, MOST_ON_ACCELERATOR = 2, 4


@on_each_device
def route_by_products(
    votes: Votes, bias: Array | None, *, num_iterations: int, leaky: bool, stop_gradient: bool
) -> Array:
    """Equals `routing`. Inside, each child has arrays of its own, (parents, positions), so
    that the iterations are elementwise, and XLA fuses them into a few kernels."""
    check_iterations(num_iterations)
    *positions, children, parents, dim = votes.shape
    # The barriers keep XLA from computing their operands again in each kernel that reads them.
    votes = lax.optimization_barrier(jnp.moveaxis(votes, -3, 0))
    terms = list(jnp.unstack(votes.reshape(children, -1, parents, dim)))
    if bias is not None:
        terms.append(jnp.broadcast_to(bias.astype(votes.dtype), terms[0].shape))
    places = range(len(terms))
    pairs = combinations_with_replacement(places, 2)
    dots = lax.optimization_barrier({(i, k): total(terms[i] * terms[k], -1).T for i, k in pairs})

    def advance(logits: list[Array], couplings: list[Any]) -> tuple[list[Array], list[Array]]:
        """Gives the next logits, and each term's share in the parents' poses."""
        c = [*couplings, 1.0]  # of the bias, if there is one
        along = [_added(c[k] * dots[min(i, k), max(i, k)] for k in places) for i in places]  # û · s
        squared = _added(c[i] * along[i] for i in places)  # |s|²
        zero = squared <= 0
        shrink = jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)) / (1 + squared))
        logits = [b + x * shrink for b, x in zip(logits, along, strict=False)]
        return logits, [c[i] * shrink for i in places]

    def iterate(_: int, carry: Any) -> Any:
        couplings = [_couple(b, leaky) for b in carry[0]]
        return advance(carry[0], lax.stop_gradient(couplings) if stop_gradient else couplings)

    start = advance([jnp.zeros_like(dots[0, 0])] * children, [1 / (parents + leaky)] * children)
    shares = lax.fori_loop(1, num_iterations, iterate, start, unroll=True)[1]
    shares = lax.optimization_barrier([share.T for share in shares])
    poses = stored(
        _added(repeated(x, -1, dim) * term for x, term in zip(shares, terms, strict=True))
    )
    return jnp.reshape(poses, (*positions, parents, dim))


def _added(terms: Iterable[Array]) -> Array:
    return reduce(jnp.add, terms)


def _couple(logits: Array, leaky: bool) -> Array:
    """Takes the softmax over the first axis, spelt so that XLA does not know it for one.

    On a GPU it would try to fuse all the iterations into the softmax, which takes it minutes.
    """

    def over_parents(function: Any, x: Array) -> Array:
        if len(x) <= FEW_PARENTS:
            return reduce(function, jnp.split(x, len(x)))
        return lax.optimization_barrier(function.reduce(x, 0, keepdims=True))

    top = over_parents(jnp.maximum, lax.stop_gradient(logits))
    top = jnp.maximum(top, 0) if leaky else top
    weights = jnp.exp(logits - top)
    total = over_parents(jnp.add, weights)
    return weights / (total + jnp.exp(-top) if leaky else total)
