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

from capsjax.data.augment import augment
from capsjax.data.labels import SINGLE, LabelCounts, matching
from capsjax.models.objective import Objective, classes_to_redraw, whole_picture

Batch = dict[str, Any]  # the fields of `Examples`, and "positions" in the global batch
Values = dict[str, Array]


class State(NamedTuple):
    step: Array  # updates made so far
    variables: dict[str, Any]  # every Flax collection
    optimiser: Any


@dataclass(frozen=True)
class Steps:
    model: nn.Module
    objective: Objective
    optimiser: optax.GradientTransformation
    seed: int
    augmentation: Mapping[str, Any]
    accumulate_steps: int = 1
    axis_name: str | None = None  # of the devices, under pmap
    label_counts: LabelCounts = SINGLE

    def init(self, image_shape: tuple[int, ...]) -> State:
        variables = dict(self.model.init(jax.random.key(self.seed), jnp.zeros((1, *image_shape))))
        return State(jnp.zeros((), jnp.int32), variables, self.optimiser.init(variables["params"]))

    def train(self, state: State, batch: Batch) -> tuple[State, Values]:
        """One update. `batch["requests"]` come back as their maximum over all devices."""
        gradients, collections, values = self.gradients(state, batch)
        params = state.variables["params"]
        updates, optimiser = self.optimiser.update(gradients, state.optimiser, params)
        params = optax.apply_updates(params, updates)
        values["requests"] = self._across(lax.pmax, batch["requests"].max(0))
        return State(state.step + 1, {**collections, "params": params}, optimiser), values

    def gradients(self, state: State, batch: Batch) -> tuple[Any, dict[str, Any], Values]:
        """Gradients, updated collections and metrics, each a mean over the global batch."""
        collections = dict(state.variables)
        params = collections.pop("params")
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)
        keys = jax.vmap(partial(jax.random.fold_in, key))(batch["positions"])
        batch = {**self._augmented(keys, _pixels(batch)), "labels": batch["labels"], "keys": keys}

        def loss(params: Any, collections: Any, part: Batch) -> tuple[Array, Any]:
            with nn.intercept_methods(self._batch_norm_across_devices):
                output, collections = self.model.apply(
                    {**collections, "params": params},
                    part["images"],
                    classes_to_redraw(part["labels"], self.label_counts.most),
                    train=True,
                    mutable=list(collections),
                    rngs={"dropout": part["keys"][0]},
                )
            values = jax.tree.map(jnp.mean, self._measure(output, part, state.step))
            return values["loss"], (collections, values)

        def add(carry: Any, part: Batch) -> tuple[Any, Values]:
            total, collections = carry
            gradients, (collections, values) = gradient(params, collections, part)
            total = optax.tree.add_scale(total, 1 / self.accumulate_steps, gradients)
            return (total, collections), values

        gradient = jax.grad(loss, has_aux=True)
        if self.accumulate_steps == 1:
            gradients, (collections, values) = gradient(params, collections, batch)
        else:
            parts = jax.tree.map(
                lambda x: x.reshape(self.accumulate_steps, -1, *x.shape[1:]), batch
            )
            start = optax.tree.zeros_like(params), collections
            (gradients, collections), values = lax.scan(add, start, parts)
            values = jax.tree.map(jnp.mean, values)
        return self._across(lax.pmean, (gradients, collections, values))

    def evaluate(self, state: State, batch: Batch) -> Values:
        """Metrics, predictions and any reconstructions for each example of the global batch."""
        batch = {**batch, **_pixels(batch)}
        classes = classes_to_redraw(batch["labels"], self.label_counts.most)
        output: Any = self.model.apply(state.variables, batch["images"], classes)
        values = self._measure(output, batch, state.step)
        predictions = self.label_counts.predict(output.scores)
        values.update(predictions=predictions, positions=batch["positions"])
        if output.reconstructions is not None:
            values["reconstructions"] = whole_picture(output, batch["labels"]).clip(max=1)
        return self._across(partial(lax.all_gather, tiled=True), values)

    def _batch_norm_across_devices(self, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        """Names the device axis to every BatchNorm, so that no model has to know of devices."""
        if self.axis_name and isinstance(context.module, nn.BatchNorm):
            object.__setattr__(context.module, "axis_name", self.axis_name)
        return call(*args, **kwargs)

    def _augmented(self, keys: Array, pixels: Values) -> Values:
        """An image's layers get its key, and so move with it."""
        change = jax.vmap(lambda key, x: augment(key, x, **self.augmentation))
        changes = {"images": change, "layers": jax.vmap(change, (None, 1), 1)}
        return {name: changes[name](keys, x) for name, x in pixels.items()}

    def _measure(self, output: Any, batch: Batch, step: Array) -> Values:
        right = matching(self.label_counts.predict(output.scores), batch["labels"])
        return {**self.objective(output, batch, step), "accuracy": right.astype(jnp.float32)}

    def _across(self, collective: Callable[..., Any], tree: Any) -> Any:
        return collective(tree, self.axis_name) if self.axis_name else tree


def _pixels(batch: Batch) -> Values:
    names = [name for name in ("images", "layers") if name in batch]
    return {name: batch[name].astype(jnp.float32) / 255 for name in names}
