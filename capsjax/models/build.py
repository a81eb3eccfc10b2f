"""From a resolved config to a model and its losses."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from capsjax.models.capsnet import CapsNet
from capsjax.models.output import Output
from capsjax.ops.losses import margin_loss, reconstruction_loss

# (output, batch, step) -> named values for each example. Training lowers the one named "loss".
Objective = Callable[[Output, dict[str, Array], Array], dict[str, Array]]


def build_model(config: ConfigDict, num_classes: int) -> nn.Module:
    options = config.model.to_dict()
    del options["routing"]
    options["dtype"] = jnp.dtype(options["dtype"])
    return CapsNet(num_classes, decoder=config.loss.reconstruction_weight > 0, **options)


def build_objective(config: ConfigDict) -> Objective:
    margins = config.loss.to_dict()
    weight = margins.pop("reconstruction_weight")

    def objective(output: Output, batch: dict[str, Array], step: Array) -> dict[str, Array]:
        margin = margin_loss(output.scores, batch["labels"], **margins)
        if output.reconstructions is None:
            return {"loss": margin, "margin_loss": margin}
        error = reconstruction_loss(output.reconstructions, batch["images"])
        return {
            "loss": margin + weight * error,
            "margin_loss": margin,
            "reconstruction_loss": error,
        }

    return objective


def work_per_example(model: nn.Module, image_shape: tuple[int, ...]) -> float:
    """A rough cost of training on one image, in multiply-adds of a convolution."""
    output, variables = jax.eval_shape(
        lambda: model.init_with_output(
            jax.random.key(0), jnp.zeros((1, *image_shape)), internals=True
        )
    )
    params = variables["params"]
    sizes = {name: sum(x.size for x in jax.tree.leaves(layer)) for name, layer in params.items()}
    positions = math.prod(output.primary.poses.shape[1:3])
    convolutions = positions * (sizes["primary"] + 8 * sizes["conv1"])
    return convolutions + 35 * sizes["classes"] + 4 * sum(sizes.values())
