"""The fast paths. Their comparisons with the plain ones are in fast_equals_plain.py."""

import itertools
import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from support import ROOT, finish, normal, start

from capsjax.ops.kernels import routing_in_blocks as blocked
from capsjax.ops.kernels.convolution import convolve
from capsjax.ops.kernels.convolution_transformed import tilings
from capsjax.ops.kernels.fast_or_plain import choose, for_platform, known_platform
from capsjax.ops.kernels.toom_cook import MAX_TAPS, transform


def test_fast_equals_plain_under_the_compiler_settings_that_users_get(monkeypatch):
    # XLA reads its flags once in a process. --confcutdir leaves out the conftest that sets them.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "--confcutdir=tests/ops"
    tests = "tests/ops/fast_equals_plain.py"
    result = finish(start("-m", "pytest", *options, tests, cwd=ROOT, PYTEST_ADDOPTS=""))
    assert result.status == 0, result.out + result.err


@pytest.mark.parametrize(("platform", "expected"), [("cpu", 2), ("cuda", 3), ("tpu", 3)])
def test_an_export_takes_the_path_of_its_target(platform, expected):
    paths = {"plain": lambda x: x, "cpu": lambda x: 2 * x, "accelerator": lambda x: 3 * x}
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    function = jax.jit(partial(choose, None, **paths))
    with known_platform(None):
        exported = jax.export.export(function, platforms=[platform], disabled_checks=anywhere)(1.0)
    assert exported.call(1.0) == expected


def test_blocked_derivatives_of_both_orders_and_modes_match_finite_differences():
    with jax.enable_x64():
        arguments = [jnp.float64(normal(0, *s)) / 2 for s in [(3, 6, 2), (6, 3, 2, 4), (3, 4)]]
        route = jax.jit(partial(blocked.route_blocked, num_iterations=3))
        check_grads(route, arguments, order=2, modes=["fwd", "rev"], eps=1e-6)


def test_blocked_routing_needs_less_memory_than_the_votes():
    shapes = [
        jax.ShapeDtypeStruct(s, "float32") for s in [(128, 1152, 8), (1152, 10, 8, 16), (10, 16)]
    ]
    gradient = jax.grad(lambda *x: blocked.route_blocked(*x, num_iterations=3).sum(), (0, 1))
    with jax.default_device(jax.devices("cpu")[0]):
        memory = jax.jit(gradient).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 64e6 < 128 * 1152 * 10 * 16 * 4


@pytest.mark.parametrize(
    ("images", "kernel", "stride", "dtype", "by_xla"),
    [
        ((128, 20, 20, 256), (9, 9, 256, 256), 2, "float32", False),
        ((128, 20, 20, 256), (9, 9, 256, 256), 2, "bfloat16", True),
        ((128, 8, 8, 128), (3, 3, 128, 128), 1, "float32", False),
        ((8, 128, 128, 16), (3, 3, 16, 32), 2, "float32", True),
    ],
)
def test_the_shapes_choose_the_convolutions_method(images, kernel, stride, dtype, by_xla):
    shapes = (jax.ShapeDtypeStruct(x, dtype) for x in (images, kernel))
    on_cpu = for_platform(partial(convolve, stride=stride, padding="VALID"), "cpu")
    assert ("conv_general_dilated" in str(jax.make_jaxpr(on_cpu)(*shapes))) == by_xla


def test_planning_for_a_long_signal_takes_little_memory():
    shapes = (jax.ShapeDtypeStruct(x, "float32") for x in [(16, 200_000, 1, 32), (5, 1, 32, 64)])
    tracemalloc.start()
    try:
        jax.eval_shape(partial(convolve, stride=1, padding="SAME"), *shapes)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("taps", range(1, MAX_TAPS + 3))
def test_toom_cook_is_exactly_a_correlation(taps):
    for outputs, stride in itertools.product(range(1, 25), (1, 2, 3)):
        for tiling in tilings((outputs, 1), (taps, 1), stride):
            t = transform(outputs, taps, stride, tiling.tiles[0])
            x, w = normal(0, (outputs - 1) * stride + taps), normal(1, taps)
            y = t.out @ ((t.image @ x) * np.repeat(t.kernel @ w, tiling.tiles[0]))
            np.testing.assert_allclose(y, np.correlate(x, w)[::stride], atol=1e-5)
            assert len(t.kernel) == tiling.points[0]
