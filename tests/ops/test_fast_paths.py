"""Each fast path against its plain twin, values and gradients, over seeded random shapes."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from support import normal, relative_error

from capsjax.ops.kernels import routing_in_blocks as blocked
from capsjax.ops.kernels.convolution import convolve_fast, convolve_plain
from capsjax.ops.kernels.toom_cook import MAX_TAPS, transform


def with_gradients(function, *arguments):
    def both(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jnp.asarray(normal(9, *value.shape)))

    return jax.jit(both)(*arguments)


@pytest.mark.parametrize("seed", range(10))
def test_blocked_routing(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    batch, children, parents, k, d = (int(rng.integers(1, most)) for most in (12, 60, 8, 9, 9))
    monkeypatch.setattr(blocked, "BLOCK_FLOATS", 7 * parents * k * batch)
    monkeypatch.setattr(blocked, "KEPT_FLOATS", 10**9 if seed < 5 or seed == 9 else 0)
    options = {"num_iterations": 1 + seed % 4, "leaky": seed % 3 == 1, "stop_gradient": seed > 6}
    arguments = normal(0, batch, children, k), normal(1, children, parents, k, d) / 5
    arguments += (normal(2, parents, d) / 5,)
    fast = with_gradients(partial(blocked.route_blocked, **options), *arguments)
    plain = with_gradients(partial(blocked.route_plain, **options), *arguments)
    assert relative_error(fast, plain) < 2e-5


def test_blocked_gradient_matches_finite_differences():
    with jax.enable_x64():
        arguments = [jnp.float64(normal(0, *s)) / 2 for s in [(3, 6, 2), (6, 3, 2, 4), (3, 4)]]
        route = jax.jit(partial(blocked.route_blocked, num_iterations=3))
        check_grads(route, arguments, order=1, modes=["rev"], eps=1e-6)


def test_blocked_routing_gives_a_gradient_for_each_example_under_vmap():
    poses, weights, bias = normal(0, 3, 2, 6, 2), normal(1, 6, 3, 2, 4), normal(2, 3, 4)

    def gradients(route):
        gradient = jax.grad(lambda w, u: route(u, w, bias, num_iterations=3).sum())
        return jax.jit(jax.vmap(gradient, (None, 0)))(weights, poses)

    assert relative_error(gradients(blocked.route_blocked), gradients(blocked.route_plain)) < 2e-5


def test_blocked_routing_needs_less_memory_than_the_votes():
    shapes = [
        jax.ShapeDtypeStruct(s, "float32") for s in [(128, 1152, 8), (1152, 10, 8, 16), (10, 16)]
    ]
    gradient = jax.grad(lambda *x: blocked.route_blocked(*x, num_iterations=3).sum(), (0, 1))
    memory = jax.jit(gradient).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 64e6 < 128 * 1152 * 10 * 16 * 4


@pytest.mark.parametrize("seed", range(14))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    size, stride = [1, 2, 3, 5, 7, 9, 11][seed % 7], int(rng.integers(1, 4))
    batch, inputs = [(1, 3), (40, 16), (24, 16)][seed % 3]
    height, width = size + rng.integers(4, 16, 2)
    options = {"stride": stride, "padding": ["VALID", "SAME"][seed % 2]}
    arguments = normal(0, batch, height, width, inputs), normal(1, size, size, inputs, 16)
    fast = with_gradients(partial(convolve_fast, **options), *arguments)
    assert (
        relative_error(fast, with_gradients(partial(convolve_plain, **options), *arguments)) < 1e-4
    )


@pytest.mark.parametrize(
    ("padding", "stride", "batch"), [("VALID", 1, 16), ("SAME", 2, 16), ("VALID", 1, 1)]
)
def test_convolution_fused_with_its_stem(padding, stride, batch):
    def both(convolve, x, kernel, first, bias):
        return convolve(x, kernel, stride=2, padding=padding, stem=(first, bias, stride))

    arguments = (
        normal(0, batch, 21, 24, 3),
        normal(1, 9, 9, 16, 16),
        normal(2, 4, 4, 3, 16),
        normal(3, 16),
    )
    fast, plain = (
        with_gradients(partial(both, f), *arguments) for f in (convolve_fast, convolve_plain)
    )
    assert relative_error(fast, plain) < 1e-4


def test_convolution_with_fewer_outputs_than_channels():
    arguments = normal(0, 2, 9, 11, 32), normal(1, 5, 5, 32, 24)
    fast, plain = (
        with_gradients(partial(convolve, stride=2, padding="VALID"), *arguments)
        for convolve in (convolve_fast, convolve_plain)
    )
    assert relative_error(fast, plain) < 1e-5


@pytest.mark.parametrize("taps", range(1, MAX_TAPS + 1))
def test_toom_cook_is_exactly_a_correlation(taps):
    for outputs, most_points in itertools.product(range(1, 25), range(taps + 1, 11)):
        t = transform(outputs, taps, most_points)
        x, w = normal(0, outputs + taps - 1), normal(1, taps)
        y = t.out @ ((t.image @ x) * np.repeat(t.kernel @ w, t.tiles))
        np.testing.assert_allclose(y, np.correlate(x, w), atol=1e-5)
