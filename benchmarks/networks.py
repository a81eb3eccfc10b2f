"""The networks that the benchmark trains, each with its images and batch."""

from typing import Any, NamedTuple

import capsjax
from capsjax.models.options import build_model

MNIST = (28, 28, 1)


class Network(NamedTuple):
    model: Any
    shape: tuple[int, ...] = MNIST
    batch: int = 128


def _shipped(config: str, **overrides: Any) -> Any:
    settings = {f"model.{key}": x for key, x in overrides.items()}
    return build_model(capsjax.load_config(config, settings), 10)


def _blocks(*channels: int) -> Any:
    """These are 3x3 blocks under a linear head. Every second one halves the map."""
    kernels, strides = (3,) * len(channels), (1, 2) * (len(channels) // 2)
    sizes = {"block_channels": channels, "block_kernels": kernels, "block_strides": strides}
    return _shipped("mnist_fast:linear", padding="SAME", **sizes)


LIGHT_NETWORKS = {
    "`cnn.py`": Network(_shipped("cnn")),
    "narrow blocks on 128x128x3, batch 8": Network(_blocks(16, 32, 32, 64), (128, 128, 3), 8),
}
NETWORKS = {
    "the paper's network": Network(capsjax.CapsNet()),
    "the same at batch 32": Network(capsjax.CapsNet(), batch=32),
    "`mnist_fast.py:linear`": Network(_shipped("mnist_fast:linear")),
    "six blocks on 32x32x3": Network(_blocks(32, 64, 64, 128, 128, 256), (32, 32, 3)),
    **LIGHT_NETWORKS,
    "`em.py:paper`, batch 32": Network(_shipped("em:paper"), batch=32),
}
