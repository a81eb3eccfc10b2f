import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from support import digits, normal, relative_error

import capsjax
from capsjax.layers import Decoder, DenseCapsules, PrimaryCapsules
from capsjax.models import deep
from capsjax.ops.pooling import max_pool

KEY = jax.random.key(0)


def test_a_primary_capsule_is_adjacent_channels_at_one_position():
    features, layer = normal(0, 2, 9, 11, 5), PrimaryCapsules(3, 4, kernel_size=3)
    capsules, variables = jax.jit(layer.init_with_output)(KEY, features)
    s = nn.Conv(12, (3, 3), 2, "VALID").apply(variables, features)
    expected = capsjax.squash(s[1, 2, 3, 4:8])
    assert relative_error(capsules.poses[1, 2, 3, 1], expected) < 1e-5
    assert capsules.activations[1, 2, 3, 1] == pytest.approx(np.linalg.norm(expected), rel=1e-5)
    assert relative_error(capsules.flatten().poses[1, (2 * 5 + 3) * 3 + 1], expected) < 1e-5


def test_dense_capsules_route_each_childs_own_votes():
    poses, layer = normal(0, 9, 2, 3, 4), DenseCapsules(5, 7)
    parents, variables = jax.jit(layer.init_with_output)(KEY, poses)
    votes = np.einsum("bik,ijkd->bijd", poses.reshape(9, 6, 4), variables["params"]["weights"])
    assert relative_error(parents.poses, capsjax.routing(votes)) < 1e-5


def test_the_decoder_sees_the_labelled_capsule_alone():
    poses, labels, decoder = normal(0, 2, 3, 4), np.array([2, 0]), Decoder((5, 6, 1), (16,))
    variables = decoder.init(KEY, poses)
    gradient = jax.grad(lambda x: decoder.apply(variables, x, labels).sum())(poses)
    np.testing.assert_array_equal(np.abs(gradient).sum(-1) > 0, np.eye(3)[labels])
    several = decoder.apply(variables, poses, np.array([[1, 2], [1, 0]]))
    assert relative_error(several[:, 1], decoder.apply(variables, poses, labels)) < 1e-6


class Stack(nn.Module):
    @nn.compact
    def __call__(self, images):
        capsules = PrimaryCapsules(4, 8, kernel_size=9, stride=4)(images)
        for size in (16, 12, 8, 4):
            capsules = DenseCapsules(size, 8)(capsules)
        return capsules.activations


class OwnBackbone(nn.Module):
    @nn.compact
    def __call__(self, images):
        features = nn.avg_pool(nn.relu(nn.Conv(16, (3, 3))(images)), (4, 4), (4, 4))
        return DenseCapsules(4, 8)(PrimaryCapsules(4, 8, kernel_size=3)(features)).activations


@pytest.mark.parametrize("model", [Stack(), OwnBackbone()], ids=["four layers", "own backbone"])
@pytest.mark.slow
def test_learns_from_the_default_initialisation_in_a_users_loop(model):
    images, labels = digits((0, 1, 2, 3), 1200)
    images, adam = images.reshape(-1, 28, 28, 1) / np.float32(255), optax.adam(3e-3)

    @jax.jit
    def step(params, state, x, y):
        gradients = jax.grad(lambda p: capsjax.margin_loss(model.apply(p, x), y).mean())(params)
        updates, state = adam.update(gradients, state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(model.init)(KEY, images[:1])
    state = adam.init(params)
    for rows in np.random.default_rng(0).integers(1000, size=(120, 32)):
        params, state = step(params, state, images[rows], labels[rows])
    assert np.mean(jax.jit(model.apply)(params, images[1000:]).argmax(-1) == labels[1000:]) > 0.9


def test_pooled_blocks_match_flax_and_spare_a_side_of_one():
    x = normal(0, 2, 5, 6, 3)
    np.testing.assert_array_equal(max_pool(x), nn.max_pool(x, (2, 2), (2, 2)))
    ours, flax = (
        jax.grad(lambda x, pool=pool: (pool(x) ** 2).sum())(x)
        for pool in (max_pool, lambda x: nn.max_pool(x, (2, 2), (2, 2)))
    )
    np.testing.assert_array_equal(ours, flax)
    assert max_pool(x[:, :, :1]).shape == (2, 2, 1, 3)
    model = deep.DeepLinear(block_strides=(1, 1, 1), padding="SAME", pooled_blocks=(1, 3))
    shapes = jax.eval_shape(model.init, jax.random.key(0), normal(0, 1, 8, 12, 1))
    assert shapes["params"]["classes"]["kernel"].shape == (2 * 3 * 128, 10)
    with pytest.raises(capsjax.CapsjaxError, match="blocks 1 to 3"):
        jax.eval_shape(model.clone(pooled_blocks=(4,)).init, jax.random.key(0), x)
