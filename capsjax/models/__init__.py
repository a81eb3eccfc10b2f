"""Networks built from the layers."""

import inspect

import flax.linen as nn

from capsjax.registry import Registry

NETWORKS = Registry(
    "network",
    nn.Module,
    capsnet="capsjax.models.capsnet:CapsNet",
    matrix="capsjax.models.matrix:MatrixCapsNet",
    efficient="capsjax.models.efficient:EfficientCapsNet",
    deep="capsjax.models.deep:DeepCapsNet",
    cnn="capsjax.models.cnn:CNN",
    cnn_decoder="capsjax.models.cnn:DecodingCNN",
    linear="capsjax.models.deep:DeepLinear",
    objects="capsjax.models.objects:ObjectCapsules",
    positions="capsjax.models.objects:PositionScores",
    segcaps="capsjax.models.segcaps:SegCaps",
    unet="capsjax.models.unet:UNet",
    ucaps="capsjax.models.ucaps:UCaps",
    uconv="capsjax.models.ucaps:UConv",
)


def can_locate(name: str) -> bool:
    """Tells whether a network takes `locate=True` with a larger picture, and then gives places."""
    return "locate" in inspect.signature(NETWORKS.find(name).__call__).parameters


def register_model(name: str, cls: type[nn.Module]) -> None:
    """Lets `model.name` refer to a Flax module of your own as `name`.

    It is built as `cls(num_classes, **config.model.options)`, is called as
    `(images, labels=None, *, train=False)` with floats in [0, 1], and returns `capsjax.Output`.

    It trains under `model.loss`. If that is unset, it trains under the cross-entropy when it gives
    logits, under its rule's loss when it has routed layers, and otherwise under the margin loss.
    """
    NETWORKS.add(name, cls)
