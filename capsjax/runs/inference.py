"""The one way in which any number of prepared pictures pass through a trained network."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.errors import InvalidRngError
from jax import Array
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, argument
from capsjax.layers.convolution import PREPARED
from capsjax.models.anatomy import Anatomy, dissect
from capsjax.models.applying import infer
from capsjax.ops.kernels.fast_or_plain import for_platform
from capsjax.ops.losses import reconstruction_loss
from capsjax.ops.precision import products_at
from capsjax.runs.batches import (
    batch_for,
    concatenated,
    in_batches,
    largest_backbone_batch,
    largest_batch,
)
from capsjax.runs.features import FrozenFeatures
from capsjax.runs.record import Record, network_for

Pass = Callable[[nn.Module, Any, Array], Any]  # of a model, its variables and a batch of images


class Inference:
    """A network with its weights, which a subclass gives it."""

    variables: Any
    frozen_features: FrozenFeatures | None = None

    def __init__(self, config: ConfigDict, record: Record) -> None:
        self.config, self.record, self.task = config, record, record.task
        self.image_shape = record.preprocessing.shape
        self.model: nn.Module = network_for(config, self.task, record.preprocessing)
        self._prepared: tuple[int, list[Any], Any] = 0, [], {}

    @property
    def members(self) -> list[Any]:
        """These are the networks whose scores are averaged, which for one run is just itself."""
        return [self]

    @property
    def anatomy(self) -> Anatomy:
        return dissect(self.model, self.image_shape, self.task.num_outputs)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Whatever applies the network, or a part of it, goes through this for its precision."""
        with products_at(self.config.precision):
            return function(*arguments)

    def batches(
        self,
        function: Pass,
        pixels: np.ndarray,
        invert: bool = False,
        size: int = 0,
        remember: bool = False,
    ) -> Iterator[Any]:
        """Gives what a compiled `function` makes of each batch.

        A frozen backbone's features come from the cache, and `remember` keeps new ones for later.
        """
        size = size or batch_for(len(pixels), largest_batch(self.config))
        if self.anatomy.backbone and self.anatomy.backbone.module.fine_tune:
            size = min(size, largest_backbone_batch(self.image_shape))

        def apply(batch: np.ndarray) -> Any:
            features = self.frozen_features and self.frozen_features.of(batch, remember)
            images = self.record.preprocessing.scaled(batch)
            return self.call(
                function, self.model, self.variables | self.anatomy.given(features), images
            )

        return in_batches(apply, self.inverted(pixels, invert), size)

    def field(self, name: str, pixels: np.ndarray, invert: bool = False, size: int = 0) -> Any:
        """Gives a field of the `Output`, or its "scores and errors" of any reconstructions."""

        def function(model: nn.Module, variables: Any, images: Array) -> Any:
            """The transformed kernels that suit this batch last until the weights change."""
            (count, known, prepared), weights = self._prepared, jax.tree.leaves(self.variables)
            if count != len(images) or list(map(id, known)) != list(map(id, weights)):
                prepared = _prepare(model, variables, images)
                self._prepared = len(images), weights, prepared
            return _apply(model, name, {**variables, **prepared}, images)

        result = concatenated(self.batches(function, pixels, invert, size))
        return self.task.in_own_units(result) if name == "scores" else result

    def inverted(self, pixels: np.ndarray, invert: bool) -> np.ndarray:
        if invert and self.record.preprocessing.keeps_floats:
            raise CapsjaxError(
                f"This run's floats have no black and white. Leave {argument('invert')} out."
            )
        return 255 - pixels if invert else pixels


@partial(jax.jit, static_argnums=0)
@for_platform
def _prepare(model: nn.Module, variables: Any, images: Array) -> Any:
    try:
        return model.apply(variables, images, None, train=False, mutable=PREPARED)[1]
    except InvalidRngError:  # then `infer` takes one example at a time, which these would not suit
        return {}


@partial(jax.jit, static_argnums=(0, 1))
@for_platform
def _apply(model: nn.Module, field: str, variables: Any, images: Array) -> Any:
    """Gives a field of the `Output`, or its scores and the errors of any reconstructions."""
    output = infer(model, variables, images)
    if field == "scores and errors":
        drawn = output.reconstructions
        return output.scores, None if drawn is None else reconstruction_loss(drawn, images)
    if (value := getattr(output, field)) is None:
        needed = "a decoder" if field == "reconstructions" else "capsules"
        raise CapsjaxError(f"This run's model gives no {field}. Train one with {needed}.")
    return value


@partial(jax.jit, static_argnames=("model", "placed"))
@for_platform
def windows_of(model: nn.Module, variables: Any, images: Array, placed: bool) -> Any:
    """Gives scores (batch, windows, classes) and their places, which take time, or else zeros."""
    output = infer(model, variables, images, locate=True)
    if not placed:
        return output.scores[:, None], jax.numpy.zeros_like(output.places)[:, None]
    return output.windows or (output.scores[:, None], output.places[:, None])
