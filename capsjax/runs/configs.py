"""Reads a config and its overrides. Each setting ends under one key, and each key has an effect."""

import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from capsjax.config.checks import like
from capsjax.config.reading import assign, check_for, complete, config_values, flatten
from capsjax.config.schema import KEYS, OPEN_GROUPS, Options
from capsjax.errors import CapsjaxError
from capsjax.models import NETWORKS
from capsjax.models.options import OTHER_KEYS, RULE_KEYS, blueprint, build_model
from capsjax.runs.old_formats.settings import upgraded_config
from capsjax.tasks.own_losses import require_known

# For a built-in network, each of these options is another spelling of a key.
SPELLINGS = {
    key.replace("model.", "model.options."): key
    for key in KEYS
    if key.startswith("model.") and key.removeprefix("model.") not in OTHER_KEYS
} | {f"model.routing_options.{field}": f"model.{key}" for key, field in RULE_KEYS.items()}
# Overriding the first of a pair unsets the second.
RIVALS = {"num_steps": "num_epochs", "num_epochs": "num_steps", "data.name": "data.path"}
# PrimaryCaps' window suits the feature map of one network, and may not even fit another's.
WINDOW = ("model.primary_kernel", "model.primary_stride")


def load_config(config: Any, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Reads a config, for `capsjax.train`. A key that could have no effect is an error.

    Args:
      config: a shipped name such as "custom", or a path; either may end in ":VARIANT". A
        `ConfigDict` is checked and copied.
      overrides: such as {"num_steps": 100, "model.name": "deep"}. They act as `--config.KEY=VALUE`
        does. Any of the config's keys that they leave without an effect go back to their defaults.
    """
    values = config_values(config)
    is_stored = not isinstance(config, ConfigDict) and os.fspath(config).endswith(".json")
    config = stored_config(values) if is_stored else _respelt(complete(values))
    mistaken = {key for key in unused_keys(config) if _is_set(config, key)}
    asked = mistaken | _override(config, flatten(overrides or {}))
    require_known(config.model.loss)
    drop_unused(config, keep=asked)
    if wrong := sorted(asked & (unused := unused_keys(config)).keys()):
        raise CapsjaxError(f"config.{wrong[0]} has no effect {unused[wrong[0]]}. Leave it out.")
    if config.loss.m_minus >= config.loss.m_plus:
        raise CapsjaxError(
            f"config.loss.m_minus is {config.loss.m_minus}. "
            f"It must be below loss.m_plus, {config.loss.m_plus}."
        )
    build_model(config, 2)  # which refuses unknown options
    return config


def stored_config(values: Mapping[str, Any]) -> ConfigDict:
    """Reads what a run's config.json holds."""
    config = _respelt(upgraded_config(values))
    drop_unused(config)
    return config


def unused_keys(config: ConfigDict) -> dict[str, str]:
    """Gives each key that has no effect under this config, and the reason."""
    plan, likely = blueprint(config), complete(config.to_dict())
    likely.model.loss = config.model.loss or config.loss.for_one_class
    if plan.is_built_in:  # a user's loss is known only once it is traced
        likely.model.loss = likely.model.loss or (plan.rule.loss if plan.rule else "cross_entropy")
    unused = {}
    for name, key in KEYS.items():
        applies, reason = key.applies or (bool, "")
        if "model.loss" in reason:
            reason = likely.model.loss and f"on the {likely.model.loss} loss"
        if reason and not applies(likely):
            unused[name] = reason
    return unused | plan.unused


def drop_unused(config: ConfigDict, keep: Any = ()) -> None:
    """Returns each key that has no effect to its default, which may leave others without one."""
    while keys := [x for x in unused_keys(config) if _is_set(config, x) and x not in keep]:
        for key in keys:
            assign(config, key, KEYS[key].default)


def _is_set(config: ConfigDict, key: str) -> bool:
    """Keys that describe the data do not count, since a config may serve data of several kinds."""
    return not key.startswith(("data.", "augment.")) and config[key] != KEYS[key].default


def _respelt(config: ConfigDict) -> ConfigDict:
    for key, value in flatten(config.to_dict()).items():
        if key in SPELLINGS and config.model.name in NETWORKS.built_in:
            assign(config, SPELLINGS[key], value)
            group, _, name = key.rpartition(".")
            del config[group][name]
    return config


def _override(config: ConfigDict, given: dict[str, Any]) -> set[str]:
    """Changes the config, and gives the keys to which the overrides gave a value."""
    before, name = blueprint(config), given.get("model.name", config.model.name)
    overrides: dict[str, Any] = {}
    for spelt, value in given.items():
        key = SPELLINGS.get(spelt, spelt) if name in NETWORKS.built_in else spelt
        if key in overrides:
            raise CapsjaxError(f"config.{key} is given twice, in two spellings. Give only one.")
        overrides[key] = value
    valued = {key for key, x in overrides.items() if x is not None and str(x) != "None"}
    if {"num_steps", "num_epochs"} <= valued:
        raise CapsjaxError("Both num_steps and num_epochs set the run's length. Give only one.")

    for key in overrides.keys() & RIVALS:
        assign(config, RIVALS[key], None)
    if name != config.model.name:
        config.model.options = Options(type_safe=False)
        for key in WINDOW:
            assign(config, key, None)
    owned = {key: x for key, x in overrides.items() if key.rpartition(".")[0] in OPEN_GROUPS}
    for key, value in overrides.items():
        if key not in owned:
            assign(config, key, check_for(key).parse(value) if isinstance(value, str) else value)

    after = blueprint(config)
    if before.rule and after.rule is not before.rule:
        config.model.routing_options = Options(type_safe=False)
    groups = flatten({group: config[group].to_dict() for group in OPEN_GROUPS})
    for key, value in (groups | owned).items():  # an option must be like its field's default
        check = like(after.defaults.get(key))
        is_text = key in owned and isinstance(value, str)
        assign(config, key, check.parse(value) if is_text else value, check)
    return valued
