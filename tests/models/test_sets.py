"""Sets of any length: masks, and one W for all children."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rules import RULES, by_function, rule_inputs
from support import Slots, normal, relative_error

import capsjax
from benchmarks import point_sets
from capsjax.layers import ConvCapsules, DenseCapsules
from capsjax.layers.rules.dynamic import Dynamic

KEY = jax.random.key(0)
# The first set has five children among twelve places, the second is full, and the third is empty.
REAL = np.array([0, 2, 3, 7, 11])
MASK = np.array([np.isin(np.arange(12), REAL), [True] * 12, [False] * 12])


def padded(x, mask=MASK):
    x = x.copy()
    x[~mask] = np.resize([np.nan, np.inf, 5], x[~mask].shape)
    return x


def random_variables(layer, children):
    """None is left at zero, where a mistake in its use would not show."""
    shapes = jax.eval_shape(layer.init, KEY, children)
    return jax.tree.map_with_path(
        lambda at, x: (abs if at[-1].key == "var" else np.asarray)(normal(x.size, *x.shape) / 4),
        shapes,
    )


def with_gradients(function, *arguments):
    """Gives the parents and the couplings, and the gradients of the first set's parents."""

    def loss(*arguments):
        parents, couplings = function(*arguments)
        return sum(jnp.sin(x[0]).sum() for x in jax.tree.leaves(parents)), (parents, couplings)

    places = tuple(range(len(arguments)))
    return jax.jit(jax.grad(loss, places, has_aux=True))(*arguments)


def first(tree):
    return jax.tree.map(lambda x: x[:1], tree)


def assert_like_the_five_alone(found, alone):
    (weights, children), (parents, couplings) = found
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))
    assert not any(x[~MASK].any() for x in jax.tree.leaves(children))
    assert not couplings.swapaxes(1, 2)[~MASK].any()
    children = jax.tree.map(lambda x: x[:1, REAL], children)
    actual = (weights, children), (first(parents), couplings[:1, :, REAL])
    assert relative_error(actual, alone) < 2e-4


@pytest.mark.parametrize("name", RULES)
def test_padding_changes_no_function(name):
    shared = rule_inputs((3,), children=12) | {"prior": np.float32(0.1)}
    children = {key: padded(shared.pop(key)) for key in ("votes", "a", "gates")}

    def route(shared, children, **options):
        if name != "dynamic":
            return by_function(name, shared | children, return_couplings=True, **options)
        functions = capsjax.routing, capsjax.coupling_coefficients
        return [function(children["votes"], **options) for function in functions]

    found = with_gradients(partial(route, mask=MASK), shared, children)
    alone = with_gradients(route, shared, jax.tree.map(lambda x: x[:1, REAL], children))
    assert_like_the_five_alone(found, alone)


@pytest.mark.parametrize("rule", [*RULES, "uniform", Slots])
def test_a_set_of_any_length_ignores_its_padding(rule):
    layer = DenseCapsules(3, 5, routing=rule, share_weights=True)
    children = capsjax.Capsules(padded(normal(0, 3, 12, 4)), padded(abs(normal(1, 3, 12)) / 4))
    variables = random_variables(layer, children)

    def route(params, children, **options):
        own = variables | {"params": params}
        return layer.apply(own, children, method="inspect", rngs=KEY, **options)[::2]

    found = with_gradients(partial(route, mask=MASK), variables["params"], children)
    five = jax.tree.map(lambda x: x[:1, REAL], children)
    assert_like_the_five_alone(found, with_gradients(route, variables["params"], five))


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (12,)),  # nine examples take the blocked path
        ({"routing": "em", "add_coordinates": True}, (2, 3, 2)),
        ({"share_weights": True}, (6, 2)),
    ],
)
def test_what_masked_bare_poses_hold_makes_no_difference_to_any_dense_layer(options, shape):
    layer, mask = DenseCapsules(3, 5, **options), np.tile(MASK, (3, 1)).reshape(9, *shape)
    poses = normal(0, 9, *shape, 4)
    variables = random_variables(layer, poses)

    @jax.jit
    def both(poses):
        parents, pull_back = jax.vjp(partial(layer.apply, mask=mask), variables, poses)
        return parents, pull_back(parents)

    found = both(padded(poses, mask))
    assert relative_error(found, both(poses)) == 0
    assert found[1][1][mask].any() and not found[1][1][~mask].any()
    np.testing.assert_array_equal(found[0].poses[2], 0)  # of the empty set


@pytest.mark.parametrize("shape", [(7,), (2, 3, 2)])
def test_shared_matrices_route_as_their_votes_do(shape):
    rule = Dynamic(leaky=len(shape) > 1, stop_gradient=len(shape) > 1, use_bias=True)
    layer, poses = DenseCapsules(3, 5, routing=rule, share_weights=True), normal(0, 2, *shape, 4)
    variables = random_variables(layer, poses)
    assert len(variables["params"]["weights"]) == (2 if len(shape) > 1 else 1)

    def gradients(layer):
        return with_gradients(lambda *x: (layer.apply(*x), None), variables, poses)

    assert relative_error(gradients(layer), gradients(layer.clone(fast=False))) < 2e-5


def test_a_set_may_have_no_places_at_all():
    layer, nothing = DenseCapsules(3, 5, share_weights=True), np.zeros((2, 0, 4), "f")
    parents, _ = jax.jit(layer.init_with_output)(KEY, nothing)
    np.testing.assert_array_equal(parents.activations, np.zeros((2, 3)))


def test_one_mask_may_serve_every_example_and_may_be_of_integers():
    votes = normal(0, 2, 12, 3, 4)
    found = capsjax.routing(votes, mask=MASK[0].astype(int).tolist())
    assert relative_error(found, capsjax.routing(votes[:, REAL])) < 1e-5


@pytest.mark.parametrize(
    ("layer", "shape", "mask", "phrase"),
    [
        (DenseCapsules(), (3, 12, 4), MASK.astype("f"), "float32. Pass booleans"),
        (DenseCapsules(), (3, 12, 4), MASK.T, r"shape \(12, 3\).*here \(3, 12\)"),
        (DenseCapsules(), (3, 12, 4), np.array([5, 12, 0]), "one boolean for each child"),
        (ConvCapsules(), (3, 12, 1, 4), MASK[..., None], "ConvCapsules takes no mask"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(layer, shape, mask, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        jax.eval_shape(partial(layer.init, mask=mask), KEY, np.zeros(shape, "f"))


class Outer(nn.Module):
    @nn.compact
    def __call__(self, poses, mask=None):
        parts = DenseCapsules(4, 8, share_weights=True, name="parts")(poses, mask=mask)
        return DenseCapsules(3, 5, routing="em", name="wholes")(parts)


def test_any_model_gives_its_layers_couplings_as_intermediates():
    poses = padded(normal(0, 3, 12, 4))
    variables = jax.jit(Outer().init)(KEY, poses, MASK)
    assert list(variables) == ["params"]
    inspect = partial(Outer().apply, mutable="intermediates")
    parents, state = jax.jit(inspect)(variables, poses, MASK)
    sown = state["intermediates"]
    assert sorted(sown["parts"]) == sorted(sown["wholes"]) == ["couplings", "votes"]
    assert sown["wholes"]["couplings"][0].shape == (3, 3, 4, 3)
    expected = capsjax.coupling_coefficients(sown["parts"]["votes"][0], mask=MASK)
    assert relative_error(sown["parts"]["couplings"][0], expected) < 1e-5
    assert relative_error(parents, jax.jit(Outer().apply)(variables, poses, MASK)) < 1e-5


def test_couplings_that_are_not_used_cost_nothing():
    layer, poses = DenseCapsules(), normal(0, 16, 40, 8)
    variables = jax.eval_shape(layer.init, KEY, poses)

    def cost(apply):
        return jax.jit(apply).lower(variables, poses).cost_analysis()["flops"]

    asking = partial(layer.apply, mutable="intermediates")
    assert cost(layer.apply) == cost(lambda *x: asking(*x)[0]) < cost(asking)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", point_sets.POOLINGS)
def test_each_pooling_of_the_example_learns_digits_from_their_points(pooling):
    assert point_sets.accuracy(pooling, seed=0, num_steps=60) > 25  # guessing gets 10
