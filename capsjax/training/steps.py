"""The pure functions that training compiles. Each sees one device's share of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from ml_collections import ConfigDict

from capsjax.data.augment import augment
from capsjax.data.examples import Field
from capsjax.ops.precision import products_at
from capsjax.tasks.base import Batch, Task, Values


class State(NamedTuple):
    step: Array  # updates made so far
    variables: dict[str, Any]  # every Flax collection
    optimiser: Any


@dataclass(frozen=True, eq=False)
class Steps:
    """A batch holds each of `fields`, and each example's "positions" in the global batch."""

    config: ConfigDict
    model: nn.Module
    task: Task
    fields: Mapping[str, Field]
    optimiser: optax.GradientTransformation
    axis_name: str | None = None  # of the devices, under pmap

    def init(self) -> State:
        key, images = jax.random.key(self.config.seed), jnp.zeros((1, *self.fields["images"].shape))
        variables = dict(self.model.init(key, images, None, train=False))
        return State(jnp.zeros((), jnp.int32), variables, self.optimiser.init(variables["params"]))

    def train_burst(self, state: State, burst: Batch, resident: Batch) -> tuple[State, Values]:
        """Makes the steps of a `Feed`'s burst, and gives each metric of each slot.

        `burst["requests"]` come back as their maximum over all devices. The first of them is the
        number of slots to use.
        """
        batches, slots = dict(burst), len(burst["positions"])
        requests = self._across(lax.pmax, batches.pop("requests"))

        @jax.jit  # so that it is traced once
        def one(state: State, slot: Array) -> tuple[State, Values]:
            batch = {name: x[slot] for name, x in batches.items()}
            return self.train(state, batch | {k: x[batch["rows"]] for k, x in resident.items()})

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
        return state, values | {"requests": requests}

    def train(self, state: State, batch: Batch) -> tuple[State, Values]:
        """Makes one update."""
        with products_at(self.config.precision):
            gradients, collections, values = self.gradients(state, batch)
            params = state.variables["params"]
            updates, optimiser = self.optimiser.update(gradients, state.optimiser, params)
        params = optax.apply_updates(params, updates)
        return State(state.step + 1, {**collections, "params": params}, optimiser), values

    def gradients(self, state: State, batch: Batch) -> tuple[Any, dict[str, Any], Values]:
        """Gives gradients, updated collections and metrics, each a mean over the global batch."""
        collections = dict(state.variables)
        params = collections.pop("params")
        key = jax.random.fold_in(jax.random.key(self.config.seed), state.step)
        keys = jax.vmap(partial(jax.random.fold_in, key))(batch["positions"])
        batch = {**self.augmented(keys, self._scaled(batch)), "keys": keys}
        pieces, headline = self.config.accumulate_steps, self.task.headline.name

        def loss(params: Any, collections: Any, part: Batch) -> tuple[Array, Any]:
            with nn.intercept_methods(self._batch_norm_across_devices):
                output, collections = self.model.apply(
                    {**collections, "params": params},
                    part["images"],
                    self.task.hint(part["labels"]),
                    train=True,
                    mutable=list(collections),
                    rngs={"dropout": part["keys"][0]},
                )
            values = self.task.loss(output, part, state.step, self.config)
            values[headline] = self.task.statistics(output.scores, part["labels"])[headline]
            values = jax.tree.map(jnp.mean, values)
            return values["loss"], (collections, values)

        def add(carry: Any, part: Batch) -> tuple[Any, Values]:
            total, collections = carry
            gradients, (collections, values) = gradient(params, collections, part)
            total = optax.tree.add_scale(total, 1 / pieces, gradients)
            return (total, collections), values

        gradient = jax.grad(loss, has_aux=True)
        if pieces == 1:
            gradients, (collections, values) = gradient(params, collections, batch)
        else:
            parts = jax.tree.map(lambda x: x.reshape(pieces, -1, *x.shape[1:]), batch)
            start = optax.tree.zeros_like(params), collections
            (gradients, collections), values = lax.scan(add, start, parts)
            values = jax.tree.map(jnp.mean, values)
        return self._across(lax.pmean, (gradients, collections, values))

    def evaluate(self, state: State, batch: Batch) -> tuple[Values, Values, Values]:
        """Sums the losses and the statistics of the global batch, and gathers any pictures.

        Examples from the position `batch["count"]` on are filling, and are left out of the sums.
        """
        counted, positions = batch["positions"] < batch["count"], batch["positions"]
        batch = self._scaled(batch)
        images, labels = batch["images"], batch["labels"]
        with products_at(self.config.precision):
            hint = self.task.hint(labels)
            output: Any = self.model.apply(state.variables, images, hint, train=False)
        losses = self.task.loss(output, batch, state.step, self.config)
        sums = jax.tree.map(
            lambda x: jnp.sum(x.T, -1, jnp.float32, where=counted).T,
            (losses, self.task.statistics(output.scores, labels)),
        )
        drawn = self.task.picture(output, labels)
        pictures = (
            {} if drawn is None else {"images": images, "drawn": drawn, "positions": positions}
        )
        gather = partial(lax.all_gather, tiled=True)
        return *self._across(lax.psum, sums), self._across(gather, pictures)

    def augmented(self, keys: Array, batch: Batch) -> Batch:
        """Every picture of an example gets the example's key, and so they all move together."""
        moved = dict(batch)
        for name in (name for name, field in self.fields.items() if field.moves):
            change = jax.vmap(lambda key, image: augment(key, image, **self.config.augment))
            for _ in self.fields[name].shape[:-3]:
                change = jax.vmap(change, (None, 1), 1)
            moved[name] = change(keys, batch[name])
        return moved

    def _scaled(self, batch: Batch) -> Batch:
        """Gives the fields alone, with pictures of bytes as floats in [0, 1]."""
        return {
            name: batch[name].astype(jnp.float32) / 255
            if x.moves and x.dtype == "u1"
            else batch[name]
            for name, x in self.fields.items()
        }

    def _batch_norm_across_devices(self, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        """Names the device axis to every BatchNorm, so that no model has to know of devices."""
        if self.axis_name and isinstance(context.module, nn.BatchNorm):
            object.__setattr__(context.module, "axis_name", self.axis_name)
        return call(*args, **kwargs)

    def _across(self, collective: Callable[..., Any], tree: Any) -> Any:
        return collective(tree, self.axis_name) if self.axis_name else tree
