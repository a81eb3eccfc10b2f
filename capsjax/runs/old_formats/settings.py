"""Brings an old folder's run.json and config.json up to date, and makes a plan of them."""

from collections.abc import Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from capsjax.config.reading import assign, complete, flatten
from capsjax.data.examples import label_key
from capsjax.data.plan import Plan, Reading
from capsjax.data.preprocess import Preprocessing
from capsjax.data.scenes import SCENES
from capsjax.layers.notes import PENALTIES
from capsjax.layers.standardiser import OFFSET
from capsjax.tasks.base import Task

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
VERSIONS_THEN = [{"capsjax": "0.1.0", "jax": None}]  # of formats 1 to 3, which recorded none


def upgraded_record(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.get("format_version", 0) > 3:
        return fields
    counts = fields.get("label_counts", [1, 1])  # by which format 1 tells its two tasks apart
    task = (
        {"name": "classification"}
        if counts == [1, 1]
        else {"name": "multi_label", "label_counts": counts}
    )
    task = dict(fields.get("task", task))
    first_format = fields["first_format"] if "task" in fields else 1
    if task["name"] == "segmentation":  # whose classes were named by their values
        values: dict[str, str | None] = {name: name for name in fields["class_names"]}
        task = {"background": "0", "by_colour": False, "smoothed": False, **task, "values": values}
        if list(values) in (["0", "1"], ["0", "255"]):  # whose blurred masks were parted halfway
            values |= dict.fromkeys(("1", "255"), fields["class_names"][1])
            task["smoothed"] = True
        if ignored := task.pop("ignored", None):
            values[str(ignored)] = None
    preprocessing = {**fields["preprocessing"], "first_format": first_format}
    return {**fields, "task": task, "first_format": first_format, "preprocessing": preprocessing}


def upgraded_summary(summary: dict[str, Any], task: Task) -> dict[str, Any]:
    """Before format 4, the metrics of two classes were the second's, and did not name it."""
    if len(both := task.metrics_called("sensitivity")) < 2 or f"test_{both[0].name}" in summary:
        return summary
    named = [*both, task.metrics_called("f1")[1]]
    return summary | {
        key.replace(old, new.name): x
        for old, new in zip(("specificity", "sensitivity", "f1"), named, strict=True)
        for key, x in summary.items()
        if f"_{old}" in key
    }


def plan_then(stored: dict[str, Any], to: Preprocessing, config: ConfigDict, held_out: Any) -> Plan:
    """Takes run.json, and the preprocessing in it. The plan does not say where the data is."""
    fields, known, keys = upgraded_record(stored), stored.get("reading", {}), config.data
    task, scene = dict(fields["task"]), SCENES.get(config.scene.name)
    groups: dict[str, Any] = {"group_column": known.get("group_column")}
    if fields["first_format"] < 3:  # which took only usual names for groups, and all for samples
        groups = {"group_folders": "none", "signal_columns": "all" if keys.signals else None}
    elif not (groups["group_column"] or "groups" in known):
        groups["group_column"] = "none"
    if "group_depth" in known and keys.group_folders != "outer":
        groups["group_folders"] = f"level {known['group_depth'] + 1}"
    has_files = "files" in (known.get("pages"), stored["preprocessing"].get("pages"))
    reading = Reading(
        **groups,
        mask_orientation=known.get("mask_orientation"),
        label_end={True: "last", False: "first"}.get(known.get("label_is_last")),  # type: ignore[arg-type]
        samples=tuple(map(label_key, known["signal_names"])) if "signal_names" in known else None,
        channel_names=tuple(f"{n:04}" for n in range(to.channels)) if has_files else None,
    )
    about = f"the examples in {keys.path}" if keys.path else keys.name or "arrays given in Python"
    name: Any = (scene and scene.source_task) or task["name"]
    return Plan(
        task=name,
        classes=tuple(fields["class_names"]),
        preprocessing=to.at(keys.image_size) if scene else to,
        dataset=None if keys.path else keys.name,
        stereo=keys.stereo,
        reading=reading,
        tile=known.get("tile"),
        held_out=tuple(held_out),
        reasons={"data": about} | ({"groups": known["groups"]} if "groups" in known else {}),
        **{
            key: task[key]
            for key in ("values", "background", "by_colour", "smoothed")
            if key in task
        },
    )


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


def inherit(config: ConfigDict, stored: ConfigDict, first_format: int, overridden: Any) -> None:
    """Gives each key that `config` leaves unset what an earlier release chose for this run.

    So the command that began the run still resumes it.
    """
    if first_format < 4:  # whose configs for users' data augmented more
        config.augment.classes_only = False
        for key in ("flip", "shift", "brightness", "contrast"):
            if not (config.augment[key] or f"augment.{key}" in overridden):
                config.augment[key] = stored.augment[key]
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
