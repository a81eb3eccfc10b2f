import flax.linen as nn
import jax
import loops
import numpy as np
import pytest
from support import normal, relative_error

import capsjax
from capsjax.layers import ConvCapsules, DenseCapsules, RoutingRule
from capsjax.layers.rules.dynamic import Dynamic
from capsjax.layers.rules.self_routing import GATE_GAIN
from capsjax.models.matrix import MatrixCapsNet
from capsjax.ops.kernels.fast_or_plain import known_platform

KEY = jax.random.key(0)
NAMES = ["dynamic", "uniform", "em", "variational", "attention", "inverted_attention", "self"]


def grid(height, width, types=2, k=4):
    shape = (2, height, width, types)
    return capsjax.Capsules(normal(0, *shape, k), np.abs(np.tanh(normal(1, *shape))))


def random_params(layer, children):
    """None is left at zero, where a mistake in its use would not show."""
    shapes = jax.eval_shape(layer.init, KEY, children)["params"]
    scale = 1 / GATE_GAIN if layer.routing == "self" else 1
    return jax.tree.map(lambda x: scale * normal(x.size, *x.shape), shapes)


def by_loop(layer, params, children, slots):
    """`slots[i, j]` indexes the (child, parent) axes of a parameter, flattened; -1 is no link."""

    def spread(x):
        return x.reshape(-1, *x.shape[2:]).astype(np.float64)[slots]

    poses, a = (np.asarray(x[1], np.float64) for x in children.flatten())
    name, reach, own = layer.routing, slots >= 0, params.get("rule")
    u = loops.normalised(poses) if name == "inverted_attention" else poses
    votes = np.einsum("ik,ijkd->ijd", u, spread(params["weights"]))
    if name == "em":
        betas = (np.resize(own[x], slots.shape[1]).astype(float) for x in ("beta_u", "beta_a"))
        return loops.em(votes, reach, a, *betas, 3, 100 * slots.shape[1] / len(slots))
    if name == "variational":  # its averages are a mean of 0 and a variance of 1
        return loops.variational(votes, reach, a, types=params["weights"].shape[1])
    if name == "attention":
        return loops.attention(votes, reach, spread(own["prior"]))
    if name == "inverted_attention":
        return loops.inverted_attention(votes, reach, 3)
    if name == "self":
        gates = np.einsum("ik,ijk->ij", u, spread(own["gate_weights"])) + spread(own["gate_bias"])
        return loops.self_routing(votes, reach, a, GATE_GAIN * gates)
    return loops.dynamic(
        votes, reach, 1 if name == "uniform" else 3, leaky=getattr(name, "leaky", False)
    )


def assert_like_the_loop(layer, children, slots):
    params = random_params(layer, children)
    statistics = jax.eval_shape(layer.init, KEY, children).get("batch_stats", {})
    statistics = jax.tree.map_with_path(
        lambda at, x: np.full(x.shape, at[-1].key == "var", "f"), statistics
    )
    variables = {"params": params, "batch_stats": statistics}
    poses, activations = jax.jit(layer.apply)(variables, children).flatten()
    expected = by_loop(layer, params, children, slots)
    assert relative_error(poses[1], expected[0]) < 1e-3
    if expected[1] is not None:
        assert relative_error(activations[1], expected[1]) < 1e-3
    assert activations.min() >= 0 and activations.max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_dense_capsules_take_each_rule(name):
    assert_like_the_loop(
        DenseCapsules(3, 5, routing=name), grid(3, 4), np.arange(72).reshape(24, 3)
    )


@pytest.mark.parametrize(
    ("name", "stride", "padding", "leaky"),
    [
        *((name, 2, "VALID", False) for name in NAMES),
        ("em", 1, "SAME", False),
        ("dynamic", 1, "SAME", True),
    ],
)
def test_parents_at_all_positions_compete_for_a_child(name, stride, padding, leaky):
    """A convolutional layer is a dense one with most links missing, and the rest tied."""
    layer = ConvCapsules(3, 5, 3, stride, padding, routing=Dynamic(leaky=True) if leaky else name)
    (rows, columns), pad = ((5, 6), 1) if padding == "SAME" else ((2, 2), 0)
    slots = np.full((5, 6, 2, rows, columns, 3), -1)
    for y, x, t, row, column, j in np.ndindex(slots.shape):
        down, across = y + pad - row * stride, x + pad - column * stride
        if 0 <= down < 3 and 0 <= across < 3:
            slots[y, x, t, row, column, j] = ((down * 3 + across) * 2 + t) * 3 + j
    assert_like_the_loop(layer, grid(5, 6), slots.reshape(60, -1))


def test_variational_routing_standardises_each_type_in_training():
    large = nn.initializers.normal(0.5)  # beside the standardiser's epsilon
    layer, children = ConvCapsules(3, 5, routing="variational", kernel_init=large), grid(4, 5)
    variables = jax.jit(layer.init)(KEY, children)
    train = jax.jit(lambda x: layer.apply(x, children, mutable=["batch_stats"]))
    (poses, activations), changed = train(variables)
    for x, axes in ((poses, (0, 1, 2, 4)), (jax.scipy.special.logit(activations), (0, 1, 2))):
        assert abs(x.mean(axes)).max() < 1e-3 and abs(x.std(axes) - 1).max() < 0.01
    assert relative_error(changed["batch_stats"], variables["batch_stats"]) > 0.01


def test_variational_routing_starts_with_soft_couplings():
    layer, poses = DenseCapsules(8, routing="variational", matrix=True), normal(0, 4, 72, 16)
    inspect = jax.jit(lambda: layer.init_with_output(KEY, poses, method="inspect")[0][2])
    assert inspect()[:, -1].max(-1).mean() < 0.3


@pytest.mark.parametrize("name", ["dynamic", "em"])
def test_positions_may_share_w(name):
    layer = DenseCapsules(3, 5, routing=name, share_weights=True)
    assert_like_the_loop(layer, grid(3, 4, k=1), np.tile(np.arange(6).reshape(2, 3), (12, 1)))


def test_matrix_votes_share_w_across_positions_and_gain_coordinates():
    layer, children = DenseCapsules(3, 4, add_coordinates=True, matrix=True), grid(2, 5)
    params = random_params(layer, children)
    assert params["weights"].shape == (2, 3, 2, 2)
    _, votes, couplings = layer.apply({"params": params}, children, method="inspect")
    product = children.poses[1, 1, 3, 0].reshape(2, 2) @ params["weights"][0, 2]
    expected = product.ravel() + np.array([1.5 / 2, 3.5 / 5, 0, 0])
    assert relative_error(votes[1, (1 * 5 + 3) * 2, 2], expected) < 1e-5
    assert couplings.shape == (2, 3, 20, 3)


def test_the_matrix_network_leaves_out_the_coordinates_where_votes_are_summed():
    model = MatrixCapsNet(num_classes=3, capsule_types=(), decoder=False, routing="dynamic")
    out, _ = jax.jit(lambda x: model.init_with_output(KEY, x, internals=True))(
        np.ones((1, 9, 9, 1))
    )
    votes = out.votes.reshape(9, -1)  # of each position, which all see the same
    assert abs(votes - votes[0]).max() < 1e-5 < abs(votes).max()


def test_em_starts_unsaturated_above_squashed_children():
    children = capsjax.squash(9 * normal(0, 8, 64, 8))
    layer = DenseCapsules(routing="em")
    parents, _ = jax.jit(layer.init_with_output)(KEY, children)
    assert 0.3 < parents.activations.mean() < 0.8


def test_inspection_gives_the_votes_that_were_routed():
    layer, children = DenseCapsules(3, 5, routing="inverted_attention"), grid(1, 3)
    variables = {"params": random_params(layer, children)}
    parents, votes, _ = layer.apply(variables, children, method="inspect")
    assert relative_error(capsjax.inverted_attention_routing(votes, 3), parents.poses) < 1e-5


def test_fast_votes_have_the_plain_gradients_and_tangents():
    def loss(fast):
        layer = DenseCapsules(3, 5, routing="attention", fast=fast)
        return lambda *xs: (layer.apply({"params": xs[0]}, xs[1]).poses * normal(2, 2, 3, 5)).sum()

    poses = normal(0, 2, 7, 4)
    point = random_params(DenseCapsules(3, 5, routing="attention"), poses), poses
    fast, plain = (jax.jit(jax.grad(loss(path), (0, 1)))(*point) for path in (True, False))
    assert relative_error(fast, plain) < 1e-5
    slope = jax.jit(lambda x: jax.jvp(loss(True), point, x)[1])(plain)
    assert relative_error(slope, sum((x**2).sum() for x in jax.tree.leaves(plain))) < 1e-4


@pytest.mark.parametrize(
    ("name", "fast"), [("dynamic", True), ("uniform", True), ("attention", False)]
)
def test_dynamic_and_uniform_routing_never_form_the_votes_on_a_cpu(name, fast):
    layer, poses = DenseCapsules(3, 5, routing=name), normal(0, 11, 7, 4)
    with known_platform("cpu"):
        program = jax.make_jaxpr(layer.apply)({"params": random_params(layer, poses)}, poses)
    assert ("11,7,3,5" not in str(program)) == fast


def test_the_routing_bias_keeps_its_place_in_checkpoints():
    assert set(random_params(DenseCapsules(routing=Dynamic(use_bias=True)), grid(1, 1))) == {
        "weights",
        "bias",
    }


class ForgetsActivations(RoutingRule):
    def __call__(self, links):
        return links.votes().sum(-3)


@pytest.mark.parametrize(
    ("layer", "phrase"),
    [
        (DenseCapsules(routing="unheard"), "import the module"),
        (DenseCapsules(routing=nn.Dense), "subclass of RoutingRule"),
        (DenseCapsules(routing=ForgetsActivations), "must return capsjax.Capsules"),
        (DenseCapsules(matrix=True), "same square size"),
        (ConvCapsules(), "3x3"),
    ],
)
def test_mistakes_are_named(layer, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        jax.eval_shape(layer.init, KEY, grid(2, 2))


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(capsjax.CapsjaxError, match="another name"):
        capsjax.register_routing("dynamic", ForgetsActivations)
