"""Convolutions, pooling and capsule layers along one, two or three axes."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax import lax

from capsjax.layers import ConvCapsules, DenseCapsules, LocalCapsules, UpCapsules
from capsjax.ops.kernels.convolution import convolve, convolve_transposed
from capsjax.ops.pooling import max_pool


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("sides", "size", "stride"),
    [
        ((9,), (3,), (2,)),
        ((7, 5, 6), (3, 2, 3), (2, 1, 2)),
        ((4, 4, 5), (4, 3, 2), (3, 2, 2)),
        ((3, 3, 3), (1, 1, 2), (2, 2, 2)),
    ],
)
def test_convolutions_are_xlas_own(sides, size, stride):
    x, kernel, axes = normal(0, 2, *sides, 3), normal(1, *size, 3, 4), "DHW"[-len(sides) :]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"

    def pairs(x, kernel):
        for padding in ("SAME", "VALID"):
            expected = lax.conv_general_dilated(
                x, kernel, stride, padding, dimension_numbers=layout
            )
            yield convolve(x, kernel, stride=stride, padding=padding), expected
        expected = lax.conv_transpose(x, kernel, stride, "SAME", dimension_numbers=layout)
        yield convolve_transposed(x, kernel, stride=stride), expected

    for ours, expected in jax.jit(lambda *x: list(pairs(*x)))(x, kernel):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_volume_is_pooled_along_all_three_axes():
    x = normal(0, 2, 5, 4, 7, 3)
    np.testing.assert_array_equal(jax.jit(max_pool)(x), nn.max_pool(x, (2, 2, 2), (2, 2, 2)))


@pytest.mark.parametrize("cls", [ConvCapsules, LocalCapsules, UpCapsules])
def test_a_layer_gives_the_same_along_any_axis(cls):
    """A line of capsules is a grid of one, two or three axes, if the others have one position."""
    line, results = 0.3 * normal(0, 2, 7, 2, 4), []
    for shape in ((7,), (7, 1), (7, 1, 1), (1, 1, 7)):
        size, stride = ([x if side > 1 else 1 for side in shape] for x in (3, 2))
        layer, grid = (
            cls(3, 4, tuple(size), tuple(stride), fast=False),
            line.reshape(2, *shape, 2, 4),
        )
        shapes = jax.eval_shape(layer.init, jax.random.key(0), grid)
        variables = jax.tree.map(lambda x: normal(1, *x.shape), shapes)
        results.append(jax.jit(layer.apply)(variables, grid).poses.reshape(2, -1, 3, 4))
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-5)


def test_a_volumes_coordinates_are_added_to_three_numbers():
    layer, grid = (
        DenseCapsules(2, 4, add_coordinates=True, fast=False),
        np.zeros((1, 2, 1, 4, 1, 4), "f"),
    )
    votes = jax.jit(
        lambda: layer.init_with_output(jax.random.key(0), grid, method="inspect")[0][1]
    )()
    assert votes[0, -1, 0].tolist() == [0.75, 0.5, 0.875, 0]
