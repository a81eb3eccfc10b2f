"""Flax Linen modules: each holds parameters and calls a pure function."""

from capsjax.layers.conv_capsules import ConvCapsules
from capsjax.layers.decoder import Decoder
from capsjax.layers.dense_capsules import DenseCapsules
from capsjax.layers.links import Links, RoutingRule
from capsjax.layers.local_capsules import LocalCapsules, UpCapsules
from capsjax.layers.nnx_bridge import to_nnx
from capsjax.layers.primary import PrimaryCapsules
from capsjax.layers.routed import RoutedLayer
from capsjax.layers.standardiser import device_axis

__all__ = [
    "ConvCapsules",
    "Decoder",
    "DenseCapsules",
    "Links",
    "LocalCapsules",
    "PrimaryCapsules",
    "RoutedLayer",
    "RoutingRule",
    "UpCapsules",
    "device_axis",
    "to_nnx",
]
