"""Under Flax's NNX."""

import jax
import numpy as np
import pytest
from flax import nnx

import capsjax
from capsjax.layers import DenseCapsules, PrimaryCapsules, to_nnx

FEATURES = 3 + np.random.default_rng(0).random((4, 5, 5, 2), "f")
PRIMARY = PrimaryCapsules(2, 4, 3, normalise=True, fast=False)


def test_a_layer_that_normalises_must_be_told_whether_it_trains():
    with pytest.raises(capsjax.CapsjaxError, match="to_nnx"):
        jax.eval_shape(PRIMARY.init, jax.random.key(0), FEATURES)


def test_train_and_eval_reach_the_statistics_of_wrapped_layers():
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.parts = to_nnx(PRIMARY, rngs)
            self.classes = to_nnx(DenseCapsules(3, 4, routing="variational", fast=False), rngs)

        def __call__(self, x):
            return self.classes(self.parts(x))

    net = nnx.bridge.lazy_init(Net(nnx.Rngs(0)), FEATURES)

    def changed():
        before = jax.tree.map(np.array, jax.tree.leaves(nnx.state(net, nnx.BatchStat)))
        nnx.jit(lambda net: net(FEATURES))(net)
        after = jax.tree.leaves(nnx.state(net, nnx.BatchStat))
        return [bool((x != y).any()) for x, y in zip(before, after, strict=True)]

    net.train()
    assert changed() == [True] * 6
    net.eval()
    assert changed() == [False] * 6


def test_a_wrapped_layer_takes_a_mask_and_sows_its_couplings_while_it_trains():
    poses, mask = FEATURES[:, 0], np.arange(5) < 3
    layer = to_nnx(DenseCapsules(3, 4, routing="variational", share_weights=True), nnx.Rngs(0))
    nnx.bridge.lazy_init(layer, poses)

    @nnx.jit
    def couplings(layer):
        layer(poses, mask=mask, mutable="intermediates")
        return nnx.pop(layer, nnx.Intermediate)["couplings"][0]

    np.testing.assert_allclose(couplings(layer).sum(-1), np.broadcast_to(mask, (4, 3, 5)), 1e-5)
    assert layer.rule["pose_norm"]["mean"][...].any()
