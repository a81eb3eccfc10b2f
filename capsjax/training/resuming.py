"""Decides whether a folder's run may go on, and finds the state that training starts from."""

from collections.abc import Callable, Collection

from flax import traverse_util
from ml_collections import ConfigDict

from capsjax.config.reading import assign, flatten
from capsjax.config.schema import KEYS
from capsjax.errors import CapsjaxError, argument, listing, setting
from capsjax.models.build import pin_switches
from capsjax.models.pretrained.base import FROZEN
from capsjax.runs.checkpoints import Tree, kept_state
from capsjax.runs.folder import RunFolder
from capsjax.runs.record import Record
from capsjax.training.processes import say
from capsjax.training.steps import State

# The data may move, too: its fingerprint shows that it is the same.
FREE_KEYS = {name for name, key in KEYS.items() if key.free_on_resume}


def keep_choices(config: ConfigDict, earlier: ConfigDict, overridden: Collection[str]) -> None:
    """Fills in unset keys as a run of format 1 has them, since its release chose them otherwise."""
    keys = [f"model.{key}" for key in config.model] + ["data.image_size", "data.channels"]
    for key in keys + ["num_steps"] * (config.num_epochs is None):
        if config[key] is None and key not in (
            "model.loss",
            "model.backbone",
            "model.backbone_weights",
            "model.fast",
        ):
            assign(config, key, earlier[key])
    if "model.normalise_primary" not in overridden:  # which a shipped config has gained since
        config.model.normalise_primary = False
    pin_switches(config)


def finished_summary(
    folder: RunFolder, config: ConfigDict, record: Record, fill: Callable[[ConfigDict], ConfigDict]
) -> dict | None:
    """Raises if the folder holds a different run. None means that there is training to do.

    `fill` sets the keys that the release which began the run left unset.
    """
    folder.require_run_or_empty()
    if not folder.has_results():
        return None
    earlier, other_data = folder.config(), folder.record().fingerprint != record.fingerprint
    if record.first_format == 1 and earlier.model.name == config.model.name and not other_data:
        pin_switches(earlier)
        earlier = fill(earlier)
    old, new = flatten(earlier.to_dict()), flatten(config.to_dict())
    changes = [
        f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
        for key in new | old
        if key not in FREE_KEYS and old.get(key) != new.get(key)
    ]
    if changes or other_data:
        what = " and ".join(["other data"] * other_data + ["another config"] * bool(changes))
        raise CapsjaxError(
            f"{folder.path} holds a run with {what}: "
            f"{listing(changes) or 'the images or labels have changed'}. Only length and logging "
            f"may change on resuming. Undo the change, or choose another {argument('workdir')}."
        )
    summary = folder.summary()
    done = summary and (summary["steps"] >= config.num_steps or summary.get("stopped_early"))
    return summary if done else None


def resume(folder: RunFolder, config: ConfigDict) -> Tree:
    """Gives the checkpoint to go on from."""
    tree = folder.checkpoints.restore(set_aside=True)
    step, planned = int(tree["state"]["step"]), folder.config().num_steps
    if step > config.num_steps:
        raise CapsjaxError(
            f"{folder.path} is already at step {step}, past the {config.num_steps} asked for. "
            f"Set {setting('num_steps', planned)}, or choose another {argument('workdir')}."
        )
    say(f"Resuming from step {step}.")
    if planned != config.num_steps:
        verb = "Extending" if config.num_steps > planned else "Shortening"
        say(
            f"{verb} the run from {planned} to {config.num_steps} steps. "
            "The learning-rate schedule is recomputed for the new length."
        )
    return tree


def borrow_weights(state: State, source: RunFolder) -> State:
    """Takes each array of another run that has the same name and shape."""
    source.record()
    theirs = traverse_util.flatten_dict(kept_state(source.checkpoints.restore())["variables"])
    ours = traverse_util.flatten_dict(state.variables)
    theirs = {key: x for key, x in theirs.items() if key[0] != FROZEN}  # which are as published
    fitting = {key: x for key, x in theirs.items() if key in ours and x.shape == ours[key].shape}
    if not any(x.ndim > 1 for x in fitting.values()):
        raise CapsjaxError(
            f"No layer of {source.path} fits this model. Use the model settings of its config.json."
        )
    fresh = ["/".join(key[1:]) for key in ours if key not in fitting and key[0] != FROZEN]
    rest = f" These do not fit, and start afresh: {listing(fresh)}." if fresh else ""
    say(f"Starting from the weights of {source.path}.{rest}")
    return state._replace(variables=traverse_util.unflatten_dict({**ours, **fitting}))
