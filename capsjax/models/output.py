"""What every model returns."""

from flax import struct
from jax import Array

from capsjax.ops.capsules import Capsules


@struct.dataclass
class Output:
    """Prediction uses `scores`. A model leaves None in any field that it does not compute."""

    scores: Array  # (batch, classes)
    capsules: Array | None = None  # (batch, classes, dim)
    lengths: Array | None = None  # (batch, classes)
    reconstructions: Array | None = None  # as the images, or (batch, k, ...) for k labels each
    primary: Capsules | None = None  # the classes' children: (batch, rows, columns, types, dim)
    votes: Array | None = None  # (batch, children, classes, dim)
    couplings: Array | None = None  # (batch, iterations, children, classes)
