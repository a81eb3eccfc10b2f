"""Turns `config.model` into the fields of a network and of its rule.

A class's fields are its only defaults, so a key that is unset leaves its field alone. A built-in
network's field goes by the key of its name if the config has one, and else by `model.options`.
"""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, listing, setting
from capsjax.layers.rules import ROUTING_RULES
from capsjax.models import NETWORKS
from capsjax.models.backbones import is_pretrained
from capsjax.registry import options_of

# Each of these keys of `config.model` is a field of the rule, and those are no field at all.
RULE_KEYS = {name: name for name in ("num_iterations", "leaky", "stop_gradient")}
RULE_KEYS["routing_bias"] = "use_bias"
OTHER_KEYS = ("name", "loss", "options", "routing_options", "backbone_weights")
# The task, the loss and the data decide these fields of a built-in network.
DECIDED = (
    "signals",
    "volumes",
    "full_size",
    "known_sides",
    "segments",
    "bounded",
    "regresses",
    "decoder",
    "sigmoid",
)


class Blueprint(NamedTuple):
    """Says which network and rule a config chooses, and which of its keys they take.

    Attributes:
      rule: None if the network takes no rule from the config.
      fields, rule_fields: for each field, its key, such as "model.options.levels", and its default.
      unused: for each key that has no effect on them, the reason.
    """

    network: type[nn.Module]
    is_built_in: bool
    rule: Any
    fields: dict[str, tuple[str, Any]]
    rule_fields: dict[str, tuple[str, Any]]
    unused: dict[str, str]

    @property
    def defaults(self) -> dict[str, Any]:
        """This has each key that takes effect, with its default."""
        return dict([*self.fields.values(), *self.rule_fields.values()])

    @property
    def decided(self) -> list[str]:
        """These are the keys of the fields that follow from others, unless a config sets them."""
        return [f"model.options.{x}" for x in DECIDED] if self.is_built_in else []


def blueprint(config: ConfigDict) -> Blueprint:
    model = config.model
    network, is_ours = NETWORKS.find(model.name), model.name in NETWORKS.built_in
    own = dict(list(options_of(network).items())[1:])  # the first is the number of classes
    flat = [key for key in model if key not in OTHER_KEYS]
    reason = f"on model {model.name}"
    if not is_ours:
        reason += ", whose fields are under model.options"
    unused = {f"model.{key}": reason for key in flat}
    if not pretrained_backbone(config):
        unused["model.backbone_weights"] = "without a pretrained backbone"
    if not is_ours:
        fields = {name: (f"model.options.{name}", default) for name, default in own.items()}
        return Blueprint(network, False, None, fields, {}, unused)

    idle = network.unused_fields(model.backbone)
    unused |= {f"model.{name}": why for name, why in idle.items()}
    if "decoder" not in own and config.loss.reconstruction_weight:
        unused["loss.reconstruction_weight"] = reason
    fields = {
        name: (f"model.{name}" if name in flat else f"model.options.{name}", default)
        for name, default in own.items()
        if name not in idle and name not in RULE_KEYS
    }
    rule, rule_fields = None, {}
    if "routing" in own:
        name = model.routing or own["routing"]
        rule, keys = ROUTING_RULES.find(name), {x: f"model.{key}" for key, x in RULE_KEYS.items()}
        unused |= dict.fromkeys(keys.values(), f"on {name} routing")
        for field, default in options_of(rule).items():
            rule_fields[field] = keys.get(field, f"model.routing_options.{field}"), default
    plan = Blueprint(network, True, rule, fields, rule_fields, {})
    return plan._replace(unused={k: why for k, why in unused.items() if k not in plan.defaults})


def pretrained_backbone(config: ConfigDict) -> str | None:
    """Names the pretrained backbone that the config's network uses, if it uses one."""
    name = config.model.backbone if config.model.name in NETWORKS.built_in else None
    return name if is_pretrained(name) else None


def build_model(config: ConfigDict, num_classes: int, **needs: Any) -> nn.Module:
    """`needs` are the fields of a built-in network that the task and the data decide."""
    plan = blueprint(config)
    options = _chosen(config, "options", plan.fields, f"model {config.model.name}")
    if plan.rule:
        owner = f"{ROUTING_RULES.name_of(plan.rule)} routing"
        own = _chosen(config, "routing_options", plan.rule_fields, owner)
        options["routing"] = plan.rule(**own, parent=None)
    elif config.model.routing_options:
        raise CapsjaxError(
            f"config.model.routing_options has no effect on model {config.model.name}, which takes "
            "no rule from the config. Leave it out."
        )
    if plan.is_built_in:
        needs["decoder"] = config.loss.reconstruction_weight != 0
        needs.setdefault("sigmoid", config.model.loss == "binary_cross_entropy")
        options = {name: x for name, x in needs.items() if name in plan.fields} | options
        options["dtype"] = jnp.dtype(options.get("dtype", "float32"))
    return plan.network(num_classes, **options)


def _chosen(
    config: ConfigDict, group: str, fields: dict[str, tuple[str, Any]], owner: str
) -> dict[str, Any]:
    """Gives the fields that the config sets. It refuses unknown ones and missing ones."""
    chosen = config.model[group].to_dict()
    if unknown := chosen.keys() - fields.keys():
        choices = f"Choose from {listing(fields, 40)}." if fields else "It has no options."
        raise CapsjaxError(f"There is no option {min(unknown)} in {owner}. {choices}")
    for name, (key, default) in fields.items():
        if (value := config.model.get(key.removeprefix("model."))) is not None:
            chosen[name] = value
        elif default is dataclasses.MISSING and name not in chosen:
            raise CapsjaxError(f"{name} has no default in {owner}. Set {setting(key)}.")
    return chosen
