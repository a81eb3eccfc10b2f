"""Decides whether a folder's run may go on, and finds the state that training starts from."""

from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, listing
from capsjax.training.checkpoints import Tree
from capsjax.training.config import flatten
from capsjax.training.folder import Record, RunFolder
from capsjax.training.processes import say
from capsjax.training.steps import State

# Length and logging. The data may move, too: its fingerprint shows that it is the same.
FREE_KEYS = {"num_epochs", "num_steps", "data.name", "data.path"}
FREE_KEYS |= {"log_every_steps", "eval_every_steps", "checkpoint_every_steps"}


def finished_summary(folder: RunFolder, config: ConfigDict, record: Record) -> dict | None:
    """Raises if the folder holds a different run. None means that there is training to do."""
    folder.require_run_or_empty()
    if not folder.has_results():
        return None
    old, new = flatten(folder.config().to_dict()), flatten(config.to_dict())
    changes = [
        f"{key} was {old[key]!r} and is now {new[key]!r}"
        for key in new
        if key not in FREE_KEYS and old[key] != new[key]
    ]
    other_data = folder.record().fingerprint != record.fingerprint
    if changes or other_data:
        what = " and ".join(["other data"] * other_data + ["another config"] * bool(changes))
        raise CapsjaxError(
            f"{folder.path} holds a run with {what}: "
            f"{listing(changes) or 'the images or labels have changed'}. Only length and logging "
            "may change on resuming. Undo the change, or choose another --workdir."
        )
    summary = folder.summary()
    return summary if summary and summary["steps"] >= config.num_steps else None


def resume(folder: RunFolder, config: ConfigDict) -> Tree:
    """The checkpoint to go on from."""
    tree = folder.checkpoints.restore(set_aside=True)
    step, planned = int(tree["state"]["step"]), folder.config().num_steps
    if step > config.num_steps:
        raise CapsjaxError(
            f"{folder.path} is already at step {step}, past the {config.num_steps} asked for. "
            f"Pass --config.num_steps={planned}, or choose another --workdir."
        )
    say(f"Resuming from step {step}.")
    if planned != config.num_steps:
        verb = "Extending" if config.num_steps > planned else "Shortening"
        say(
            f"{verb} the run from {planned} to {config.num_steps} steps. "
            "The learning-rate schedule is recomputed for the new length."
        )
    return tree


def fit(shapes: Any, saved: Tree, folder: RunFolder) -> Any:
    """`saved` in the containers of `shapes`. Orbax itself checks no shapes."""
    if jax.tree.map(np.shape, serialization.to_state_dict(shapes)) != jax.tree.map(np.shape, saved):
        raise CapsjaxError(
            f"The checkpoint in {folder.path} does not fit the model of its config.json. "
            "Undo any edit to that file."
        )
    return serialization.from_state_dict(shapes, saved)


def borrow_weights(state: State, source: RunFolder) -> State:
    """Takes each array of another run that has the same name and shape."""
    source.record()
    theirs = traverse_util.flatten_dict(source.checkpoints.restore()["state"]["variables"])
    ours = traverse_util.flatten_dict(state.variables)
    fitting = {key: x for key, x in theirs.items() if key in ours and x.shape == ours[key].shape}
    if not any(x.ndim > 1 for x in fitting.values()):
        raise CapsjaxError(
            f"No layer of {source.path} fits this model. Use the model settings of its config.json."
        )
    fresh = ["/".join(key[1:]) for key in ours if key not in fitting]
    rest = f" These do not fit, and start afresh: {listing(fresh)}." if fresh else ""
    say(f"Starting from the weights of {source.path}.{rest}")
    return state._replace(variables=traverse_util.unflatten_dict({**ours, **fitting}))
