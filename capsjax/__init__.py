"""Capsule networks in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsjax import layers
    from capsjax.errors import CapsjaxError
    from capsjax.models.capsnet import CapsNet
    from capsjax.ops.capsules import Capsules, squash
    from capsjax.ops.dynamic import coupling_coefficients, routing
    from capsjax.ops.losses import margin_loss
    from capsjax.training.defaults import default_config
    from capsjax.training.run import load

__all__ = [
    "CapsNet",
    "CapsjaxError",
    "Capsules",
    "coupling_coefficients",
    "default_config",
    "layers",
    "load",
    "margin_loss",
    "routing",
    "squash",
]

# Names load on first use, so that a command reports a mistake without waiting for JAX.
_HOMES = {
    "CapsNet": "models.capsnet",
    "CapsjaxError": "errors",
    "Capsules": "ops.capsules",
    "coupling_coefficients": "ops.dynamic",
    "default_config": "training.defaults",
    "load": "training.run",
    "margin_loss": "ops.losses",
    "routing": "ops.dynamic",
    "squash": "ops.capsules",
}


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("capsjax.layers")
    if name in _HOMES:
        return getattr(importlib.import_module(f"capsjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'capsjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
