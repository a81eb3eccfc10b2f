"""These matrices turn a one-dimensional correlation into a few pointwise products."""

from functools import cache
from typing import NamedTuple

import numpy as np

MAX_POINTS = 10  # the float32 error is about 3e-5 here, and grows tenfold with two more
MAX_TAPS = 5  # longer kernels leave too few outputs for each tile, so they are cut up

# Evaluation points come in ± pairs, spread around 1 to keep the matrices well conditioned.
_MAGNITUDES = [(), (1,), (0.7, 1.45), (0.5, 1, 2), (0.4, 0.8, 1.25, 2.5)]


class Transform(NamedTuple):
    """correlate(x, w) == out @ ((image @ x) * (kernel @ w) repeated for each tile)."""

    image: np.ndarray  # (points * tiles, inputs)
    kernel: np.ndarray  # (points, taps)
    out: np.ndarray  # (outputs, points * tiles)

    @property
    def points(self) -> int:
        return len(self.kernel)

    @property
    def tiles(self) -> int:
        return len(self.image) // self.points


@cache
def transform(outputs: int, taps: int, most_points: int = MAX_POINTS) -> Transform:
    """Builds Toom-Cook's F(m, taps) over as few equal, overlapping tiles as cover `outputs`.
    Lavin and Gray (2015) describe it as Winograd's method, https://arxiv.org/abs/1509.09308."""
    tiles = -(-outputs // (most_points - taps + 1))
    m = -(-outputs // tiles)
    size = m + taps - 1
    magnitudes = np.array(_MAGNITUDES[(size - 1) // 2], float)
    points = np.concatenate([magnitudes, -magnitudes, [0] * ((size - 1) % 2)])

    def evaluate(degree: int) -> np.ndarray:
        """Evaluates a polynomial at the points and at infinity."""
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1]])

    out, kernel = evaluate(m), evaluate(taps)
    out_norm, kernel_norm = (np.linalg.norm(x, axis=1, keepdims=True) for x in (out, kernel))
    image = np.linalg.inv(evaluate(size)).T * out_norm * kernel_norm

    images = np.zeros((size, tiles, tiles * m + taps - 1))
    outs = np.zeros((size, tiles, tiles * m))
    for tile in range(tiles):
        images[:, tile, tile * m : tile * m + size] = image
        outs[:, tile, tile * m : (tile + 1) * m] = out / out_norm
    return Transform(
        images.reshape(size * tiles, -1)[:, : outputs + taps - 1],
        kernel / kernel_norm,
        outs.reshape(size * tiles, -1)[:, :outputs].T,
    )
