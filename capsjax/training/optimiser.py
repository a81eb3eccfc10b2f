"""Adam and its learning-rate schedule."""

import optax
from ml_collections import ConfigDict


def build_schedule(config: ConfigDict) -> optax.Schedule:
    peak, schedule = config.learning_rate, config.schedule
    if schedule.name == "constant":
        return optax.constant_schedule(peak)
    if schedule.name == "exponential":
        return optax.exponential_decay(
            peak, schedule.decay_steps, schedule.decay_rate, end_value=schedule.minimum
        )
    warmup = int(schedule.warmup_fraction * config.num_steps)
    return optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, config.num_steps)


def build_optimiser(config: ConfigDict) -> optax.GradientTransformation:
    return optax.adam(build_schedule(config))
