"""From a resolved config to a model."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from capsjax.layers.routed import fields_of
from capsjax.layers.rules import ROUTING_RULES
from capsjax.models.base import ImageModel
from capsjax.models.capsnet import BACKBONES, CapsNet
from capsjax.models.cnn import CNN
from capsjax.models.deep import DeepCapsNet, DeepLinear
from capsjax.models.efficient import EfficientCapsNet
from capsjax.models.matrix import MatrixCapsNet

MODELS: dict[str, type[ImageModel]] = {
    "capsnet": CapsNet,
    "matrix": MatrixCapsNet,
    "efficient": EfficientCapsNet,
    "deep": DeepCapsNet,
    "cnn": CNN,
    "linear": DeepLinear,
}
# A key of config.model, and the field that a routing rule must have for it to matter.
RULE_KEYS = {name: name for name in ("num_iterations", "leaky", "stop_gradient")}
RULE_KEYS["routing_bias"] = "use_bias"


def build_model(config: ConfigDict, num_classes: int) -> nn.Module:
    cls, idle = MODELS[config.model.name], idle_model_keys(config)
    options = {key: x for key, x in config.model.items() if f"model.{key}" not in idle}
    del options["name"], options["loss"]
    options["dtype"] = jnp.dtype(options["dtype"])
    if "decoder" in fields_of(cls):
        options["decoder"] = config.loss.reconstruction_weight > 0
    if "sigmoid" in fields_of(cls):
        options["sigmoid"] = config.model.loss == "binary_cross_entropy"
    return cls(num_classes, **options)


def loss_name(config: ConfigDict) -> str:
    """The config's choice, or else what suits the model's scores."""
    if "routing" not in fields_of(MODELS[config.model.name]):
        return config.model.loss or "cross_entropy"
    return config.model.loss or ROUTING_RULES.find(config.model.routing).loss


def idle_model_keys(config: ConfigDict) -> dict[str, str]:
    """Each config key that the chosen model does not read, and why."""
    model = config.model
    fields = fields_of(MODELS[model.name]) | {"name", "loss"}
    idle = {f"model.{key}": f"on model {model.name}" for key in model if key not in fields}
    if "decoder" not in fields:
        idle["loss.reconstruction_weight"] = f"on model {model.name}"
    if "routing" in fields:
        has = fields_of(ROUTING_RULES.find(model.routing))
        for key in (key for key, field in RULE_KEYS.items() if field not in has):
            idle[f"model.{key}"] = f"on {model.routing} routing"
    if "backbone" in fields and model.backbone is not None:
        BACKBONES.find(model.backbone)
        for key in ("conv_channels", "conv_kernel", "conv_stride"):
            idle[f"model.{key}"] = "when model.backbone is set"
    return idle


def work_per_example(model: nn.Module, image_shape: tuple[int, ...]) -> float:
    """A rough cost of training on one image, in multiply-adds of a convolution."""
    key, images = jax.random.key(0), jnp.zeros((1, *image_shape))
    if not (isinstance(model, CapsNet) and model.routing == "dynamic" and model.backbone is None):
        # XLA's count for the plain forward pass. Votes cost far more than their arithmetic.
        variables = jax.eval_shape(model.init, key, images)
        lowered = jax.jit(model.clone(fast=False).apply).trace(variables, images)
        cost = lowered.lower(lowering_platforms=("cpu",)).cost_analysis()
        return cost["flops"] + 3 * cost["bytes accessed"]
    output, variables = jax.eval_shape(lambda: model.init_with_output(key, images, internals=True))
    params = variables["params"]
    sizes = {name: sum(x.size for x in jax.tree.leaves(layer)) for name, layer in params.items()}
    positions = math.prod(output.primary.poses.shape[1:3])
    convolutions = positions * (sizes["primary"] + 8 * sizes["conv1"])
    return convolutions + 35 * sizes["classes"] + 4 * sum(sizes.values())
