"""From a resolved config to the loss that training lowers."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError
from capsjax.models.build import loss_name
from capsjax.models.output import Output
from capsjax.ops.losses import (
    binary_cross_entropy,
    cross_entropy,
    margin_loss,
    reconstruction_loss,
    spread_loss,
)

# (output, batch, step) -> named values for each example. Training lowers the one named "loss".
Objective = Callable[[Output, dict[str, Array], Array], dict[str, Array]]


def build_objective(config: ConfigDict) -> Objective:
    name, keys = loss_name(config), config.loss
    margins = {key: keys[key] for key in ("m_plus", "m_minus", "absent_weight")}
    spread = optax.linear_schedule(keys.spread_start, keys.spread_end, config.num_steps)
    losses = {
        "margin": lambda scores, labels, step: margin_loss(scores, labels, **margins),
        "spread": lambda scores, labels, step: spread_loss(scores, labels, spread(step)),
        "cross_entropy": lambda scores, labels, step: cross_entropy(scores, labels),
        "binary_cross_entropy": lambda scores, labels, step: binary_cross_entropy(scores, labels),
    }
    if name not in losses:
        raise CapsjaxError(f"The routing rule's loss is {name!r}. Use one of {', '.join(losses)}.")

    def objective(output: Output, batch: dict[str, Array], step: Array) -> dict[str, Array]:
        loss = losses[name](output.scores, batch["labels"], step)
        values = {"loss": loss, f"{name}_loss": loss}
        if output.reconstructions is not None:
            if "layers" in batch:  # each class is redrawn alone, against its own image
                error = reconstruction_loss(output.reconstructions, batch["layers"])
            else:
                error = reconstruction_loss(whole_picture(output, batch["labels"]), batch["images"])
            values.update(loss=loss + keys.reconstruction_weight * error, reconstruction_loss=error)
        return values

    return objective


def classes_to_redraw(labels: Array, most: int) -> Array:
    """What the decoder takes. Multi-hot labels become `most` indices, the present ones first."""
    return labels if labels.ndim == 1 else jnp.argsort(~labels, -1, stable=True)[:, :most]


def whole_picture(output: Output, labels: Array) -> Array:
    """The sum of what the decoder drew for each image's classes."""
    drawn = output.reconstructions
    assert drawn is not None
    if labels.ndim == 1:
        return drawn
    present = jnp.arange(drawn.shape[1])[None] < labels.sum(-1, keepdims=True)
    return jnp.sum(drawn * present[..., None, None, None], 1)
