"""Penalties that a network sows, and losses that a user registers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import (
    TINY,
    Penalised,
    assert_refused,
    load_data,
    metrics,
    normal,
    relative_error,
    steps_for,
    succeeded,
)

import capsjax
from capsjax.tasks.losses import all_losses
from capsjax.tasks.regression import Regression
from capsjax.tasks.segmentation import Segmentation

capsjax.register_routing("penalised", Penalised)


def test_a_penalty_joins_the_gradient_and_survives_accumulation(tiny_data):
    def gradients(**keys):
        keys |= {"data.path": str(tiny_data), "model.routing": "penalised"}
        data = load_data(config := capsjax.load_config(TINY, keys))
        steps = steps_for(config, data)
        batch = {"images": data.train.images[:16], "labels": data.train.labels[:16]}
        batch["positions"] = np.arange(16)
        state = jax.jit(steps.init)()
        return state.variables["params"], *jax.jit(steps.gradients)(state, batch)[::2]

    params, whole, values = gradients()
    assert relative_error(gradients(accumulate_steps=2)[1:], (whole, values)) < 1e-4
    assert values["size_loss"] == pytest.approx(
        float(np.mean(params["classes"]["weights"] ** 2)), 1e-4
    )
    _, plain, without = gradients(**{"model.routing_options.weight": 0.0})
    added = float(values["size_loss"] + values["length_loss"])
    assert values["loss"] - without["loss"] == pytest.approx(added, 1e-4)
    assert relative_error(whole["classes"], plain["classes"]) > 0.1


def test_a_registered_loss_trains_resumes_and_is_logged_beside_the_penalties(train, tmp_path):
    def squared(output, targets):
        return jnp.square(output.scores - jax.nn.one_hot(targets, 3)).sum(-1)

    capsjax.register_loss("squared", squared)
    keys = "model.loss=squared", "model.routing=penalised", "model.routing_options.weight=0.01"
    succeeded(train(*keys, "schedule.name=constant", "num_steps=20"))
    assert "Resuming from step 20" in succeeded(train(*keys, "schedule.name=constant"))
    first, *_, last = metrics(tmp_path / "run")
    assert last["squared_loss"] < first["squared_loss"] / 2 and last["validation_accuracy"] > 0.8
    assert min(last["length_loss"], last["validation_length_loss"], last["size_loss"]) > 0
    assert set(capsjax.load(tmp_path / "run").variables) == {"params"}


def test_a_faulty_loss_is_refused_before_anything_is_written(train, tmp_path):
    capsjax.register_loss("mean", lambda output, targets: output.scores.mean())
    capsjax.register_loss("broken", lambda output, targets: output.logits.sum(-1))
    assert_refused(train("model.loss=mean"), "one loss for each example")
    assert_refused(train("model.loss=broken"), "broken failed, line", "NoneType")
    assert_refused(train("model.loss=nowhere"), "no loss named", "--import")
    assert not (tmp_path / "run" / "run.json").exists()
    with pytest.raises(capsjax.CapsjaxError, match="another name"):
        capsjax.register_loss("margin", len)


@pytest.mark.parametrize(
    ("task", "name", "function", "scores", "labels"),
    [
        (
            Regression(("a", "b"), (0.0, 0.0), (2.0, 50.0)),
            "squared_error",
            lambda output, targets: jnp.square(output.scores - targets).mean(-1),
            normal(0, 4, 2),
            normal(1, 4, 2),
        ),
        (
            Segmentation(("0", "1")),
            "cross_entropy",
            lambda output, targets: optax.softmax_cross_entropy_with_integer_labels(
                output.logits, targets
            ),
            normal(0, 1, 2, 2, 2),
            np.array([[[0, 1], [255, 1]]]),
        ),
    ],
)
def test_a_registered_loss_gets_what_the_built_in_one_does(task, name, function, scores, labels):
    capsjax.register_loss("again", function)
    config, output, found = capsjax.default_config(), capsjax.Output(scores, logits=scores), []
    for config.model.loss in (name, "again"):
        found.append(all_losses(task, output, {}, {"labels": labels}, 0, config)["loss"])
    np.testing.assert_allclose(*found, rtol=1e-5)
