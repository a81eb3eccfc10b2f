"""Losses, one value for each example."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.capsules import widen

_TINY = 1e-30  # keeps the logarithm of a score of 0 finite
_LEAST_SCORE = 1e-12  # keeps the gradient of a share finite, which divides by a square


def presence(targets: ArrayLike, scores: Array) -> Array:
    """Spells integer labels or multi-hot targets as zeros and ones in the shape of `scores`.

    A label out of range is refused. Under `jit`, where it cannot be, it makes the loss NaN.
    """
    targets = jnp.asarray(targets)
    if targets.shape == scores.shape:
        return targets.astype(scores.dtype)
    if targets.shape == scores.shape[:-1] and jnp.issubdtype(targets.dtype, jnp.integer):
        outside = (targets < 0) | (targets >= scores.shape[-1])
        if not isinstance(outside, jax.core.Tracer) and outside.any():
            raise CapsjaxError(
                f"The label {targets[outside][0]} is out of range. "
                f"Number the {scores.shape[-1]} classes from 0 to {scores.shape[-1] - 1}."
            )
        marks = jax.nn.one_hot(targets, scores.shape[-1], dtype=scores.dtype)
        return jnp.where(outside[..., None], jnp.nan, marks)
    raise CapsjaxError(
        f"Targets are {targets.dtype} of shape {targets.shape}. Pass integer labels of shape "
        f"{scores.shape[:-1]} or multi-hot targets of shape {scores.shape}."
    )


def margin_loss(
    lengths: Float[ArrayLike, "*batch classes"],
    targets: ArrayLike,
    *,
    m_plus: float = 0.9,
    m_minus: float = 0.1,
    absent_weight: float = 0.5,
) -> Float[Array, "*batch"]:
    """Asks for long capsules for the classes present and short ones for the rest.

    Equation 4 of Sabour, Frosst and Hinton (2017), https://arxiv.org/abs/1710.09829, summed
    over classes: T max(0, m⁺ - |v|)² + λ (1 - T) max(0, |v| - m⁻)².

    Args:
      lengths: the class capsules' lengths.
      targets: multi-hot if of the same rank as `lengths`, else integer labels.
      m_plus: the length above which a present class costs nothing.
      m_minus: the length below which an absent class costs nothing.
      absent_weight: λ.

    >>> print(f"{margin_loss(jnp.array([0.7, 0.3]), 0):.2f}")
    0.06
    """
    lengths = widen(lengths)
    present = presence(targets, lengths)
    too_short = jnp.square(jax.nn.relu(m_plus - lengths))
    too_long = jnp.square(jax.nn.relu(lengths - m_minus))
    return jnp.sum(present * too_short + absent_weight * (1 - present) * too_long, axis=-1)


def spread_loss(
    activations: Float[ArrayLike, "*batch classes"], targets: ArrayLike, margin: ArrayLike = 0.9
) -> Float[Array, "*batch"]:
    """Asks that the true class's activation exceed each of the others by `margin`.

    From Hinton, Sabour and Frosst (2018), https://openreview.net/forum?id=HJWLfGWRb:
    Σ over wrong classes k of max(0, m - (a_true - a_k))².
    Raise the margin from 0.2 to 0.9 over a run, as `optax.linear_schedule(0.2, 0.9, steps)` does.
    Of multi-hot targets, the least active counts as the true class.

    >>> print(f"{spread_loss(jnp.array([0.7, 0.3]), 0, margin=0.9):.2f}")
    0.25
    """
    activations = widen(activations)
    present = presence(targets, activations)
    true = jnp.min(jnp.where(present > 0, activations, jnp.inf), -1, keepdims=True)
    return jnp.sum((1 - present) * jnp.square(jax.nn.relu(margin - (true - activations))), -1)


def cross_entropy(
    scores: Float[Array, "*batch classes"], targets: ArrayLike
) -> Float[Array, "*batch"]:
    """Gives -ln of the true class's share of the `scores`, which are activations or lengths."""
    scores = widen(scores) + _TINY
    shares = jnp.log(scores) - jnp.log(jnp.sum(scores, -1, keepdims=True))
    return -jnp.sum(presence(targets, scores) * shares, -1)


def binary_cross_entropy(
    scores: Float[Array, "*batch classes"], targets: ArrayLike
) -> Float[Array, "*batch"]:
    """Each score is the probability of its class alone. The sum is over classes."""
    scores = widen(scores)
    present = presence(targets, scores)
    return -jnp.sum(jnp.log(present * scores + (1 - present) * (1 - scores) + _TINY), -1)


def dice_loss(
    scores: Float[Array, "batch *pixels classes"],
    present: Float[Array, "batch *pixels classes"],
) -> Float[Array, "batch classes"]:
    """Gives 1 less the Dice overlap of each class's mask with its share of each pixel's scores.

    A pixel in which no class is `present` does not count. One pixel is added above and below the
    line, so that a class which is rightly absent costs nothing. The loss is after Milletari, Navab
    and Ahmadi (2016), https://arxiv.org/abs/1606.04797.
    """
    scores = widen(scores) + _LEAST_SCORE
    shares = scores * (present.sum(-1, keepdims=True) / scores.sum(-1, keepdims=True))
    pixels = tuple(range(1, scores.ndim - 1))
    return 1 - (2 * jnp.sum(shares * present, pixels) + 1) / (jnp.sum(shares + present, pixels) + 1)


def reconstruction_loss(
    reconstructions: Float[ArrayLike, "batch *pixels"], images: Float[ArrayLike, "batch *pixels"]
) -> Float[Array, " batch"]:
    """Sums, and does not average, the squared error over each image's pixels."""
    error = jnp.square(widen(reconstructions) - widen(images))
    return jnp.sum(error.reshape(error.shape[0], -1), axis=-1)
