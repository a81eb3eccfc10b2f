"""Adam or Muon, and the learning-rate schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from capsjax.models.options import pretrained_backbone
from capsjax.training.muon import muon


def build_schedule(config: ConfigDict) -> optax.Schedule:
    peak, schedule = config.learning_rate, config.schedule
    if schedule.name == "constant":
        return optax.constant_schedule(peak)
    if schedule.name == "exponential":
        # optax's own end_value is a ceiling unless the rate is below 1.
        decay = optax.exponential_decay(peak, schedule.decay_steps, schedule.decay_rate)
        return lambda step: jnp.maximum(decay(step), schedule.minimum)
    warmup = int(schedule.warmup_fraction * config.num_steps)
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, config.num_steps)


def build_optimiser(config: ConfigDict) -> optax.GradientTransformation:
    if not (pretrained_backbone(config) and config.model.fine_tune):
        return _at_one_rate(config)
    slower = optax.scale(config.optimiser.backbone_rate)
    in_backbone = optax.masked(slower, lambda params: {key: key == "backbone" for key in params})
    return optax.chain(_at_one_rate(config), in_backbone)


def _at_one_rate(config: ConfigDict) -> optax.GradientTransformation:
    rate, decay = build_schedule(config), config.optimiser.weight_decay
    if config.optimiser.name == "muon":
        return muon(rate, decay, _convolutions)
    if decay:
        return optax.adamw(rate, weight_decay=decay, mask=_convolutions)
    return optax.adam(rate)


def _convolutions(params: Any) -> Any:
    """Tells whether each array is a convolution's kernel. The capsules' W has four axes too."""
    return jax.tree.map_with_path(lambda path, x: path[-1].key == "kernel" and x.ndim >= 4, params)
