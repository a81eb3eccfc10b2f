"""What all routing rules share: their sums, their checks, and the step from one example to many.

Each rule's file has a public function, and a `route_*` function that holds the mathematics. That
one takes the softmax over a child's parents as an argument, since in a convolutional layer those
parents lie at several positions. Axes: i child, j parent, d pose; `...` holds any positions.
"""

from collections.abc import Callable
from functools import cache, reduce, wraps
from numbers import Integral
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.capsules import widen
from capsjax.ops.kernels.sums import keeping_only_sums, repeated, stored, total
from capsjax.ops.masks import checked_mask, masked

Votes = Float[Array, "*positions i j d"]
Logits = Float[Array, "*positions i j"]
Poses = Float[Array, "*positions j d"]
Couplings = Float[Array, "iterations *positions i j"]
Softmax = Callable[[Array], Array]  # whose logits may have the size 1 along any axis but the last
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LEAST_MASS = 1e-8  # avoids 0 / 0: a parent whose votes weigh less has its pose shrunk toward 0
# So many turns of a routing loop are compiled as straight code. The votes' gradient is then written
# once, where a loop would add to all of it in each turn. Many more would be slow to compile.
UNROLLED = 4
FEW_PARENTS = 4  # up to here, a softmax is quicker term by term than by XLA's library


def couple(logits: Array, axis: int = -1, leaky: bool = False) -> Array:
    """Takes the softmax over the parents along `axis`. If leaky, one more logit of 0 competes."""
    parents, fixed = logits.shape[axis], lax.stop_gradient(logits)
    if parents > FEW_PARENTS and not leaky:
        return jax.nn.softmax(logits, axis)
    if parents > FEW_PARENTS:
        top = fixed.max(axis)
    else:
        top = reduce(jnp.maximum, jnp.unstack(fixed, axis=axis))
    top = jnp.maximum(top, 0) if leaky else top
    weights = jnp.exp(logits - repeated(top, axis, parents))
    whole = total(weights, axis) + (jnp.exp(-top) if leaky else 0)
    return weights * repeated(1 / whole, axis, parents)


def equal_couplings(votes: Votes, softmax: Softmax) -> Array:
    """Gives the softmax of logits that are all 0, with the size 1 along axes that it ignores."""
    return softmax(jnp.zeros_like(votes, shape=(*[1] * (votes.ndim - 2), votes.shape[-2])))


def in_every_iteration(c: Array, votes: Votes, num_iterations: int) -> Couplings:
    """Starts the record of the couplings, which XLA leaves out unless the caller uses it."""
    return lax.broadcast(jnp.zeros_like(votes[..., 0]) + c, (num_iterations,))


def for_each_child(poses: Poses, votes: Votes) -> Votes:
    return repeated(poses, -3, votes.shape[-3])


@keeping_only_sums
def weighted_sum(weights: Float[Array, "*#positions #i j"], votes: Votes) -> Poses:
    """Adds up each parent's votes, weighted by their couplings: Σ_i c_ij û_ij."""
    if weights.shape[-2] == 1:  # the same for all children
        return weights[..., 0, :, None] * total(votes, -3)
    # Without the barrier, a GPU makes the couplings again for each of their uses.
    weights = lax.optimization_barrier(weights)
    return total(repeated(weights, -1, votes.shape[-1]) * votes, -3)


@keeping_only_sums
def agreement(votes: Votes, poses: Poses) -> Logits:
    """Measures how well each vote matches its parent's pose: û_ij · v_j."""
    return total(votes * for_each_child(poses, votes), -1)


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Puts a public function under `jax.jit`, or each call would compile its loop again.

    Python's numbers are static, so the function can still check them and branch on them.
    """
    jit = cache(
        lambda places, names: jax.jit(function, static_argnums=places, static_argnames=names)
    )

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        places = tuple(n for n, x in enumerate(args) if np.isscalar(x))
        names = tuple(name for name, x in options.items() if np.isscalar(x))
        return jit(places, names)(*args, **options)

    return call


def each_example(
    route: Callable[..., Any], votes: Array, *arrays: Array, mask: ArrayLike | None
) -> tuple[Any, Array]:
    """Maps a rule for one example over the batch, and gives its parents and its couplings.

    Like the votes, the further `arrays` have a row for each child. Where `mask` says that a child
    is padding, its rows become 0. Under every built-in rule, it then adds nothing to any parent.
    """
    real = None if mask is None else checked_mask(mask, votes.shape[:-2])
    for _ in votes.shape[:-3]:
        route = jax.vmap(route)
    parents, couplings = route(stored(masked(votes, real)), *(masked(x, real) for x in arrays))
    return parents, masked(couplings, None if real is None else real[..., None, :])


def check_iterations(num_iterations: int) -> None:
    if not isinstance(num_iterations, Integral) or num_iterations < 1:
        raise CapsjaxError(
            f"num_iterations is {num_iterations}. Pass a Python integer of at least 1; "
            "under jax.jit, list it in static_argnames."
        )


def checked_votes(votes: ArrayLike) -> Array:
    votes = widen(votes)
    if votes.ndim < 3:
        raise CapsjaxError(f"Votes have shape {votes.shape}. Pass (..., children, parents, dim).")
    return votes


def checked(name: str, x: Any, *, axes: str, like: Array, at: slice) -> Array:
    """Checks that `x` has the shape `like.shape[at]`. None stands for 0, one number for many."""
    x, shape = jnp.asarray(0 if x is None else x, like.dtype), like.shape[at]
    if x.ndim and x.shape != shape:
        raise CapsjaxError(f"The {name} has shape {x.shape}. Pass ({axes}), here {shape}.")
    return jnp.broadcast_to(x, shape)
