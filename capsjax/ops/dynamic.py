"""Routing by agreement: Procedure 1 of Sabour, Frosst and Hinton (2017)."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.capsules import squash, widen


def routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    num_iterations: int = 3,
    *,
    bias: Float[ArrayLike, "parents dim"] | None = None,
    leaky: bool = False,
    stop_gradient: bool = False,
) -> Float[Array, "*batch parents dim"]:
    """Sends each child's output to the parents that agree with its vote.

    Args:
      votes: û, each child's prediction of each parent's pose.
      num_iterations: r, a Python integer (static under `jit`). 1 is uniform coupling.
      bias: added to each parent's input before the squash.
      leaky: gives each child a "none of the above" parent whose logit stays 0.
      stop_gradient: treats the couplings as constants in derivatives.

    Returns:
      v, the parents' poses, in at least float32.

    >>> votes = jnp.array([[[2.0, 0.0], [0.0, 2.0]], [[2.0, 0.0], [0.0, -2.0]]])
    >>> print(jnp.linalg.norm(routing(votes), axis=-1).round(2))  # they agree on parent 0 only
    [0.94 0.  ]
    """
    votes, bias = _checked(votes, num_iterations, bias)

    def route(votes: Array) -> Array:
        def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            b, _c, v = _iteration(votes, carry[0], bias, leaky, stop_gradient)
            return b, v

        b = jnp.zeros_like(votes[..., 0])  # line 2; zeros_like keeps shard_map's axes
        return lax.fori_loop(0, num_iterations, iterate, (b, jnp.zeros_like(votes[0])))[1]

    return each_example(route, votes.ndim - 3)(votes)


def _iteration(
    votes: Float[Array, "i j d"],
    b: Float[Array, "i j"],
    bias: Array,
    leaky: bool,
    stop_gradient: bool,
) -> tuple[Array, Array, Array]:
    """The body of Procedure 1 for one example, with the paper's line numbers."""
    c = couple(b, axis=1, leaky=leaky)  # line 4
    c = lax.stop_gradient(c) if stop_gradient else c
    s = jnp.einsum("ij,ijd->jd", c, votes) + bias  # line 5
    v = squash(s)  # line 6
    b = b + jnp.einsum("ijd,jd->ij", votes, v)  # line 7
    return b, c, v


def coupling_coefficients(
    votes: Float[ArrayLike, "*batch children parents dim"],
    num_iterations: int = 3,
    *,
    bias: Float[ArrayLike, "parents dim"] | None = None,
    leaky: bool = False,
) -> Float[Array, "*batch iterations children parents"]:
    """The couplings c that `routing` uses in each iteration, given the same arguments.

    >>> coupling_coefficients(jnp.ones((2, 1152, 10, 16))).shape
    (2, 3, 1152, 10)
    """
    votes, bias = _checked(votes, num_iterations, bias)

    def record(votes: Array) -> Array:
        def iterate(t: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            b, c, _v = _iteration(votes, carry[0], bias, leaky, False)
            return b, carry[1].at[t].set(c)

        b = jnp.zeros_like(votes[..., 0])
        return lax.fori_loop(0, num_iterations, iterate, (b, jnp.stack([b] * num_iterations)))[1]

    return each_example(record, votes.ndim - 3)(votes)


def couple(logits: Array, axis: int, leaky: bool) -> Array:
    """Softmax over the parents along `axis`; if leaky, against one more logit of 0."""
    if not leaky:
        return jax.nn.softmax(logits, axis)
    top = lax.stop_gradient(jnp.max(logits, axis, keepdims=True, initial=0))
    weights = jnp.exp(logits - top)
    return weights / (jnp.exp(-top) + jnp.sum(weights, axis, keepdims=True))


def each_example(function: Callable[..., Any], num_axes: int) -> Callable[..., Any]:
    """`function` of one example, vmapped over `num_axes` leading axes."""
    for _ in range(num_axes):
        function = jax.vmap(function)
    return function


def check_iterations(num_iterations: int) -> None:
    if not isinstance(num_iterations, Integral) or num_iterations < 1:
        raise CapsjaxError(
            f"num_iterations is {num_iterations}. Pass a Python integer of at least 1; "
            "under jax.jit, list it in static_argnames."
        )


def _checked(votes: ArrayLike, num_iterations: int, bias: ArrayLike | None) -> tuple[Array, Array]:
    check_iterations(num_iterations)
    votes = widen(votes)
    if votes.ndim < 3:
        raise CapsjaxError(f"Votes have shape {votes.shape}. Pass (..., children, parents, dim).")
    bias = jnp.zeros(votes.shape[-2:], votes.dtype) if bias is None else jnp.asarray(bias)
    if bias.shape != votes.shape[-2:]:
        raise CapsjaxError(
            f"The bias has shape {bias.shape}. Pass (parents, dim), here {votes.shape[-2:]}."
        )
    return votes, bias.astype(votes.dtype)
