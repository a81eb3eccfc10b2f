"""What all routing rules share: checks of their arguments, and the step from one example to many.

Each rule's file has a public function, and a `route_*` function that holds the mathematics. That
one takes the softmax over a child's parents as an argument, since in a convolutional layer those
parents lie at several positions. Axes: i child, j parent, d pose; `...` holds any positions.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.capsules import widen

Votes = Float[Array, "*positions i j d"]
Logits = Float[Array, "*positions i j"]
Couplings = Float[Array, "iterations *positions i j"]
Softmax = Callable[[Logits], Logits]

LEAST_MASS = 1e-8  # avoids 0 / 0: a parent whose votes weigh less has its pose shrunk toward 0


def couple(logits: Array, axis: int = -1, leaky: bool = False) -> Array:
    """Takes the softmax over the parents along `axis`. If leaky, one more logit of 0 competes."""
    if not leaky:
        return jax.nn.softmax(logits, axis)
    top = lax.stop_gradient(jnp.max(logits, axis, keepdims=True, initial=0))
    weights = jnp.exp(logits - top)
    return weights / (jnp.exp(-top) + jnp.sum(weights, axis, keepdims=True))


def weighted_sum(weights: Logits, votes: Votes) -> Float[Array, "*positions j d"]:
    """Adds up each parent's votes, weighted by their couplings: Σ_i c_ij û_ij."""
    return jnp.einsum("...ij,...ijd->...jd", weights, votes)


def agreement(votes: Votes, poses: Float[Array, "*positions j d"]) -> Logits:
    """Measures how well each vote matches its parent's pose: û_ij · v_j."""
    return jnp.einsum("...ijd,...jd->...ij", votes, poses)


def each_example(function: Callable[..., Any], num_axes: int) -> Callable[..., Any]:
    """Turns a `function` of one example into one that maps over `num_axes` leading axes."""
    for _ in range(num_axes):
        function = jax.vmap(function)
    return function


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
