"""These matrices turn a one-dimensional correlation into a few pointwise products."""

from functools import lru_cache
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


def pieces(taps: int, stride: int) -> list[range]:
    """Cuts a kernel into short runs of taps that lie a stride apart.

    A strided correlation is the sum of one unstrided correlation for each of these.
    """
    phases = [range(first, taps, stride) for first in range(stride)]
    return [x[i : i + MAX_TAPS] for x in phases for i in range(0, len(x), MAX_TAPS)]


def count_points(outputs: int, taps: int, stride: int) -> int:
    """Counts the points of one tile, without building its matrices."""
    return sum(outputs + len(piece) - 1 for piece in pieces(taps, stride))


@lru_cache(maxsize=256)
def transform(outputs: int, taps: int, stride: int, tiles: int) -> Transform:
    """Covers the outputs with equal tiles, each of which joins the transforms of the pieces."""
    size = -(-outputs // tiles)
    inputs = np.eye((size * tiles - 1) * stride + taps, (outputs - 1) * stride + taps)
    images, kernels, outs = [], [], []
    for piece in pieces(taps, stride):
        image, kernel, out = _unstrided(size, len(piece))
        read = [inputs[piece.start :: stride][tile * size :][: len(image)] for tile in range(tiles)]
        images.append(np.stack([image @ x for x in read], 1))
        kernels.append(kernel @ np.eye(taps)[piece])
        outs.append(out)
    out = np.einsum("op,st->sopt", np.hstack(outs), np.eye(tiles)).reshape(tiles * size, -1)
    return Transform(np.vstack(images).reshape(out.shape[1], -1), np.vstack(kernels), out[:outputs])


def _unstrided(outputs: int, taps: int) -> Transform:
    """Builds Toom-Cook's F(outputs, taps).

    Lavin and Gray (2015) describe it as Winograd's method, https://arxiv.org/abs/1509.09308.
    """
    size = outputs + taps - 1
    magnitudes = np.array(_MAGNITUDES[(size - 1) // 2], float)
    points = np.concatenate([magnitudes, -magnitudes, [0] * ((size - 1) % 2)])

    def evaluate(degree: int) -> np.ndarray:
        """Evaluates a polynomial at the points and at infinity."""
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1]])

    out, kernel = evaluate(outputs), evaluate(taps)
    out_norm, kernel_norm = (np.linalg.norm(x, axis=1, keepdims=True) for x in (out, kernel))
    image = np.linalg.inv(evaluate(size)).T * out_norm * kernel_norm
    return Transform(image, kernel / kernel_norm, (out / out_norm).T)
