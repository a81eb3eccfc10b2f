import jax
import jax.numpy as jnp
import loops
import numpy as np
import pytest
from jax.test_util import check_grads
from support import normal, relative_error

import capsjax


def procedure_1(votes, iterations, bias=0.0, leaky=False):
    everywhere = np.ones(votes.shape[:2], bool)
    return loops.dynamic(votes.astype(np.float64), everywhere, iterations, bias, leaky)[::2]


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize("leaky", [False, True])
def test_matches_a_float64_loop(iterations, leaky):
    votes, bias = normal(0, 2, 11, 4, 5), normal(1, 4, 5)
    expected = [procedure_1(example, iterations, bias, leaky) for example in votes]
    v = capsjax.routing(votes, iterations, bias=bias, leaky=leaky)
    c = capsjax.coupling_coefficients(votes, iterations, bias=bias, leaky=leaky)
    assert relative_error(list(zip(v, c, strict=True)), expected) < 1e-5


@pytest.mark.parametrize("leaky", [False, True])
def test_derivatives_match_finite_differences(leaky):
    with jax.enable_x64():
        votes, bias = (jnp.asarray(normal(0, *s), jnp.float64) for s in [(2, 6, 3, 4), (3, 4)])
        route = jax.jit(lambda votes, bias: capsjax.routing(votes, bias=bias, leaky=leaky))
        check_grads(route, (votes, bias), order=1, modes=["fwd", "rev"], eps=1e-6)


def test_stop_gradient_holds_the_couplings_constant():
    votes = normal(0, 6, 3, 4)
    c = capsjax.coupling_coefficients(votes)[-1]
    actual = jax.grad(lambda u: capsjax.routing(u, stop_gradient=True).sum())(votes)
    expected = jax.grad(lambda u: capsjax.squash(jnp.einsum("ij,ijd->jd", c, u)).sum())(votes)
    assert relative_error(actual, expected) < 1e-5
    assert relative_error(jax.grad(lambda u: capsjax.routing(u).sum())(votes), expected) > 1e-2


def test_is_a_loop_and_not_unrolled():
    def size(iterations):
        return len(
            str(jax.make_jaxpr(lambda u: capsjax.routing(u, iterations))(normal(0, 4, 3, 2)))
        )

    assert size(3) == size(9)


def test_takes_any_leading_axes_under_jit_and_vmap():
    votes = normal(0, 2, 3, 7, 4, 5)
    expected = np.array([[procedure_1(u, 3)[0] for u in row] for row in votes])
    for route in (capsjax.routing, jax.jit(capsjax.routing), jax.vmap(capsjax.routing)):
        assert relative_error(route(votes), expected) < 1e-5


def test_softmax_is_over_parents_not_children():
    c = capsjax.coupling_coefficients(normal(0, 7, 4, 5))
    np.testing.assert_allclose(c.sum(-1), 1, rtol=1e-5)
    np.testing.assert_allclose(c[0], 1 / 4)


def test_logits_are_neither_shared_by_a_batch_nor_kept_between_calls():
    votes = normal(0, 3, 7, 4, 5)
    alone = capsjax.routing(votes[0])
    np.testing.assert_allclose(capsjax.routing(votes)[0], alone, atol=1e-6)
    np.testing.assert_array_equal(capsjax.routing(votes[0]), alone)


def test_squash_acts_on_each_capsule_alone():
    x = np.array([[3.0, 4.0], [0.0, 1.0]])
    expected = [[25 / 26 * 0.6, 25 / 26 * 0.8], [0, 0.5]]
    np.testing.assert_allclose(capsjax.squash(x), expected, rtol=1e-6)
    np.testing.assert_allclose(capsjax.squash(x.T, axis=0).T, expected, rtol=1e-6)


@pytest.mark.parametrize("function", [capsjax.squash, capsjax.routing])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e-20, 1e8])
def test_values_and_gradients_are_finite_at_extreme_lengths(function, scale):
    value, gradient = jax.value_and_grad(lambda x: function(x).sum())(normal(0, 5, 3, 4) * scale)
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_bfloat16_is_squashed_and_routed_in_float32():
    votes = jnp.asarray(normal(0, 5, 3, 4), jnp.bfloat16)
    for function in (capsjax.squash, capsjax.routing, capsjax.coupling_coefficients):
        np.testing.assert_array_equal(function(votes), function(votes.astype(jnp.float32)))


@pytest.mark.parametrize(
    ("shape", "options", "phrase"),
    [
        ((5, 3, 4), {"num_iterations": 0}, "at least 1"),
        ((3, 4), {}, "children, parents, dim"),
        ((5, 3, 4), {"bias": np.zeros(4)}, "parents, dim"),
    ],
)
def test_bad_arguments_are_named(shape, options, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        capsjax.routing(np.zeros(shape), **options)
