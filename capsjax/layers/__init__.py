"""Flax Linen modules: each holds parameters and calls a pure function."""

from capsjax.layers.decoder import Decoder
from capsjax.layers.dense import DenseCapsules
from capsjax.layers.links import Links, RoutingRule
from capsjax.layers.local import ConvCapsules
from capsjax.layers.primary import PrimaryCapsules

__all__ = ["ConvCapsules", "Decoder", "DenseCapsules", "Links", "PrimaryCapsules", "RoutingRule"]
