"""Runs a trained model, or a variant of it, for the measurements."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct, traverse_util
from jax import Array

from capsjax.data.pictures import Chosen
from capsjax.data.preprocess import prepare_one
from capsjax.data.stored import Examples, Originals, Stored, read_all
from capsjax.errors import CapsjaxError, NotApplicable, listing
from capsjax.layers import RoutingRule
from capsjax.layers.notes import CALLS, INTERMEDIATES, KEPT, Note
from capsjax.layers.routed import TRIAL, Call, RoutedLayer, Trial
from capsjax.layers.rules import ROUTING_RULES
from capsjax.models.applying import infer
from capsjax.models.base import Network
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, length
from capsjax.ops.kernels.fast_or_plain import for_platform
from capsjax.runs.batches import concatenated
from capsjax.runs.held_out import unseen_rows, warn_of_seen
from capsjax.runs.run import Run
from capsjax.runs.scoring import Resizing
from capsjax.runs.validated import with_classes
from capsjax.tasks.classification import Classification
from capsjax.tasks.multi_label import MultiLabel
from capsjax.tasks.segmentation import Segmentation
from capsjax.training.devices import run_once

BATCH = 32  # one size, so that each variant of a model is compiled once
# Below this many parameters, a variant that sees few images gains more from the plain path's quick
# compilation than it loses in running.
SMALL = 2_000_000


class Split(NamedTuple):
    images: np.ndarray  # (examples, height, width, channels), as `run.pixels` gives them
    labels: np.ndarray  # in the form of `run.predict`'s result


class Labelled(NamedTuple):
    """Holds those of a user's examples that may be scored."""

    rows: np.ndarray  # among all that were given
    images: np.ndarray
    labels: np.ndarray
    way: Resizing  # of these examples alone

    def scores(self) -> np.ndarray:
        return self.way.scores()


@struct.dataclass
class Inside(Output):
    """The `Output` of a class layer, with what that layer took."""

    call: Call | None = None


def load_test_images(run: Run, data: Any = None, split: str | None = None) -> Split:
    """Gives the images and labels that `capsjax evaluate RUN --data DATA --split SPLIT` scores.

    `data` is as for `capsjax.train`. `split` is "train", "validation", "test" or "fold".
    A run that trained on patches gives lists of images and masks at their own sizes.
    """
    examples: Any = run.labelled(data, split).examples
    to, task = run.record.preprocessing, run.task
    if not (to.windowed and isinstance(task, Segmentation)):
        return in_memory(examples)
    masks = [task.masks.indices(mask) for mask in examples.originals.masks]
    pairs = zip(examples.originals.pictures, masks, strict=True)
    return Split([prepare_one(x, to.at(mask.shape)) for x, mask in pairs], masks)  # type: ignore[arg-type]


def in_memory(examples: Examples) -> Split:
    arrays = read_all(examples, "Give fewer images.")
    return Split(arrays["images"], arrays["labels"])


def classifier(run: Run) -> Classification:
    return with_classes(run.task)


def is_multi_label(run: Run) -> bool:
    return isinstance(classifier(run), MultiLabel)


def counting_seen(run: Run) -> Run:
    """Gives the same run, whose measurements keep the examples that its weights have seen.

    That flatters it, so use this only to look at the training split.
    """
    same = copy.copy(run)
    same.counts_seen = True
    return same


def labelled(run: Run, images: Any, labels: Any, check: Any = None) -> Labelled:
    """Every measurement of labelled examples starts here, so that none counts one that was seen.

    `check` is like `checked_labels`, for a task without classes.
    """
    way = Resizing(run, run.pictures(images), False, True)
    pixels, rows = _some(way.pixels), np.arange(len(way.pictures))
    labels = (check or checked_labels)(run, labels, len(rows))
    if not run.counts_seen:
        stored = replace(Stored.of(pixels, labels), originals=Originals(way.pictures, labels))
        rows = unseen_rows(run.folders(), stored, way.to, f"these {way.to.noun}")
        warn_of_seen(len(rows), len(pixels) - len(rows))
    way = replace(way, pictures=Chosen(way.pictures, rows))
    way.pixels = pixels[rows]
    return Labelled(rows, way.pixels, labels[rows], way)


def untrained(run: Run) -> Run:
    """Gives the same model with fresh weights, from the run's seed. A pretrained backbone stays."""
    fresh = copy.copy(run)
    key, images = jax.random.key(run.config.seed), jnp.zeros((1, *run.image_shape))
    fresh.variables = run_once(lambda: run.model.init(key, images, None, train=False, mutable=KEPT))
    if run.anatomy.backbone:
        for kind, own in run.variables.items():
            if "backbone" in own:
                fresh.variables[kind]["backbone"] = own["backbone"]
    fresh.step, fresh.summary = 0, None
    return fresh


def images_to_measure(run: Run, images: Any) -> np.ndarray:
    """Gives unscaled images at the run's size, from whatever `Run.predict` takes."""
    return _some(run.pixels(images))


def _some(pixels: np.ndarray) -> np.ndarray:
    if not len(pixels):
        raise CapsjaxError("There are no images to measure. Pass at least one.")
    return pixels


def checked_labels(run: Run, labels: Any, count: int) -> np.ndarray:
    """Gives labels in the form of `run.predict`'s result."""
    if not is_multi_label(run):
        return checked_indices(run, labels, count)
    labels, shape = np.asarray(labels), (count, len(run.class_names))
    if labels.shape != shape or not np.isin(labels, (0, 1)).all():
        raise CapsjaxError(
            f"Labels are {labels.dtype} of shape {labels.shape}. "
            f"This run is multi-label, so pass zeros and ones of shape {shape}."
        )
    return labels.astype(bool)


def require_one_class(run: Run) -> None:
    if is_multi_label(run):
        raise NotApplicable("It needs one true class for each image, and this run is multi-label.")


def require_images(run: Run) -> None:
    if (noun := run.record.preprocessing.noun) != "images":
        raise NotApplicable(f"It needs images, and this run takes {noun}.")


def checked_indices(run: Run, labels: Any, count: int) -> np.ndarray:
    """Takes indices into `class_names`, or those names as text."""
    labels, classes = np.asarray(labels), len(run.class_names)
    labels = labels[:, 0] if labels.shape == (count, 1) else labels
    if labels.dtype.kind in "UO" and np.isin(labels, run.class_names).all():
        labels = np.vectorize(run.class_names.index)(labels)
    whole = labels.shape == (count,) and np.issubdtype(labels.dtype, np.integer)
    if not whole or labels.min() < 0 or labels.max() >= classes:
        raise CapsjaxError(
            f"Labels are {labels.dtype} of shape {labels.shape}. Pass one index into class_names, "
            f"from 0 to {classes - 1}, for each of the {count} images. Or name the classes: "
            f"{listing(run.class_names)}."
        )
    return labels


def rule_of(run: Run) -> RoutingRule:
    """Gives the rule of the last routed layer."""
    if (rule := run.anatomy.rule) is None:
        raise NotApplicable(f"The model {run.config.model.name} has no capsules and no routing.")
    return rule


def rule_name(run: Run) -> str:
    return ROUTING_RULES.name_of(type(rule_of(run)))


def class_layer(run: Run) -> Note:
    classifier(run)
    rule_of(run)
    if (layer := run.anatomy.classes) is None:
        raise NotApplicable("The model has no DenseCapsules layer with a capsule for each class.")
    return layer


def batch_size(run: Run) -> int:
    """Is no larger than a piece of the run's training batch, which is known to fit in memory."""
    return min(BATCH, run.config.batch_size // run.config.accumulate_steps)


def outputs(run: Run, images: Any, inside: Note | None = None, **changes: Any) -> Iterator[Any]:
    """Gives the `Output` of each batch, as NumPy arrays.

    `inside` is a layer to inspect. `changes` are those of a `Trial`, for every routed layer.
    """
    trials = {(*x.path, "trial"): Trial(**changes) for x in run.anatomy.layers(RoutedLayer)}
    tried = {TRIAL: traverse_util.unflatten_dict(trials)} if changes else {}

    def apply(model: nn.Module, variables: Any, batch: Array) -> Any:
        if changes and isinstance(model, Network) and run.anatomy.parameters < SMALL:
            model = model.clone(fast=False)
        return _apply(model, variables | tried, batch, inside)

    return run.batches(apply, images_to_measure(run, images), size=batch_size(run), remember=True)


def internals(run: Run, images: Any) -> Iterator[Any]:
    """Gives `outputs` with the class layer's children, votes, couplings and parents."""
    return outputs(run, images, class_layer(run))


def couplings_of(run: Run, output: Any) -> np.ndarray:
    if output.couplings is None:
        raise NotApplicable(f"The rule {rule_name(run)} does not return its couplings.")
    return output.couplings


def gather(run: Run, images: Any, *fields: str, **options: Any) -> list[Any]:
    """Gives these fields of `outputs`, each for all the images, or None if the model lacks it."""
    parts = [[getattr(x, field) for field in fields] for x in outputs(run, images, **options)]
    return concatenated(parts)


def scores_of(run: Run, images: Any, **options: Any) -> np.ndarray:
    return run.task.in_own_units(gather(run, images, "scores", **options)[0])


def predictions_of(run: Run, images: Any, **options: Any) -> np.ndarray:
    return run.task.predict(scores_of(run, images, **options))


@partial(
    jax.jit,
    static_argnums=0,
    # XLA would spend seconds on the softmax of equal logits, and print an alarm.
    compiler_options={"xla_disable_hlo_passes": "constant_folding"},
)
@for_platform
def _apply(model: nn.Module, variables: Any, images: Array, inside: Note | None) -> Any:
    if inside is None:
        output = infer(model, variables, images)
        return Output(output.scores) if TRIAL in variables else output
    sown = inside.within(infer(model, variables, images, mutable=[CALLS, INTERMEDIATES])[1])
    children, _, (poses, scores) = call = sown[CALLS]["calls"][-1]
    votes, couplings = (sown[INTERMEDIATES][name][-1] for name in ("votes", "couplings"))
    grid = _on_a_grid(children)
    return Inside(scores, poses, length(poses), None, grid, votes, couplings, call=call)


def _on_a_grid(children: Capsules) -> Capsules:
    """Puts children that have no rows and columns at one position."""
    if children.poses.ndim == 5:
        return children
    return jax.tree.map(lambda x: x[:, None, None], children.flatten())
