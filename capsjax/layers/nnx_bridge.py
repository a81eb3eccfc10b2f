"""Wraps a layer for Flax's NNX."""

import functools
import inspect
from typing import Any

import flax.linen as nn
from flax.core.scope import union_filters


def to_nnx(layer: nn.Module, rngs: Any) -> Any:
    """Does what `nnx.bridge.ToNNX` does, and also follows the model's `train()` and `eval()`.

    Flax's own wrapper does not, so under it a layer's batch statistics would never change.
    """
    return _wrapper()(layer, rngs)


@functools.cache
def _wrapper() -> type:
    from flax import nnx  # late, since it does not import under every version of JAX

    class Layer(nnx.bridge.ToNNX):
        def __init__(self, layer: nn.Module, rngs: Any) -> None:
            super().__init__(layer, rngs)
            # The wrapper takes any attribute without this prefix for one of the layer's arrays.
            self.to_nnx__trains = True

        @property
        def use_running_average(self) -> bool:
            return not self.to_nnx__trains

        @use_running_average.setter
        def use_running_average(self, value: bool) -> None:
            self.to_nnx__trains = not value

        def __call__(self, *inputs: Any, **options: Any) -> Any:
            if "train" in inspect.signature(type(self.to_nnx__module).__call__).parameters:
                options.setdefault("train", self.to_nnx__trains)
            if options.get("train", self.to_nnx__trains):
                options["mutable"] = union_filters(options.get("mutable") or False, "batch_stats")
            return super().__call__(*inputs, **options)

    return Layer
