"""Finds the weights from which a launch starts: a checkpoint's, new ones, or borrowed ones."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from capsjax.config.reading import assign
from capsjax.errors import CapsjaxError, argument, listing, setting
from capsjax.layers.standardiser import OFFSET
from capsjax.models.options import pretrained_backbone
from capsjax.models.pretrained.base import FROZEN
from capsjax.models.pretrained.weights import with_pretrained_weights
from capsjax.runs.checkpoints import fit, kept_state
from capsjax.runs.folder import RunFolder
from capsjax.runs.old_formats.settings import variables_then
from capsjax.runs.record import Record, network_for
from capsjax.training import devices
from capsjax.training.loop import Tally
from capsjax.training.processes import from_lead, on_lead, say
from capsjax.training.steps import State, Steps
from capsjax.training.validation import Best


def starting_point(steps: Steps, record: Record, folder: RunFolder) -> tuple[State, Tally, Best]:
    """Gives the newest checkpoint, or else fresh weights with any that the config borrows."""
    config, tally, best = steps.config, Tally(), Best()
    variables = variables_then(record.first_format, steps.anatomy.variables)
    shapes = jax.eval_shape(steps.first_state, dict(variables))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)

    def find() -> None:
        nonlocal state, tally, best
        if folder.has_results():
            tree = folder.checkpoints.restore(set_aside=True)
            _announce_resuming(folder, int(tree["state"]["step"]), config.num_steps)
            state = fit(shapes, tree["state"], folder.path)
            tally = Tally(**jax.tree.map(lambda x: x.item(), tree["tally"]))
            saved = tree.get("best", {}).items()
            best = Best(**{key: x if key == "variables" else x.item() for key, x in saved})
            return
        state = devices.run_once(steps.init)
        variables = state.variables
        if pretrained_backbone(config):
            variables = with_pretrained_weights(
                steps.model, variables, config.model.backbone_weights
            )
        if config.init_from:
            variables = _with_borrowed_weights(variables, RunFolder(config.init_from))
        state = state._replace(variables=variables)

    on_lead(find)
    return from_lead(state), tally, best


def _announce_resuming(folder: RunFolder, step: int, num_steps: int) -> None:
    planned = folder.config().num_steps
    if step > num_steps:
        raise CapsjaxError(
            f"{folder.path} is already at step {step}, past the {num_steps} asked for. "
            f"Set {setting('num_steps', planned)}, or choose another {argument('workdir')}."
        )
    say(f"Resuming from step {step}.")
    if planned != num_steps:
        say(
            f"{'Extending' if num_steps > planned else 'Shortening'} the run from {planned} to "
            f"{num_steps} steps. The learning-rate schedule is recomputed for the new length."
        )


def _with_borrowed_weights(variables: Any, source: RunFolder) -> Any:
    """Takes each array of another run that has the same name and shape."""
    source.record()
    theirs = traverse_util.flatten_dict(kept_state(source.checkpoints.restore())["variables"])
    ours = traverse_util.flatten_dict(variables)
    theirs = {key: x for key, x in theirs.items() if key[0] != FROZEN}  # which are as published
    for key in (
        key for key in ours if key[-1] == OFFSET and any(x[:-1] == key[:-1] for x in theirs)
    ):
        theirs.setdefault(key, np.zeros_like(ours[key]))  # which leaves its capsules as they were
    fitting = {key: x for key, x in theirs.items() if key in ours and x.shape == ours[key].shape}
    if not any(x.ndim > 1 for x in fitting.values()):
        raise CapsjaxError(
            f"No layer of {source.path} fits this model. Use the model settings of its config.json."
        )
    fresh = ["/".join(key[1:]) for key in ours if key not in fitting and key[0] != FROZEN]
    rest = f" These do not fit, and start afresh: {listing(fresh)}." if fresh else ""
    say(f"Starting from the weights of {source.path}.{rest}")
    return traverse_util.unflatten_dict({**ours, **fitting})


def keep_backbone_weights(
    config: ConfigDict, earlier: ConfigDict, record: Record, folder: RunFolder
) -> None:
    """A run goes on with the backbone that it began with, so its file may move, but not change."""
    key, file = "model.backbone_weights", config.model.backbone_weights
    if file and file != earlier[key] and Path(file).exists():
        ours = folder.checkpoints.restore()["state"]["variables"]
        theirs = with_pretrained_weights(
            network_for(config, record.task, record.preprocessing), ours, file
        )
        if not jax.tree.all(jax.tree.map(np.array_equal, ours.get(FROZEN), theirs.get(FROZEN))):
            raise CapsjaxError(
                f"{folder.path} began with other weights than {file}, and would not use these. "
                f"Leave {setting(key)} out, or choose another {argument('workdir')}."
            )
    assign(config, key, earlier[key])
