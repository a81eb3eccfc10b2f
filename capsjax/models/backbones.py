"""Backbones, which take the place of a network's own convolutions: published ones, and users'."""

import flax.linen as nn

from capsjax.models.pretrained.base import Pretrained
from capsjax.registry import Registry

Backbone = str | type[nn.Module] | None
BACKBONES = Registry(
    "backbone",
    nn.Module,
    resnet18="capsjax.models.pretrained.resnet:ResNet18",
    resnet50="capsjax.models.pretrained.resnet:ResNet50",
    dinov2_small="capsjax.models.pretrained.dinov2:DinoV2Small",
)


def register_backbone(name: str, backbone: type[nn.Module]) -> None:
    """Lets `model.backbone` refer to a Flax module as `name`.

    It is built with no arguments, and maps images to a feature map (batch, height, width,
    channels). If its `__call__` has an argument `train`, it is told whether it is training.
    """
    BACKBONES.add(name, backbone)


def is_pretrained(backbone: Backbone) -> bool:
    return backbone is not None and issubclass(BACKBONES.find(backbone), Pretrained)
