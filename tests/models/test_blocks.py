"""The options of the convolutions under `deep` and `linear`."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import normal, relative_error

import capsjax
from capsjax.data.augment import augment, augment_signal
from capsjax.models.deep import DeepCapsNet, DeepLinear

KEY = jax.random.key(0)
SMALL = {"block_channels": (4, 4), "block_kernels": (3, 3), "block_strides": (1, 1)}
SMALL |= {"padding": "SAME", "num_classes": 3}


@pytest.mark.parametrize(("activation", "residual"), [("silu", False), ("relu", True)])
def test_blocks_follow_their_formula(activation, residual):
    images = normal(0, 2, 6, 6, 1)
    model = DeepLinear(block_activation=activation, residual=residual, **SMALL)
    output, variables = jax.jit(model.init_with_output)(KEY, images)
    params = variables["params"]

    def block(name, x):  # BatchNorm starts as the identity, but for its epsilon
        return getattr(nn, activation)(nn.Conv(4, (3, 3)).apply({"params": params[name]}, x))

    first = block("conv1", images)  # which changes the channels, and so adds nothing
    features = block("conv2", first) + residual * first
    expected = nn.Dense(3).apply({"params": params["classes"]}, features.reshape(2, -1))
    assert relative_error(output.logits, expected) < 1e-3


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((6, 6, 1), {}), ((12, 1, 2), {"signals": True}), ((4, 4, 4, 1), {"volumes": True})],
)
def test_average_mirror_takes_the_same_mirror_image_as_training(shape, kind):
    image, change = normal(0, *shape), augment_signal if "signals" in kind else augment
    drawn = jax.vmap(lambda key: change(key, image, flip=True))(jax.random.split(KEY, 16))
    both = np.unique(drawn, axis=0)
    assert len(both) == 2
    model = DeepLinear(**SMALL, **kind)
    apart, variables = jax.jit(model.init_with_output)(KEY, both)
    joined = jax.jit(model.clone(average_mirror=True).apply)(variables, both)
    assert relative_error(joined.logits, np.tile(apart.logits.mean(0), (2, 1))) < 1e-5


def test_average_mirror_makes_capsules_invariant_and_leaves_training_alone():
    images, plain = normal(0, 3, 6, 6, 1), DeepCapsNet(primary_types=2, decoder=False, **SMALL)
    averaging, variables = plain.clone(average_mirror=True), jax.jit(plain.init)(KEY, images)

    def scores(model, images, train=False):
        apply = jax.jit(lambda x: model.apply(variables, x, train=train, mutable="batch_stats"))
        return apply(images)[0].scores

    mirrored = images[:, :, ::-1]
    assert relative_error(scores(plain, images), scores(plain, mirrored)) > 1e-2
    assert relative_error(scores(averaging, images), scores(averaging, mirrored)) < 1e-5
    np.testing.assert_array_equal(scores(averaging, images, True), scores(plain, images, True))


def test_average_mirror_goes_with_the_flips_and_stays_for_the_control():
    recipe = "cifar10_fast:long"
    assert capsjax.load_config(recipe, {"model.name": "linear"}).model.average_mirror
    assert not capsjax.load_config(recipe, {"augment.flip": False}).model.average_mirror
    with pytest.raises(capsjax.CapsjaxError, match=r"unless augment\.flip is set"):
        capsjax.load_config("mnist_fast", {"model.average_mirror": True})
