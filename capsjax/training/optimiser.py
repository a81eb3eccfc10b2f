"""Adam or Muon, the learning-rate schedule, and the averaging of weights."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from capsjax.models.options import pretrained_backbone
from capsjax.training.muon import muon

HELD_STEPS = 50  # in which a BatchNorm with our momentum of 0.9 forgets 99.5% of its statistics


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
    optimiser = _at_one_rate(config)
    if pretrained_backbone(config) and config.model.fine_tune:
        slower = optax.scale(config.optimiser.backbone_rate)
        masked = optax.masked(slower, lambda params: {key: key == "backbone" for key in params})
        optimiser = optax.chain(optimiser, masked)
    if share := config.optimiser.average_fraction:
        optimiser = optax.chain(optimiser, _ending_at_mean(share, config.num_steps))
    return optimiser


def _ending_at_mean(share: float, num_steps: int) -> optax.GradientTransformation:
    """Moves the weights to their mean over the last share of the run (Izmailov and others 2018).

    It holds them there for the last few steps, so that BatchNorm's statistics come to fit them.
    Before that share begins, the mean follows the weights, in case the run is shortened later.
    """
    first = int((1 - share) * num_steps)
    last = num_steps - min(HELD_STEPS, (num_steps - first + 1) // 2)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        step, mean = state
        weight = (step <= last) / jnp.maximum(step - first + 1, 1)
        mean = optax.incremental_update(params, mean, weight)
        updates = optax.tree.where(step < last, updates, optax.tree.sub(mean, params))
        return updates, (step + 1, mean)

    return optax.GradientTransformation(
        lambda params: (jnp.zeros((), jnp.int32), optax.tree.zeros_like(params)), update
    )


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
