"""What every model returns."""

from typing import Any

from flax import struct
from jax import Array

from capsjax.ops.capsules import Capsules


@struct.dataclass
class Output:
    """`Output(scores)` is enough: a network leaves None in any field that it does not compute.

    Scores lie in [0, 1], and prediction uses them. If they are a softmax or sigmoid of `logits`,
    give those too, and the cross-entropy losses keep their gradient however wrong the network is.

    In segmentation, they are (batch, height, width, classes). In regression, they are the targets,
    standardised: the task brings them to their own units.
    """

    scores: Array  # (batch, classes)
    capsules: Array | None = None  # (batch, classes, dim)
    lengths: Array | None = None  # (batch, classes)
    reconstructions: Array | None = None  # as the images, or (batch, k, ...) for k labels each
    primary: Capsules | None = None  # the classes' children: (batch, rows, columns, types, dim)
    votes: Array | None = None  # (batch, children, classes, dim)
    couplings: Array | None = None  # (batch, iterations, children, classes)
    logits: Array | None = None  # (batch, classes)
    places: Array | None = None  # where each class lies, in pixels: (batch, classes, axes)
    windows: Any = None  # a pair of scores and places, each with a second axis of windows
