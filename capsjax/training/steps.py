"""The pure functions that training compiles. Each sees one device's share of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct, traverse_util
from jax import Array, lax
from ml_collections import ConfigDict

from capsjax.data.augment import augment, augment_mask, augment_signal
from capsjax.data.dataset import Dataset
from capsjax.data.preprocess import Preprocessing
from capsjax.data.stored import Field
from capsjax.layers.notes import CALLS, KEPT, PENALTIES
from capsjax.layers.routed import RoutedLayer
from capsjax.layers.standardiser import Standardiser
from capsjax.models.anatomy import Anatomy, dissect
from capsjax.models.applying import infer, random_keys
from capsjax.models.pretrained.base import FROZEN
from capsjax.ops.precision import products_at
from capsjax.runs.record import network_for
from capsjax.tasks.base import Batch, Task, Values
from capsjax.tasks.losses import all_losses
from capsjax.training import devices
from capsjax.training.optimiser import build_optimiser


class State(NamedTuple):
    step: Array  # updates made so far
    variables: dict[str, Any]  # every Flax collection
    optimiser: Any


@struct.dataclass
class Logged:
    """A burst's metrics lie in one array, so that one copy brings them all from the device."""

    names: tuple[str, ...] = struct.field(pytree_node=False)
    numbers: Array  # the burst's three requests, and then each metric of each slot

    def fetch(self) -> tuple[list[int], dict[str, list[float]]]:
        requests, table = np.split(np.asarray(self.numbers), [3])
        rows = table.reshape(len(self.names), -1).tolist()
        return requests.astype(int).tolist(), dict(zip(self.names, rows, strict=True))


@dataclass(frozen=True, eq=False)
class Steps:
    """A batch holds each of `fields`, and each example's "positions" in the global batch."""

    config: ConfigDict
    model: nn.Module
    anatomy: Anatomy
    task: Task
    fields: Mapping[str, Field]
    preprocessing: Preprocessing
    optimiser: optax.GradientTransformation
    axis_name: str | None = None  # of the devices, under pmap

    def init(self) -> State:
        key, images = jax.random.key(self.config.seed), jnp.zeros((1, *self.fields["images"].shape))
        return self.first_state(dict(self.model.init(key, images, None, train=False, mutable=KEPT)))

    def first_state(self, variables: dict[str, Any]) -> State:
        return State(jnp.zeros((), jnp.int32), variables, self.optimiser.init(variables["params"]))

    def train_burst(self, state: State, burst: Batch, resident: Batch) -> tuple[State, Logged]:
        """Makes the steps of a `Feed`'s burst, and gives each metric of each slot.

        `burst["requests"]` come back as their maximum over all devices. The first of them is the
        number of slots to use.
        """
        batches, slots = dict(burst), len(burst["positions"])
        requests = self._across(lax.pmax, batches.pop("requests"))

        @jax.jit  # so that it is traced once
        def one(state: State, slot: Array) -> tuple[State, Values]:
            batch = {name: x[slot] for name, x in batches.items()}
            return self.train(state, with_resident(batch, resident))

        def advance(slot: Array, carry: tuple[State, Values]) -> tuple[State, Values]:
            state, values = one(carry[0], slot)
            return state, {name: x.at[slot].set(values[name]) for name, x in carry[1].items()}

        zero = jnp.zeros_like(requests[0])
        if slots == 1:
            state, values = one(state, zero)
            values = {name: x[None] for name, x in values.items()}
        else:
            values = {name: jnp.zeros(slots) for name in one.eval_shape(state, zero)[1]}
            state, values = lax.fori_loop(zero, requests[0], advance, (state, values))
        names = tuple(sorted(values))
        parts = requests, *(values[name] for name in names)
        return state, Logged(names, jnp.concatenate([x.astype(jnp.float32) for x in parts]))

    def train(self, state: State, batch: Batch) -> tuple[State, Values]:
        """Makes one update."""
        with products_at(self.config.precision):
            gradients, collections, values = self.gradients(state, batch)
            params = state.variables["params"]
            updates, optimiser = self.optimiser.update(gradients, state.optimiser, params)
        params = optax.apply_updates(params, updates)
        return State(
            state.step + 1, {**state.variables, **collections, "params": params}, optimiser
        ), values

    def gradients(self, state: State, batch: Batch) -> tuple[Any, dict[str, Any], Values]:
        """Gives gradients, updated collections and metrics, each a mean over the global batch."""
        params = state.variables["params"]
        collections, batch = _changing(state.variables), self.training_inputs(state, batch)
        pieces, headline = self.config.accumulate_steps, self.task.headline.name

        def loss(params: Any, collections: Any, part: Batch) -> tuple[Array, Any]:
            variables = {**state.variables, **collections, "params": params}
            output, collections, values = self.training_pass(variables, part, state.step)
            values |= self.task.logged(output.scores, part["labels"])
            values = jax.tree.map(_mean_of_rows, values)
            return values["loss"], (collections, values)

        def add(carry: Any, part: Batch) -> tuple[Any, Values]:
            # If the loop is unrolled, this keeps the pieces in turn, and so their memory apart.
            (total, collections), part = lax.optimization_barrier((carry, part))
            gradients, (collections, values) = gradient(params, collections, part)
            total = optax.tree.add_scale(total, 1 / pieces, gradients)
            return (total, collections), values

        gradient = jax.grad(loss, has_aux=True)
        if pieces == 1:
            gradients, (collections, values) = gradient(params, collections, batch)
        else:
            parts = jax.tree.map(lambda x: x.reshape(pieces, -1, *x.shape[1:]), batch)
            start = optax.tree.zeros_like(params), collections
            (gradients, collections), values = lax.scan(
                add, start, parts, unroll=self.anatomy.slow_in_loops
            )
            values = jax.tree.map(_mean_of_rows, values)
        gradients, collections, values = self._across(lax.pmean, (gradients, collections, values))
        if self.task.headline.is_root:
            values[headline] = jnp.sqrt(values[headline]).mean()
        return gradients, collections, values

    def training_inputs(self, state: State, batch: Batch) -> Batch:
        """Scales and augments a batch, and adds each example's random key."""
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        keys = jax.vmap(partial(jax.random.fold_in, key))(batch["positions"])
        return {**self.augmented(keys, self._scaled(batch)), "keys": keys}

    def training_pass(
        self, variables: Any, batch: Batch, step: Array
    ) -> tuple[Any, dict[str, Any], Values]:
        """Calls the network in training mode, and gives what `_apply` does."""
        apply = partial(self.model.apply, train=True, rngs=random_keys(batch["keys"][0]))
        return self._apply(apply, variables, batch, step, list(_changing(variables)))

    def settle(self, state: State, batch: Batch, resident: Batch, kept: Array) -> Any:
        """Gives "batch_stats" in which each `Standardiser` has the share `kept` of its statistics,
        and the rest from this batch.

        What saturates capsules is a large offset that is common to all images, and one update can
        move it by more than the images differ. So a running average, or even the last batch's, can
        leave a network that trains well giving one answer on validation.
        """
        batch = self.training_inputs(state, with_resident(batch, resident))
        piece = {name: x[: len(x) // self.config.accumulate_steps] for name, x in batch.items()}
        old = state.variables["batch_stats"]
        with products_at(self.config.precision):  # from 0, an average moves by a known share
            variables = {**state.variables, "batch_stats": optax.tree.zeros_like(old)}
            moved = traverse_util.flatten_dict(
                self.training_pass(variables, piece, state.step)[1]["batch_stats"]
            )
        statistics = traverse_util.flatten_dict(old)
        paths = {x.path for x in self.anatomy.standardisers}
        for key in (key for key in statistics if key[:-1] in paths):
            measured = moved[key] / (1 - Standardiser.momentum)
            statistics[key] = kept * statistics[key] + (1 - kept) * measured
        return traverse_util.unflatten_dict(statistics)

    def evaluate(self, state: State, batch: Batch) -> tuple[Values, Values, list[Array]]:
        """Gathers each example's losses and statistics, and any pictures of it, in their order."""
        positions, batch = batch["positions"], self._scaled(batch)
        with products_at(self.config.precision):
            apply = partial(infer, self.model)
            output, _, values = self._apply(apply, state.variables, batch, state.step, [])
        statistics, drawn = self.task.evaluated(output, batch)
        pictures = (
            [] if drawn is None or self.preprocessing.signal_length else [batch["images"], drawn]
        )
        found = values, statistics, pictures
        if not self.axis_name:
            return found
        positions, found = lax.all_gather((positions, found), self.axis_name, tiled=True)
        return jax.tree.map(lambda x: x[jnp.argsort(positions)], found)

    def _apply(
        self, apply: Any, variables: Any, batch: Batch, step: Array, mutable: list[str]
    ) -> tuple[Any, dict[str, Any], Values]:
        """Gives the network's output, its `mutable` collections, and its losses.

        Beside those is any "primary_length", the first routed layer's children's activation.
        """
        images, hint = batch["images"], self.task.hint(batch["labels"])
        variables = {**variables, **self.anatomy.given(batch.get("features"))}
        output, changed = apply(variables, images, hint, mutable=[*mutable, CALLS, PENALTIES])
        output = output.replace(scores=self.task.from_origin(output.scores))
        values = all_losses(self.task, output, changed.get(PENALTIES, {}), batch, step, self.config)
        routed = self.anatomy.layers(RoutedLayer)
        if routed and (sown := routed[0].within(changed).get(CALLS)):  # `nn.scan` lets none out
            (_, activations), mask, _ = sown["calls"][0]
            if activations.size % len(images) == 0:
                real = jnp.ones_like(activations) if mask is None else mask
                total, count = (x.reshape(len(images), -1).sum(1) for x in (activations, real))
                values["primary_length"] = total / jnp.maximum(count, 1)
        return output, {kind: changed[kind] for kind in mutable}, values

    def augmented(self, keys: Array, batch: Batch) -> Batch:
        """Every picture of an example gets the example's key, and so they all move together."""
        moved, amounts = dict(batch), self.config.augment.to_dict()
        one: Any
        del amounts["classes_only"]
        if self.preprocessing.signal_length:
            del amounts["rotate"]
            one = partial(augment_signal, **amounts)
        else:
            del amounts["slide"]
            amounts["spacing"] = self.preprocessing.spacing
            one = partial(augment, bounded=not self.preprocessing.keeps_floats, **amounts)
        for name in (name for name, field in self.fields.items() if field.moves):
            change = jax.vmap(one)
            for _ in self.fields[name].shape[: -len(self.preprocessing.shape)]:
                change = jax.vmap(change, (None, 1), 1)
            moved[name] = change(keys, batch[name])
        if self.task.labels_are_masks:
            move_masks = jax.vmap(lambda key, mask: augment_mask(key, mask, **amounts))
            moved["labels"] = move_masks(keys, batch["labels"])
        return moved

    def _scaled(self, batch: Batch) -> Batch:
        """Gives the fields alone, with pictures as the network takes them."""
        scaled = self.preprocessing.scaled
        return {
            name: scaled(batch[name]) if x.moves else batch[name] for name, x in self.fields.items()
        }

    def _across(self, collective: Callable[..., Any], tree: Any) -> Any:
        return collective(tree, self.axis_name) if self.axis_name else tree


def build_steps(config: ConfigDict, data: Dataset, task: Task) -> Steps:
    """`config` must be resolved."""
    to, fields = data.preprocessing, data.draw(np.arange(1)).fields
    model = network_for(config, task, to)
    anatomy, optimiser = dissect(model, to.shape, task.num_outputs), build_optimiser(config)
    return Steps(config, model, anatomy, task, fields, to, optimiser, devices.axis_name())


def with_resident(batch: Batch, resident: Batch) -> Batch:
    """Adds the batch's rows of the examples that stay on the device."""
    return batch | {name: x[batch["rows"]] for name, x in resident.items()}


def _mean_of_rows(values: Array) -> Array:
    return jnp.mean(values, 0)


def _changing(variables: dict[str, Any]) -> dict[str, Any]:
    """Picks the collections that a forward pass updates, such as BatchNorm's."""
    return {kind: x for kind, x in variables.items() if kind not in ("params", FROZEN)}
