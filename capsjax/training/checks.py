"""Which values each config key accepts."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wording: str


def _whole(least: int) -> Rule:
    return Rule(lambda x: type(x) is int and least <= x < 2**31, f"a whole number, {least} or more")


def _number(test: Callable[[float], bool], wording: str) -> Rule:
    return Rule(lambda x: type(x) in (int, float) and math.isfinite(x) and test(x), wording)


def _one_of(*names: str) -> Rule:
    return Rule(lambda x: x in names, "one of " + ", ".join(names))


_COUNT = _whole(1)
_COUNTS = Rule(
    lambda x: type(x) is tuple and all(map(_COUNT.accepts, x)), "whole numbers, such as 32,64"
)
_SIZE = Rule(
    lambda x: _COUNT.accepts(x) or (_COUNTS.accepts(x) and len(x) == 2),
    "a side such as 64, or height and width such as 48x64",
)
_POSITIVE = _number(lambda x: x > 0, "a number above 0")
_AMOUNT = _number(lambda x: x >= 0, "a number, 0 or more")
_FRACTION = _number(lambda x: 0 <= x < 1, "a number from 0 to below 1")
_UNIT = _number(lambda x: 0 <= x <= 1, "a number from 0 to 1")
_SWITCH = Rule(lambda x: type(x) is bool, "true or false")
_TEXT = Rule(lambda x: type(x) is str and x != "", "a name or a path")

_LOSS_KEYS = {
    "margin": "loss.m_plus loss.m_minus loss.absent_weight",
    "spread": "loss.spread_start loss.spread_end",
    "cross_entropy": "",
    "binary_cross_entropy": "",
}

RULES = {
    key: rule
    for rule, keys in [
        (_COUNT, "batch_size accumulate_steps num_steps log_every_steps eval_every_steps"),
        (_COUNT, "checkpoint_every_steps schedule.decay_steps data.channels"),
        (_COUNT, "model.num_iterations model.conv_channels model.conv_kernel model.conv_stride"),
        (_COUNT, "model.primary_types model.primary_dim model.primary_kernel"),
        (_COUNT, "model.primary_stride model.class_dim model.decoder_max_side"),
        (_whole(0), "seed data.split_seed augment.shift"),
        (_COUNTS, "model.stem_channels model.decoder_widths"),
        (_COUNTS, "model.capsule_types model.cnn_channels model.cnn_widths"),
        (_COUNTS, "model.block_channels model.block_kernels model.block_strides"),
        (_COUNT, "scene.side"),
        (_AMOUNT, "optimiser.weight_decay scene.rotate"),
        (_FRACTION, "scene.shear scene.zoom"),
        (_SWITCH, "data.stereo model.standardise"),
        (_one_of("adam", "muon"), "optimiser.name"),
        (_one_of("overlap", "affine", "crop"), "scene.name"),
        (_UNIT, "loss.spread_start loss.spread_end"),
        (_SIZE, "data.image_size"),
        (_POSITIVE, "num_epochs learning_rate schedule.decay_rate"),
        (_AMOUNT, "schedule.minimum augment.rotate loss.absent_weight loss.reconstruction_weight"),
        (_FRACTION, "schedule.warmup_fraction data.validation_fraction augment.zoom"),
        (_number(lambda x: 0 < x < 1, "a number between 0 and 1"), "data.test_fraction"),
        (_number(lambda x: 0 < x <= 1, "a number above 0, up to 1"), "data.train_fraction"),
        (_UNIT, "augment.brightness augment.contrast loss.m_plus loss.m_minus"),
        (_SWITCH, "data.balanced augment.flip model.leaky model.stop_gradient"),
        (_SWITCH, "model.routing_bias model.official_init model.fast"),
        (_TEXT, "init_from data.name data.path model.routing model.backbone"),
        (_one_of("cosine", "exponential", "constant"), "schedule.name"),
        (_one_of("zero", "edge"), "augment.fill"),
        (_one_of("capsnet", "matrix", "efficient", "deep", "cnn", "linear"), "model.name"),
        (_one_of(*_LOSS_KEYS), "model.loss"),
        (_one_of("VALID", "SAME"), "model.padding"),
        (_one_of("float32", "bfloat16"), "model.dtype"),
    ]
    for key in keys.split()
}


def check_value(key: str, value: Any) -> None:
    if not RULES[key].accepts(value):
        raise CapsjaxError(f"config.{key} is {value!r}. It must be {RULES[key].wording}.")


def check_together(config: ConfigDict, overridden: Iterable[str] = ()) -> None:
    """Refuses values that contradict each other, and overrides that would change nothing."""
    if config.loss.m_minus >= config.loss.m_plus:
        raise CapsjaxError(
            f"config.loss.m_minus is {config.loss.m_minus}. "
            f"It must be below loss.m_plus, {config.loss.m_plus}."
        )
    idle = _idle_keys(config)
    for key in overridden:
        if key in idle:
            raise CapsjaxError(f"config.{key} has no effect {idle[key]}. Leave it out.")


def _idle_keys(config: ConfigDict) -> dict[str, str]:
    from capsjax.models.build import idle_model_keys, loss_name  # late, since it loads JAX

    idle = idle_model_keys(config)

    def add(keys: str, reason: str) -> None:
        idle.update(dict.fromkeys(keys.split(), reason))

    for name in _LOSS_KEYS.keys() - {loss_name(config)}:
        add(_LOSS_KEYS[name], f"on the {loss_name(config)} loss")
    if config.loss.reconstruction_weight == 0:
        add("model.decoder_widths model.decoder_max_side", "when loss.reconstruction_weight is 0")
    if config.schedule.name != "cosine":
        add("schedule.warmup_fraction", "unless schedule.name is cosine")
    if config.schedule.name != "exponential":
        keys = "schedule.decay_rate schedule.decay_steps schedule.minimum"
        add(keys, "unless schedule.name is exponential")
    if config.data.path is not None:
        add("data.name data.stereo", "when data.path is set")
    if config.scene.name is None:
        add("scene.side", "unless scene.name is set")
    if config.scene.name != "affine":
        add("scene.rotate scene.shear scene.zoom", "unless scene.name is affine")
    return idle
