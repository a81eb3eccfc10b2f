"""The losses that score classes, by the names that `model.loss` takes, and the decoder's loss."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, listing
from capsjax.models.output import Output
from capsjax.ops import losses
from capsjax.ops.capsules import widen
from capsjax.tasks.base import Batch, Task, Values
from capsjax.tasks.own_losses import OWN_LOSSES, own_loss, penalties


def one_of(name: str, names: Collection[str], purpose: str) -> str:
    if name not in (*names, *OWN_LOSSES):
        raise CapsjaxError(f"The loss is {name!r}. {purpose}, use one of {listing(names)}.")
    return name


def all_losses(
    task: Task, output: Output, sown: Any, batch: Batch, step: Array, config: ConfigDict
) -> Values:
    """Gives named values for each example. Training lowers the one named "loss".

    `sown` is the network's collection of penalties.
    """
    loss, name = task.loss(output, batch["labels"], step, config), f"{config.model.loss}_loss"
    parts = penalties(sown, len(loss), [name, "reconstruction_loss"]) | {name: loss}
    total: Any = sum(parts.values())
    if output.reconstructions is not None:
        parts["reconstruction_loss"] = error = _redrawing_error(task, output.reconstructions, batch)
        total += config.loss.reconstruction_weight * error
    return parts | {"loss": total}


def _redrawing_error(task: Task, drawn: Array, batch: Batch) -> Array:
    if "objects" in batch:  # each class is redrawn alone, against its own image
        return losses.reconstruction_loss(drawn, batch["objects"])
    return losses.reconstruction_loss(*task.redrawn(drawn, batch))


def class_loss(
    output: Output, labels: Array, step: Array, config: ConfigDict, name: str | None = None
) -> Array:
    """Gives the loss of this name, or else `config.model.loss`, for each label."""
    name, keys = name or config.model.loss, config.loss
    if name in OWN_LOSSES:
        return own_loss(name, output, labels)
    if name == "margin":
        margins = {key: keys[key] for key in ("m_plus", "m_minus", "absent_weight")}
        return losses.margin_loss(output.scores, labels, **margins)
    if name == "spread":
        margin = optax.linear_schedule(keys.spread_start, keys.spread_end, config.num_steps)(step)
        return losses.spread_loss(output.scores, labels, margin)
    if output.logits is None:
        return getattr(losses, name)(output.scores, labels)
    logits = widen(output.logits)
    present = losses.presence(labels, logits)
    if name == "cross_entropy":
        return -jnp.sum(present * jax.nn.log_softmax(logits), -1)
    return optax.sigmoid_binary_cross_entropy(logits, present).sum(-1)
