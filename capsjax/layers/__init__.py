"""Flax Linen modules: each holds parameters and calls a pure function."""

from capsjax.layers.decoder import Decoder
from capsjax.layers.dense import DenseCapsules
from capsjax.layers.primary import PrimaryCapsules

__all__ = ["Decoder", "DenseCapsules", "PrimaryCapsules"]
