"""Variational Bayes routing (De Sousa Ribeiro, Leontidis and Kollias 2020)."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import Capsules
from capsjax.ops.em import distances, moments
from capsjax.ops.kernels.sums import repeated, total
from capsjax.ops.votes import (
    UNROLLED,
    Couplings,
    Softmax,
    Votes,
    check_iterations,
    checked,
    checked_votes,
    compiled,
    couple,
    each_example,
    in_every_iteration,
)


@compiled
def variational_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    activations: Float[ArrayLike, "*batch children"],
    bias: ArrayLike | None = None,
    num_iterations: int = 3,
    *,
    mask: ArrayLike | None = None,
    return_couplings: bool = False,
) -> Any:
    """Fits EM routing's mixture under a prior, which keeps every variance away from 0.

    The rule is from De Sousa Ribeiro, Leontidis and Kollias (2020),
    https://arxiv.org/abs/1905.11455, with their diagonal covariances and their priors. Their layer,
    like ours, goes on to standardise the poses and the activations' logits over the batch.

    Args:
      votes: each child's prediction of each parent's pose, flattened.
      activations: how present each child is, in [0, 1].
      bias: (parents,), added to each activation's logit. It is the paper's β_a − β_u.
      num_iterations: how often the parents are fitted. The children choose anew in between.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.
      return_couplings: also returns R, (..., num_iterations, children, parents).

    Returns:
      `Capsules`: the posterior means (..., parents, dim), and activations (..., parents).

    >>> votes = jnp.array([[[1.0], [3.0]], [[1.0], [-3.0]]])  # they agree on parent 0 only
    >>> parents = variational_routing(votes, jnp.ones(2), num_iterations=1)
    >>> print(parents.activations.argmax(), parents.poses[0])  # the prior pulls it toward 0
    0 [0.5]
    """
    check_iterations(num_iterations)
    votes = checked_votes(votes)
    bias = checked("bias", bias, axes="parents,", like=votes, at=slice(-2, -1))
    a = checked("activations array", activations, axes="..., children", like=votes, at=slice(-2))
    route = partial(route_variational, num_iterations=num_iterations)
    (poses, logits), couplings = each_example(route, votes, a, mask=mask)
    parents = Capsules(poses, jax.nn.sigmoid(logits + lax.broadcast_to_rank(bias, logits.ndim)))
    return (parents, couplings) if return_couplings else parents


class Posterior(NamedTuple):
    """This is what the votes say of each parent. The comments give the paper's symbols."""

    mean: Array  # m
    scatter: Array  # the diagonal of Ψ⁻¹
    weight: Array  # both α and κ: the votes' total weight, and 1 from the prior
    log_share: Array  # E[ln π]
    log_precision: Array  # E[ln |Λ|]


def route_variational(
    votes: Votes,
    activations: Float[Array, "*positions i"],
    num_iterations: int,
    softmax: Softmax = couple,
) -> tuple[tuple[Float[Array, "*positions j d"], Float[Array, "*positions j"]], Couplings]:
    """Returns the poses with their activations' logits, and the couplings.

    The priors are the authors': α₀ = κ₀ = 1, a mean of 0, Ψ₀ = I and ν₀ = dim + 1.
    """
    children, parents, dim = votes.shape[-3:]
    present = repeated(activations, -1, parents)

    def fit_parents(r: Array) -> Posterior:
        mass, mean, variance = moments(r * present, votes)
        weight = 1 + mass
        trust = repeated(mass / weight, -1, dim)  # in the votes, as against the prior
        scatter = 1 + repeated(mass, -1, dim) * variance + trust * jnp.square(mean)
        log_share = _digamma(weight) - _digamma(total(weight, -1))[..., None]
        log_precision = _wishart_term(weight, dim) - total(jnp.log(scatter), -1)
        fit = Posterior(trust * mean, scatter, weight, log_share, log_precision)
        return lax.optimization_barrier(fit)  # as in `moments`

    def choose_parents(fit: Posterior) -> Array:
        height = fit.log_share + 0.5 * (fit.log_precision - dim / fit.weight)
        precision = repeated(0.5 * (fit.weight + dim), -1, dim) / fit.scatter
        return softmax(repeated(height, -2, children) - distances(votes, fit.mean, precision))

    def iterate(t: Any, carry: tuple[Posterior, Array]) -> tuple[Posterior, Array]:
        r = choose_parents(carry[0])
        return fit_parents(r), carry[1].at[t].set(r)

    r = jnp.full_like(present, 1 / parents)  # as the authors do, even where windows overlap
    start = fit_parents(r), in_every_iteration(r, votes, num_iterations)
    fit, couplings = lax.fori_loop(1, num_iterations, iterate, start, unroll=UNROLLED)
    entropy = 0.5 * (dim * math.log(2 * math.pi * math.e) - fit.log_precision)
    return (fit.mean, -jnp.exp(fit.log_share) * entropy), couplings


def _wishart_term(weight: Array, dim: int) -> Array:
    """Gives Σ_h [ψ((ν − h) / 2) + ln 2] for h from 0 to dim − 1, where ν = weight + dim.

    The digamma function ψ is slow, and ψ(x + 1) = ψ(x) + 1 / x leaves only two calls of it.
    """
    ahead = (None,) * weight.ndim
    k = np.arange(1, dim - 1, dtype=weight.dtype)[ahead]
    # The step from x = (weight + k) / 2 is a part of every second term after it.
    steps = (dim - k) // 2 * 2 / (repeated(weight, -1, k.size) + k)
    firsts = (dim + 1) // 2 * _digamma((weight + 1) / 2) + dim // 2 * _digamma(weight / 2 + 1)
    return dim * math.log(2) + firsts + total(steps, -1)


def _digamma(x: Array) -> Array:
    """Gives ψ(x) for x ≥ 1 from a logarithm and divisions, since LiteRT has no digamma.

    Four steps of ψ(x) = ψ(x + 1) − 1 / x reach 5, past which the asymptotic series is within 1e-8.
    """
    y = x + 4
    z = 1 / jnp.square(y)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    return jnp.log(y) - 0.5 / y - series - sum(1 / (x + k) for k in range(4))
