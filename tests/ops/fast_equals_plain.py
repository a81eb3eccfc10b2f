"""Each fast path against its plain twin, values and gradients.

Each case takes seconds to compile, so each is chosen to reach a branch that the others miss.
Each names the platform whose path it takes, so all of them run on any device.
test_fast_paths.py runs this file in a process without XLA_FLAGS. To run some of it by hand:

    python -m pytest --confcutdir=tests/ops tests/ops/fast_equals_plain.py -k convolution
"""

import os
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rules import RULES, by_function, by_loop, one_example, rule_inputs
from support import normal, relative_error

import capsjax
from capsjax.layers import ConvCapsules, DenseCapsules, LocalCapsules
from capsjax.ops.kernels import convolution_cpu
from capsjax.ops.kernels import convolution_direct as direct
from capsjax.ops.kernels import convolution_transformed as transformed
from capsjax.ops.kernels import routing_in_blocks as blocked
from capsjax.ops.kernels.convolution import convolve, convolve_transposed
from capsjax.ops.kernels.fast_or_plain import PLAIN, for_platform
from capsjax.ops.kernels.routing_few_children import route_by_products
from capsjax.ops.kernels.vote_products import (
    cast_votes,
    cast_votes_on_accelerator,
    cast_votes_on_cpu,
)


@pytest.fixture(autouse=True)
def compiler_as_users_have_it():
    hasty = "optimization_level" in os.environ.get("XLA_FLAGS", "")
    assert not hasty, "Pass --confcutdir=tests/ops, and leave XLA's optimisation level alone."


@pytest.fixture
def spy_on(monkeypatch):
    def watch(module, name):
        monkeypatch.setattr(module, name, mock.Mock(wraps=getattr(module, name)))
        return getattr(module, name)

    return watch


def with_gradients(function, *arguments, platform="cpu"):
    def both(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jnp.asarray(normal(9, *value.shape), value.dtype))

    return jax.jit(for_platform(both, platform))(*arguments)


@pytest.mark.parametrize(
    ("children", "kept_floats", "options"),
    [
        (5, 0, {"num_iterations": 1, "leaky": True}),  # one block, and no sweep
        (23, 0, {"num_iterations": 4, "leaky": True}),  # padded blocks, recomputed couplings
        (28, 10**9, {"num_iterations": 3, "stop_gradient": True}),  # even blocks, kept couplings
    ],
)
def test_blocked_routing(children, kept_floats, options, monkeypatch):
    batch, parents, k, d = 9, 3, 4, 5
    monkeypatch.setattr(blocked, "BLOCK_FLOATS", 7 * parents * k * batch)
    monkeypatch.setattr(blocked, "KEPT_FLOATS", kept_floats)
    arguments = normal(0, batch, children, k), normal(1, children, parents, k, d) / 5
    arguments += (normal(2, parents, d) / 5,)
    fast = with_gradients(partial(blocked.route_blocked, **options), *arguments)
    plain = with_gradients(partial(blocked.route_plain, **options), *arguments)
    assert relative_error(fast, plain) < 2e-5


@pytest.mark.parametrize(("children", "parents", "has_options"), [(4, 3, False), (1, 5, True)])
def test_routing_of_few_children(children, parents, has_options):
    votes = normal(0, 2, 3, children, parents, 4)
    votes[0, 0] = 0  # as in a blank corner, where a length has no derivative
    arguments = (votes, normal(1, parents, 4) if has_options else None)
    options = {"num_iterations": 3, "leaky": has_options, "stop_gradient": has_options}
    fast = with_gradients(partial(route_by_products, **options), *arguments)
    plain = with_gradients(lambda u, bias: capsjax.routing(u, bias=bias, **options), *arguments)
    assert relative_error(fast, plain) < 2e-5


@pytest.mark.parametrize("shape", [(2, 277, 3, 12), (3, 40, 10, 32)])
@pytest.mark.parametrize("name", RULES)
def test_each_function_in_float32_is_close_to_float64(name, shape):
    """The values are held to the loops, and the gradients to those of plain sums in float64."""
    x = rule_inputs(shape[:1], *shape[1:])
    x["votes"] /= 4

    def poses(x):
        return jax.tree.leaves(by_function(name, x))[0]

    value, (gradients,) = with_gradients(poses, x)
    with jax.enable_x64():
        exact = with_gradients(poses, jax.tree.map(np.float64, x), platform=PLAIN)[1][0]
    assert relative_error(value[0], by_loop(name, one_example(x, 0))[0]) < 1e-5
    # The mixtures' logits are sums over a pose that reach 100, which float32 holds only to 1e-5.
    assert relative_error(gradients, exact) < (3e-5 if name in ("em", "variational") else 1e-5)


@pytest.mark.parametrize(
    ("window", "stride", "platform"), [((4, 3), 2, "cpu"), ((2, 5), (3, 1), "gpu")]
)
def test_transposed_convolution(window, stride, platform):
    arguments = normal(0, 2, 4, 5, 3), normal(1, *window, 3, 2)
    fast, plain = (
        with_gradients(
            partial(convolve_transposed, stride=stride, fast=x), *arguments, platform=platform
        )
        for x in (None, False)
    )
    assert relative_error(fast, plain) < 2e-5


def test_blocked_routing_gives_a_gradient_for_each_example_under_vmap(monkeypatch):
    monkeypatch.setattr(blocked, "BLOCK_FLOATS", 24)  # three blocks, whose couplings are kept
    poses, weights, bias = normal(0, 3, 2, 6, 2), normal(1, 6, 3, 2, 4), normal(2, 3, 4)
    bias = jnp.asarray(bias)

    def gradients(route):
        gradient = jax.grad(lambda w, u: route(u, w, bias, num_iterations=3).sum())
        return jax.jit(jax.vmap(gradient, (None, 0)))(weights, poses)

    assert relative_error(gradients(blocked.route_blocked), gradients(blocked.route_plain)) < 2e-5


@pytest.mark.parametrize(
    ("method", "images", "kernel", "stride", "padding", "stride_below"),
    [
        ("by_passes", (3, 12, 11, 4), (1, 2, 4, 3), 3, "VALID", None),  # some inputs go unread
        ("by_passes", (4, 12, 15, 3), (3, 4, 16, 8), 2, "SAME", 1),
        ("by_passes", (6, 9, 8, 2), (5, 2, 2, 3), 1, "SAME", None),
        ("by_passes", (17, 33, 35, 4), (3, 3, 4, 3), 2, "SAME", None),  # blocks, one part empty
        ("by_passes", (2, 9, 10, 32), (3, 2, 32, 64), (2, 3), "SAME", None),  # phase by phase
        ("by_passes", (3, 13, 9, 4), (5, 2, 4, 3), (3, 2), "SAME", None),
        ("transformed", (8, 40, 3, 16), (7, 1, 16, 16), (2, 1), "SAME", None),
        ("by_passes", (3, 21, 1, 4), (4, 1, 4, 3), (2, 1), "SAME", None),  # a signal
        ("by_passes", (3, 9, 10, 1), (3, 4, 1, 3), 2, "SAME", None),  # one channel
        ("by_passes", (2, 9, 9, 4), (2, 2, 4, 3), 1, ((1, 1), (1, 1)), None),  # a larger result
        ("by_patches", (3, 9, 10, 2), (3, 4, 2, 12), (2, 1), "SAME", None),
        ("by_patches", (3, 21, 1, 1), (4, 1, 1, 3), (2, 1), "VALID", None),
        ("by_taps", (3, 10, 8, 2), (1, 1, 2, 3), 3, "VALID", None),
        ("by_taps", (2, 9, 11, 32), (5, 5, 32, 24), (2, 3), "VALID", None),
        ("transformed", (8, 22, 21, 16), (7, 7, 16, 16), 3, "VALID", None),
        ("transformed", (8, 12, 20, 16), (6, 3, 16, 16), 1, "SAME", None),  # over MAX_TAPS
        ("transformed", (8, 21, 24, 3), (9, 9, 16, 16), 2, "SAME", 2),
    ],
)
def test_convolution(method, images, kernel, stride, padding, stride_below, spy_on, monkeypatch):
    if method == "transformed":
        monkeypatch.setattr(convolution_cpu, "COPY_COST", -30)  # so that narrow layers repay it
    spy = spy_on(transformed, "convolve") if method == "transformed" else spy_on(direct, method)
    error = convolution_error(images, kernel, stride, padding, stride_below, "cpu")
    assert spy.called
    assert error < (1e-4 if method == "transformed" else 1e-5)


def test_a_transform_that_would_take_too_much_memory_goes_row_by_row():
    """This is the second layer of cnn.py."""
    arguments, results, sizes = (normal(0, 128, 14, 14, 32), normal(1, 5, 5, 32, 64)), [], []

    def both_passes(fast, *arguments):
        y, pull_back = jax.vjp(partial(convolve, stride=1, padding="SAME", fast=fast), *arguments)
        return y, pull_back(y)

    for fast in (None, False):
        with jax.default_device(jax.devices("cpu")[0]):
            program = jax.jit(partial(both_passes, fast)).lower(*arguments).compile()
            results.append(program(*arguments))
        m = program.memory_analysis()
        sizes.append(m.argument_size_in_bytes + m.output_size_in_bytes + m.temp_size_in_bytes)
        assert ("convolution(" in program.as_text()) == (fast is False)
    assert relative_error(*results) < 1e-4
    assert sizes[0] < 2.2 * sizes[1]  # our oldest XLA keeps a little more than the newest


@pytest.mark.parametrize(
    ("images", "kernel", "stride", "padding", "stride_below"),
    [
        ((2, 23, 23, 1), (9, 9, 3, 4), 2, "VALID", 1),  # folded, as the paper's is
        ((2, 9, 17, 2), (8, 5, 2, 3), (2, 3), "SAME", None),  # folded, with margins
        ((2, 14, 15, 2), (5, 4, 2, 3), 2, "VALID", None),  # cropped
        ((2, 11, 12, 2), (9, 9, 2, 3), 2, "VALID", None),  # by patches
        ((2, 8, 1, 2), (7, 1, 2, 3), (2, 1), "SAME", None),  # a signal
        ((2, 13, 12, 3), (3, 2, 3, 20), (2, 1), "SAME", None),  # a first layer, by patches
    ],
)
def test_convolution_on_an_accelerator(images, kernel, stride, padding, stride_below):
    assert convolution_error(images, kernel, stride, padding, stride_below, "gpu") < 1e-5


def convolution_error(images, kernel, stride, padding, stride_below, platform):
    arguments = normal(0, *images), normal(1, *kernel)
    if stride_below:
        arguments += normal(2, 4, 4, images[3], kernel[2]), normal(3, kernel[2])

    def run(fast, x, kernel, *weights_below):
        below = (*weights_below, stride_below) if stride_below else None
        return convolve(x, kernel, stride=stride, padding=padding, fast=fast, below=below)

    return relative_error(
        *(with_gradients(partial(run, x), *arguments, platform=platform) for x in (None, False))
    )


@pytest.mark.parametrize(("dtype", "method"), [("float32", "convolve"), ("bfloat16", "by_taps")])
def test_a_kernel_nearly_as_large_as_its_map_avoids_the_passes(dtype, method, spy_on):
    """This is the quick start's PrimaryCaps, which the passes would make ten times as slow."""
    spy = spy_on(transformed if method == "convolve" else direct, method)
    x, kernel = (jax.ShapeDtypeStruct(x, dtype) for x in [(64, 11, 11, 64), (9, 9, 64, 128)])
    jax.eval_shape(for_platform(partial(convolve, stride=2, padding="VALID"), "cpu"), x, kernel)
    assert spy.called


@pytest.mark.parametrize(
    ("quick", "batch"),
    [(cast_votes_on_cpu, 5), (cast_votes_on_cpu, 9), (cast_votes_on_accelerator, 5)],
)
def test_votes(quick, batch):
    arguments = normal(0, batch, 7, 4), normal(1, 7, 3, 4, 6)
    fast, plain = (with_gradients(cast, *arguments) for cast in (quick, cast_votes))
    assert relative_error(fast, plain) < 1e-5


@pytest.mark.parametrize(
    "layer",
    [
        ConvCapsules(3, 4, stride=2, padding="SAME", routing="em", matrix=True),
        DenseCapsules(3, 5, add_coordinates=True, routing="em", num_iterations=2),
        DenseCapsules(3, 5, routing="variational", num_iterations=2),
        ConvCapsules(5, 4, kernel_size=2),
        LocalCapsules(3, 4, kernel_size=3),
    ],
    ids=["windows", "coordinates", "variational", "dynamic windows", "local"],
)
def test_routed_layers(layer):
    poses, activations = normal(0, 3, 4, 5, 2, 4), abs(normal(1, 3, 4, 5, 2)).clip(0, 1)
    activations[0] *= 1e-9  # so that one image's parents are nearly empty
    shapes = jax.eval_shape(layer.clone(fast=False).init, jax.random.key(0), poses)
    variables = jax.tree.map(lambda x: normal(x.size, *x.shape) / 2, shapes)
    variables["batch_stats"] = jax.tree.map(abs, variables.get("batch_stats", {}))

    def run(fast, variables, *children):
        parents = layer.clone(fast=fast).apply(variables, capsjax.Capsules(*children))
        return jnp.concatenate([parents.poses, parents.activations[..., None]], -1)

    fast, plain = (
        with_gradients(partial(run, x), variables, poses, activations) for x in (True, False)
    )
    for ours, expected in zip(*map(jax.tree.leaves, (fast, plain)), strict=True):
        assert relative_error(ours, expected) < 1e-4


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_whole_network(platform, spy_on, monkeypatch):
    monkeypatch.setattr(convolution_cpu, "COPY_COST", -30)
    spies = spy_on(transformed, "convolve"), spy_on(blocked, "_forward")
    model = capsjax.CapsNet(4, conv_channels=16, primary_types=2, decoder_widths=(16,))
    images, labels = np.abs(normal(0, 12, 28, 26, 1)).clip(0, 1), np.arange(12) % 4
    # NumPy draws the weights, since JAX's generator takes longer to compile than the network.
    shapes = jax.eval_shape(lambda: model.clone(fast=False).init(jax.random.key(0), images))
    variables = jax.tree.map(lambda x: normal(x.size, *x.shape) / 20, shapes)

    def run(fast):
        def loss(variables, images):
            out = model.clone(fast=fast).apply(variables, images, labels)
            return capsjax.margin_loss(out.lengths, labels).sum() + out.reconstructions.mean(), out

        return jax.jit(for_platform(jax.grad(loss, has_aux=True), platform))(variables, images)

    assert relative_error(run(fast=None), run(fast=False)) < 1e-4
    assert [spy.called for spy in spies] == [platform == "cpu"] * 2
