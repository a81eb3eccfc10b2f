"""From a resolved config to the loss that training lowers."""

from collections.abc import Callable

import optax
from jax import Array
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError
from capsjax.models.build import loss_name
from capsjax.models.output import Output
from capsjax.ops.losses import cross_entropy, margin_loss, reconstruction_loss, spread_loss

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
    }
    if name not in losses:
        raise CapsjaxError(f"The routing rule's loss is {name!r}. Use one of {', '.join(losses)}.")

    def objective(output: Output, batch: dict[str, Array], step: Array) -> dict[str, Array]:
        loss = losses[name](output.scores, batch["labels"], step)
        values = {"loss": loss, f"{name}_loss": loss}
        if output.reconstructions is not None:
            error = reconstruction_loss(output.reconstructions, batch["images"])
            values.update(loss=loss + keys.reconstruction_weight * error, reconstruction_loss=error)
        return values

    return objective
