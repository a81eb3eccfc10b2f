"""Brings an old folder's run.json and config.json up to date."""

from collections.abc import Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from capsjax.config.reading import assign, complete, flatten
from capsjax.layers.notes import PENALTIES
from capsjax.layers.standardiser import OFFSET

# The defaults of formats 1 and 2, which were the same for every network. Never change them.
# fmt: off
MODEL = {
    "routing": "dynamic", "num_iterations": 3, "leaky": False, "stop_gradient": False,
    "routing_bias": False, "fine_tune": 0, "feature_dropout": 0.0, "standardise": False,
    "conv_channels": 256, "conv_kernel": 9, "conv_stride": 1, "padding": "VALID",
    "primary_types": 32, "primary_dim": 8, "primary_kernel": 9, "primary_stride": 2,
    "normalise_primary": False, "share_weights": False, "official_init": False,
    "capsule_types": (16, 16), "cnn_channels": (32, 64), "cnn_widths": (128,),
    "block_channels": (32, 64, 128), "block_kernels": (5, 3, 3), "block_strides": (2, 1, 2),
    "pooled_blocks": (), "narrow": False, "class_dim": 16, "dtype": "float32",
    "decoder_widths": (512, 1024), "decoder_max_side": 64,
    "block_activation": "relu", "residual": False, "average_mirror": False,
}
# fmt: on
# These options belong to one network or rule.
OWNED: dict[tuple[str, str], dict[str, Any]] = {
    ("model.name", "matrix"): {"model.options.add_coordinates": True},
    ("model.routing", "em"): {"model.routing_options.variance_floor": 1e-4},
}
PRETRAINED = ("resnet18", "resnet50", "dinov2_small")


def upgraded_record(fields: dict[str, Any]) -> dict[str, Any]:
    if "reading" in fields:  # which format 3 added
        return fields
    fields = {**fields, "reading": {}, "preprocessing": {**fields["preprocessing"], "rough": True}}
    if "task" in fields:
        return fields
    counts = fields.get("label_counts", [1, 1])  # by which format 1 tells its two tasks apart
    task = {"name": "multi_label", "label_counts": counts}
    task = {"name": "classification"} if counts == [1, 1] else task
    return {**fields, "task": task, "first_format": 1}


def upgraded_config(values: Mapping[str, Any]) -> ConfigDict:
    """Spells out all that a stored config meant. It may then have keys that nothing takes."""
    model = dict(values.get("model", {}))
    if "backbone_dtype" in model:  # which format 3 added
        return complete(values)
    if "options" in model:  # which format 2 added. There, a switch that was off left a rule alone.
        switches = ("leaky", "stop_gradient", "routing_bias")
        model |= {key: None for key in switches if not model.get(key)}
    stored = flatten({**values, "model": MODEL | model})

    def in_effect(key: str) -> Any:
        return stored.get(key.replace("model.", "model.options."), stored.get(key))

    for (key, name), options in OWNED.items():
        if in_effect(key) == name:
            stored = options | stored
    if in_effect("model.backbone") not in PRETRAINED and stored.get("model.name") != "capsnet":
        stored["model.backbone"] = None  # those networks ignored it
    if in_effect("model.dtype") == "bfloat16":
        stored["model.backbone_dtype"] = "float32"
    return complete(stored)


def inherit(config: ConfigDict, stored: ConfigDict, first_format: int) -> None:
    """Gives each key that `config` leaves unset what an earlier release chose for this run.

    So the command that began the run still resumes it.
    """
    if first_format > 2 or config.model.name != stored.model.name:
        return
    ours, theirs = flatten(config.to_dict()), flatten(stored.to_dict())
    defaults = flatten({"model": MODEL}) | {k: x for own in OWNED.values() for k, x in own.items()}
    chosen = [key for key, default in defaults.items() if theirs.get(key) == default]
    chosen += ["model.backbone_dtype", *["num_steps"] * (config.num_epochs is None)]
    if first_format == 1:
        chosen += ["model.stem_channels", "data.image_size", "data.channels"]
    if config.model.routing not in (None, stored.model.routing):
        chosen = [key for key in chosen if "routing_options" not in key]
    for key in chosen:
        if ours.get(key) is None:
            assign(config, key, theirs[key])


def variables_then(first_format: int, variables: Any) -> Any:
    """Takes out the offsets of normalised primary capsules, which format 3 added."""
    if first_format > 2:
        return variables
    arrays = traverse_util.flatten_dict(dict(variables), keep_empty_nodes=True)
    return traverse_util.unflatten_dict({key: x for key, x in arrays.items() if key[-1] != OFFSET})


def without_penalties(checkpoint: Any) -> Any:
    """Before format 3, what a user's network sowed into its losses was saved with its weights."""
    for part in (checkpoint["state"], checkpoint.get("best", {})):
        part.get("variables", {}).pop(PENALTIES, None)
    return checkpoint
