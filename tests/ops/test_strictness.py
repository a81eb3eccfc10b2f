"""The checks that conftest.py turns on, and the ops that only layers call, under those checks."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError
from support import normal, relative_error

from capsjax.ops import attention, dynamic, em, inverted_attention, self_routing
from capsjax.ops.votes import agreement, couple, weighted_sum
from capsjax.ops.windows import Windows


def test_ranks_are_not_promoted():
    with pytest.raises(ValueError, match="rank_promotion"):
        jnp.ones((2, 3)) + jnp.ones(3)


def test_dtypes_are_not_promoted():
    with pytest.raises(ValueError, match="strict"):
        weighted_sum(jnp.ones((5, 3), jnp.bfloat16), jnp.ones((5, 3, 4)))


def test_shapes_are_checked_where_jax_would_broadcast_them():
    votes = jnp.ones((5, 3, 4))
    with pytest.raises(TypeCheckError, match="poses"):
        agreement(votes, jnp.ones((1, 4)))


def test_shapes_are_checked_in_calls_between_ops_and_in_methods():
    with pytest.raises(TypeCheckError, match="weighted_sum"):
        self_routing.route_self(
            jnp.ones((5, 3, 4)), jnp.ones(5), jnp.ones((5, 3)), lambda b: b[:, :1]
        )
    with pytest.raises(TypeCheckError, match="gather"):
        Windows(grid=(3, 3), size=2, stride=1).gather(jnp.ones((1, 3, 3, 2), int))


def parameter(*shape):
    return jnp.asarray(normal(1, *shape), jnp.bfloat16)


@pytest.mark.parametrize(
    "route",
    [
        lambda u, a, f: dynamic.route_dynamic(u, parameter(3, 4), 3, f),
        lambda u, a, f: em.route_em(u, a, parameter(3), parameter(3), 3, 1.0, 1e-4, f),
        lambda u, a, f: attention.route_attention(u, parameter(5, 3), f),
        lambda u, a, f: inverted_attention.route_inverted_attention(u, 2, f),
        lambda u, a, f: self_routing.route_self(u, a, u[..., 0], f),
    ],
    ids=["dynamic", "em", "attention", "inverted_attention", "self"],
)
def test_a_grid_of_separate_windows_routes_as_each_position_would_alone(route):
    votes, a = normal(0, 2, 3, 2, 5, 3, 4), abs(normal(2, 2, 3, 2, 5)).clip(0, 1)
    windows = Windows(grid=(3, 2), size=1, stride=1)
    parents, couplings = jax.jit(partial(route, f=windows.softmax))(votes, a)
    at = 1, 2, 0
    actual = jax.tree.map(lambda x: x[at], parents), couplings[:, *at]
    assert relative_error(actual, jax.jit(partial(route, f=couple))(votes[at], a[at])) < 1e-4
