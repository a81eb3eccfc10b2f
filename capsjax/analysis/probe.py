"""Runs a trained model, or a variant of it, for the measurements."""

import copy
import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data.dataset import Split
from capsjax.data.unlabelled import prepare_any
from capsjax.errors import CapsjaxError, NotApplicable
from capsjax.layers import Links, RoutingRule
from capsjax.layers.routed import fields_of
from capsjax.layers.rules import ROUTING_RULES
from capsjax.models.base import CapsuleModel
from capsjax.training.devices import run_once
from capsjax.training.held_out import test_data
from capsjax.training.run import Run, in_batches

BATCH = 32  # one size, so that each variant of a model is compiled once
# Below this many parameters, a variant that sees few images gains more from the plain path's quick
# compilation than it loses in running.
SMALL = 2_000_000


def load_test_images(run: Run, data: str | None = None) -> Split:
    """The uint8 images and the labels that `capsjax evaluate RUN --data DATA` scores."""
    return test_data(run, data)[1]


def untrained(run: Run) -> Run:
    """The same model with fresh weights, from the run's seed."""
    fresh = copy.copy(run)
    fresh.variables = run_once(
        lambda: run.model.init(jax.random.key(run.config.seed), jnp.zeros((1, *run.image_shape)))
    )
    fresh.step = 0
    return fresh


def pixels_of(run: Run, images: Any) -> np.ndarray:
    """uint8, at the run's size, from whatever `Run.predict` takes."""
    pixels = prepare_any(images, run.record.preprocessing)
    if not len(pixels):
        raise CapsjaxError("There are no images to measure. Pass at least one.")
    return pixels


def checked_labels(run: Run, labels: Any, count: int) -> np.ndarray:
    """In the form of `run.predict`'s result."""
    if not run.record.label_counts.multiple:
        return checked_indices(run, labels, count)
    labels, shape = np.asarray(labels), (count, len(run.class_names))
    if labels.shape != shape or not np.isin(labels, (0, 1)).all():
        raise CapsjaxError(
            f"Labels are {labels.dtype} of shape {labels.shape}. "
            f"This run is multi-label, so pass zeros and ones of shape {shape}."
        )
    return labels.astype(bool)


def require_one_class(run: Run) -> None:
    if run.record.label_counts.multiple:
        raise NotApplicable("It needs one true class for each image, and this run is multi-label.")


def checked_indices(run: Run, labels: Any, count: int) -> np.ndarray:
    labels, classes = np.asarray(labels), len(run.class_names)
    whole = labels.shape == (count,) and np.issubdtype(labels.dtype, np.integer)
    if not whole or labels.min() < 0 or labels.max() >= classes:
        raise CapsjaxError(
            f"Labels are {labels.dtype} of shape {labels.shape}. Pass one index into class_names, "
            f"from 0 to {classes - 1}, for each of the {count} images."
        )
    return labels


def capsule_model(run: Run) -> CapsuleModel:
    if not isinstance(run.model, CapsuleModel):
        raise NotApplicable(f"The model {run.config.model.name} has no capsules and no routing.")
    return run.model


def rule_of(run: Run) -> type[RoutingRule]:
    return ROUTING_RULES.find(capsule_model(run).routing)


def iterates(run: Run) -> bool:
    return "num_iterations" in fields_of(rule_of(run))


def variables_of(run: Run, layer: str) -> dict[str, Any]:
    return {name: tree[layer] for name, tree in run.variables.items() if layer in tree}


def outputs(run: Run, images: Any, **options: Any) -> Iterator[Any]:
    """The model's `Output` for each batch, as NumPy arrays. `options` are those of `_apply`."""
    size = min(BATCH, run.config.batch_size // run.config.accumulate_steps)
    apply = partial(_apply, run.model, run.variables, **options)
    return in_batches(apply, pixels_of(run, images), size)


def internals(run: Run, images: Any) -> Iterator[Any]:
    """`outputs` with the class layer's children, votes and couplings."""
    capsule_model(run)
    return outputs(run, images, internals=True)


def couplings_of(run: Run, output: Any) -> np.ndarray:
    if output.couplings is None:
        raise NotApplicable(f"The rule {run.config.model.routing} does not return its couplings.")
    return output.couplings


def gather(run: Run, images: Any, *fields: str, **options: Any) -> list[Any]:
    """These fields of `outputs`, each for all the images, or None if the model lacks it."""
    parts = [[getattr(x, field) for field in fields] for x in outputs(run, images, **options)]
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)


def scores_of(run: Run, images: Any, **options: Any) -> np.ndarray:
    return gather(run, images, "scores", **options)[0]


def predictions_of(run: Run, images: Any, **options: Any) -> np.ndarray:
    return run.record.label_counts.predict(scores_of(run, images, **options))


@partial(
    jax.jit,
    static_argnums=0,
    static_argnames=("internals", "num_iterations", "equal"),
    # XLA would spend seconds on the softmax of equal logits, and print an alarm.
    compiler_options={"xla_disable_hlo_passes": "constant_folding"},
)
def _apply(
    model: nn.Module,
    variables: Any,
    images: Array,
    internals: bool = False,
    num_iterations: int | None = None,
    equal: bool = False,
) -> Any:
    """`num_iterations` replaces the model's, and `equal` makes all couplings equal."""
    if internals:
        return model.apply(variables, images, internals=True)
    if num_iterations is None and not equal:
        return model.apply(variables, images)
    model = model.clone(decoder=False)
    if sum(x.size for x in jax.tree.leaves(variables)) < SMALL:
        model = model.clone(fast=False)
    if num_iterations is not None:
        model = model.clone(num_iterations=num_iterations)
    with nn.intercept_methods(partial(_equalise, equal)):
        return model.apply(variables, images)


class _EqualLinks(Links):
    def softmax(self, logits: Array, leaky: bool = False) -> Array:
        return super().softmax(jnp.zeros_like(logits), leaky)


def _equalise(equal: bool, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
    if equal and isinstance(context.module, RoutingRule) and context.method_name == "__call__":
        # A rule that is inspected leaves its fast path, which has a softmax of its own.
        args = (_EqualLinks(**vars(dataclasses.replace(args[0], inspect=True))),)
    return call(*args, **kwargs)
