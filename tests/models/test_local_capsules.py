"""The layers that route at each position, against float64 loops, and the networks made of them."""

import jax
import loops
import numpy as np
import pytest
from support import normal, relative_error

import capsjax
from capsjax.layers import ConvCapsules, LocalCapsules, UpCapsules
from capsjax.layers.rules.dynamic import Dynamic
from capsjax.layers.rules.self_routing import GATE_GAIN
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model
from capsjax.ops.kernels.convolution import convolve

TYPES, DIM = 3, 5


def votes_down(poses, kernel, stride):
    """Each parent gathers its window, around which the grid is padded evenly."""
    shape = [-(-side // step) for side, step in zip(poses.shape, stride, strict=False)]
    overhang = (np.array(shape) - 1) * stride + kernel.shape[:2] - poses.shape[:2]
    votes = np.zeros((*shape, poses.shape[2], kernel.shape[3]))
    for place in np.ndindex(*shape):
        for tap in np.ndindex(kernel.shape[:2]):
            child = np.multiply(place, stride) + tap - overhang.clip(0) // 2
            if (child >= 0).all() and (child < poses.shape[:2]).all():
                votes[place] += poses[*child] @ kernel[tap]
    return votes


def votes_up(poses, kernel, stride):
    """Each child scatters over a window, from which the overhang is cut evenly."""
    shape, window = np.multiply(poses.shape[:2], stride), np.array(kernel.shape[:2])
    votes = np.zeros((*shape, poses.shape[2], kernel.shape[3]))
    for child in np.ndindex(poses.shape[:2]):
        for tap in np.ndindex(*window):
            place = np.multiply(child, stride) + tap - (window - stride) // 2
            if (place >= 0).all() and (place < shape).all():
                votes[*place] += poses[child] @ kernel[*(window - 1 - tap)]
    return votes


def routed(layer, params, votes, poses, activations):
    reach, own = np.ones(votes.shape[:2], bool), params.get("rule")
    if layer.routing == "em":
        return loops.em(
            votes, reach, activations, own["beta_u"], own["beta_a"], 3, 100 * TYPES / len(votes)
        )
    if layer.routing == "attention":
        return loops.attention(votes, reach, own["prior"])
    if layer.routing == "inverted_attention":
        return loops.inverted_attention(votes, reach, 3)
    if layer.routing == "self":
        gates = np.einsum("ik,ijk->ij", poses, own["gate_weights"]) + own["gate_bias"]
        return loops.self_routing(votes, reach, activations, GATE_GAIN * gates)
    passes = 1 if layer.routing == "uniform" else 3
    return loops.dynamic(
        votes, reach, passes, params.get("bias", 0.0), getattr(layer.routing, "leaky", False)
    )


@pytest.mark.parametrize(
    ("cls", "children", "kernel", "stride", "options"),
    [
        (LocalCapsules, 2, (3, 3), (2, 2), {"routing": Dynamic(use_bias=True)}),
        (
            LocalCapsules,
            5,
            (3, 1),
            (1, 2),
            {"routing": Dynamic(leaky=True)},
        ),  # too many for the fast routing
        (LocalCapsules, 3, (2, 3), (2, 1), {"routing": "self"}),
        (LocalCapsules, 3, (3, 3), (1, 1), {"routing": "inverted_attention"}),
        (LocalCapsules, 3, (3, 3), (2, 2), {"routing": "attention", "fast": False}),
        (UpCapsules, 3, (4, 4), (2, 2), {}),
        (UpCapsules, 2, (3, 2), (2, 1), {"routing": "uniform", "fast": False}),
        (UpCapsules, 4, (4, 4), (2, 2), {"routing": "em"}),
    ],
)
def test_each_position_routes_as_the_loop_does(cls, children, kernel, stride, options):
    layer, shape = cls(TYPES, DIM, kernel, stride, **options), (2, 3, 4, children)
    given = capsjax.Capsules(normal(0, *shape, 4), np.abs(np.tanh(normal(1, *shape))))
    shapes = jax.eval_shape(layer.init, jax.random.key(0), given)["params"]
    scale = 1 / GATE_GAIN if layer.routing == "self" else 0.3
    params = jax.tree.map(lambda x: scale * normal(x.size, *x.shape), shapes)
    found = jax.device_get(jax.jit(layer.apply)({"params": params}, given))

    # The second image is checked, since a layer that mixed up types and images would spoil it.
    params, (poses, activations) = jax.tree.map(np.float64, (params, [x[1] for x in given]))
    poses = loops.normalised(poses) if layer.routing == "inverted_attention" else poses
    votes = (votes_up if cls is UpCapsules else votes_down)(poses, params["kernel"], stride)
    assert found.poses.shape == (2, *votes.shape[:2], TYPES, DIM)
    for place in np.ndindex(votes.shape[:2]):
        below = tuple((np.floor_divide if cls is UpCapsules else np.multiply)(place, stride))
        own = votes[place].reshape(children, TYPES, DIM)
        expected = routed(layer, params, own, poses[below], activations[below])
        assert relative_error(found.poses[1][place], expected[0]) < 1e-3
        if expected[1] is not None:
            assert relative_error(found.activations[1][place], expected[1]) < 1e-3


def test_a_normalised_layer_ignores_the_size_of_its_kernel_and_keeps_its_gain():
    layer, poses = (
        LocalCapsules(TYPES, 32, 1, normalise=True, gain=0.1),
        normal(0, 2, 9, 9, 1, 32) / 32**0.5,
    )
    kernel, apply = normal(1, 1, 1, 32, TYPES * 32), jax.jit(layer.apply)
    small, large = (apply({"params": {"kernel": size * kernel}}, poses) for size in (1, 50))
    assert relative_error(large, small) < 1e-5
    assert small.activations.mean() == pytest.approx(
        0.1**2, 0.1
    )  # the squash squares a short input


def test_windows_that_are_not_square_match_their_transposes():
    poses, tall = normal(0, 1, 7, 3, 2, 4), ConvCapsules(TYPES, DIM, (3, 1), (2, 1), "SAME")
    variables = {"params": {"weights": normal(1, 6, TYPES, 4, DIM)}}
    wide = tall.clone(kernel_size=(1, 3), stride=(1, 2))
    found = jax.jit(tall.apply)(variables, poses).poses
    assert found.shape == (1, 4, 3, TYPES, DIM)
    expected = jax.jit(wide.apply)(variables, poses.swapaxes(1, 2)).poses.swapaxes(1, 2)
    assert relative_error(found, expected) < 1e-5


def test_a_signal_is_convolved_along_time():
    signals, kernel = normal(0, 2, 11, 1, 3), normal(1, 4, 1, 3, 2)
    found = convolve(signals, kernel, stride=(2, 1), padding="SAME", fast=False)
    assert (
        relative_error(found[1], votes_down(signals[1, :, :, None], kernel, (2, 1))[:, :, 0]) < 1e-5
    )


@pytest.mark.parametrize("narrow", [False, True])
def test_the_u_net_has_as_many_parameters_as_segcaps_at_any_size(narrow):
    counts = []
    for name in ("segcaps", "unet"):
        config = capsjax.load_config(
            "segmentation:paper", {"model.name": name, "model.narrow": narrow}
        )
        config.model.fast = False
        config.loss.reconstruction_weight = 0.0 if narrow else 1.0
        anatomy = dissect(build_model(config, 2), (37, 50, 1), 2)
        assert anatomy.output.scores.shape == (1, 37, 50, 2)
        counts.append(anatomy.parameters)
    assert counts[1] == pytest.approx(counts[0], 0.02)
    assert narrow or round(counts[0] / 1e6, 1) == 1.4  # as published
