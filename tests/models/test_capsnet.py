import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import normal, relative_error

import capsjax

KEY = jax.random.key(0)
NARROW = {"conv_channels": 16, "primary_types": 2, "decoder_widths": (16,)}


def shapes_of(model, *image_shape):
    images = jnp.zeros(image_shape)
    return jax.eval_shape(lambda: model.init_with_output(KEY, images, internals=True))


def test_shapes_are_the_papers():
    out, variables = shapes_of(capsjax.CapsNet(), 2, 28, 28, 1)
    params = variables["params"]
    assert params["conv1"]["kernel"].shape == (9, 9, 1, 256)
    assert params["primary"]["kernel"].shape == (9, 9, 256, 256)
    assert params["classes"]["weights"].shape == (1152, 10, 8, 16)
    assert out.primary.poses.shape == (2, 6, 6, 32, 8)
    assert out.votes.shape == (2, 1152, 10, 16)
    assert out.couplings.shape == (2, 3, 1152, 10)
    assert out.capsules.shape == (2, 10, 16)
    assert out.scores.shape == out.lengths.shape == (2, 10)
    assert out.reconstructions.shape == (2, 28, 28, 1)


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 8_215_568), ({"decoder": False}, 6_804_224), ({"routing_bias": True}, 8_215_728)],
)
def test_parameter_counts_are_the_papers(options, count):
    _, variables = shapes_of(capsjax.CapsNet(**options), 1, 28, 28, 1)
    assert sum(x.size for x in jax.tree.leaves(variables)) == count


@pytest.mark.parametrize("shape", [(1, 17, 17, 1), (5, 31, 45, 3), (130, 40, 40, 2)])
def test_any_shape_and_class_count(shape):
    out, _ = shapes_of(capsjax.CapsNet(7), *shape)
    assert (out.scores.shape, out.reconstructions.shape) == ((shape[0], 7), shape)


@pytest.mark.parametrize(("stem", "smallest"), [((), 17), ((4, 4), 65)])
def test_the_smallest_size_is_named_and_works(stem, smallest):
    model = capsjax.CapsNet(stem_channels=stem)
    assert shapes_of(model, 1, smallest, smallest, 1)[0].primary.poses.shape[1:3] == (1, 1)
    with pytest.raises(capsjax.CapsjaxError, match=f"{smallest}x{smallest}"):
        shapes_of(model, 1, smallest - 1, 99, 1)


def test_bytes_are_not_taken_for_floats():
    with pytest.raises(capsjax.CapsjaxError, match="255"):
        capsjax.CapsNet().init(KEY, np.zeros((1, 28, 28, 1), np.uint8))


@pytest.fixture(scope="module")
def narrow():
    model, images = capsjax.CapsNet(4, **NARROW), np.abs(normal(0, 12, 28, 26, 1)).clip(0, 1)
    return model, jax.jit(model.init)(KEY, images), images


def test_a_default_model_has_the_plain_paths_tangents_and_hessian():
    model = capsjax.CapsNet(3, conv_channels=4, primary_types=2, primary_kernel=3, decoder=False)
    images, directions = np.abs(normal(0, 9, 16, 16, 1)), normal(1, 9, 16, 16, 1, 2)
    shapes = jax.eval_shape(model.init, KEY, images)
    variables = jax.tree.map(lambda x: normal(x.size, *x.shape) / 5, shapes)

    def derivatives(fast):
        def total(amounts):
            moved = images + directions @ amounts
            return model.clone(fast=fast).apply(variables, moved).scores.sum()

        origin = jnp.zeros(2)
        return jax.jvp(total, (origin,), (origin + 1,))[1], jax.hessian(total)(origin)

    default, plain = (jax.jit(derivatives, static_argnums=0)(x) for x in (None, False))
    assert relative_error(default, plain) < 1e-4


def test_no_batch_size_is_built_in(narrow):
    model, variables, images = narrow
    apply = jax.jit(model.apply)
    alone, together = apply(variables, images[3:4]), apply(variables, images)
    assert relative_error(alone.capsules[0], together.capsules[3]) < 1e-4


def test_internals_are_those_that_made_the_output(narrow):
    model, variables, images = narrow
    out = jax.jit(lambda x: model.apply(variables, x, internals=True))(images)
    s = jnp.einsum("bij,bijd->bjd", out.couplings[:, -1], out.votes)
    assert relative_error(capsjax.squash(s), out.capsules) < 1e-5


def test_the_model_reconstructs_from_the_label_when_it_has_one(narrow):
    model, variables, images = narrow
    apply = jax.jit(model.apply)
    free = apply(variables, images)
    predicted = free.scores.argmax(-1)
    same, other = (apply(variables, images, (predicted + k) % 4).reconstructions for k in (0, 1))
    np.testing.assert_allclose(same, free.reconstructions, atol=1e-7)
    assert not np.array_equal(other, same)


def test_bfloat16_keeps_float32_parameters_and_outputs(narrow):
    model, variables, images = narrow
    half = model.clone(dtype=jnp.bfloat16)
    shapes = jax.eval_shape(half.init_with_output, KEY, images)
    assert {x.dtype.name for x in jax.tree.leaves(shapes)} == {"float32"}
    rough, exact = (jax.jit(m.apply)(variables, images).capsules for m in (half, model))
    assert 1e-4 < relative_error(rough, exact) < 5e-2
