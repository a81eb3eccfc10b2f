"""Passes any number of images through a compiled function."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax.ops.kernels.fast_or_plain import platform

CPU_BATCH = 128  # larger ones are no faster
CPU_BACKBONE_BATCH = 8  # likewise, under a pretrained backbone, whose maps soon outgrow the caches
# An accelerator needs a large batch to fill it. A forward pass keeps nothing for a gradient, so it
# has room for several of training's batches.
TRAINING_BATCHES = 4
BACKBONE_PIXELS = 2**22  # 83 photos of 224x224. Training may never have held a whole batch of them.


def largest_batch(config: ConfigDict) -> int:
    piece = config.batch_size // config.accumulate_steps
    return min(CPU_BATCH, piece) if platform() == "cpu" else TRAINING_BATCHES * piece


def largest_backbone_batch(image_shape: tuple[int, ...]) -> int:
    fitting = max(1, BACKBONE_PIXELS // math.prod(image_shape[:2]))
    return CPU_BACKBONE_BATCH if platform() == "cpu" else fitting


def batch_for(count: int, largest: int) -> int:
    """Rounds a few images up to a power of two. Few sizes mean few compilations."""
    return min(largest, 1 << (count - 1).bit_length())


def in_batches(
    function: Callable[[np.ndarray], Any], images: np.ndarray, size: int
) -> Iterator[Any]:
    """Applies `function` to images in batches that are all of one size.

    It sends each batch before it fetches the result of the last, so the device always has work.
    """
    sent: deque[tuple[int, Any]] = deque()

    def fetch() -> Any:
        count, result = sent.popleft()
        return jax.tree.map(itemgetter(slice(count)), jax.device_get(result))

    for start in range(0, max(len(images), 1), size):
        part = images[start : start + size]
        padded = np.pad(part, [(0, size - len(part))] + [(0, 0)] * (part.ndim - 1))
        sent.append((len(part), function(padded)))
        if len(sent) > 1:
            yield fetch()
    yield fetch()


def concatenated(batches: Iterable[Any]) -> Any:
    """Joins the results of several batches, each of which is an array or a tree of arrays."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
