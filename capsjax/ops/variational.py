"""Variational Bayes routing (De Sousa Ribeiro, Leontidis and Kollias 2020)."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.ops.capsules import Capsules
from capsjax.ops.em import VoteSums, plain_sums
from capsjax.ops.votes import (
    LEAST_MASS,
    Couplings,
    Softmax,
    Votes,
    check_iterations,
    checked,
    checked_votes,
    couple,
    each_example,
)


def variational_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    activations: Float[ArrayLike, "*batch children"],
    bias: ArrayLike | None = None,
    num_iterations: int = 3,
    *,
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
    poses, logits, couplings = each_example(route, votes.ndim - 3)(votes, a)
    parents = Capsules(poses, jax.nn.sigmoid(logits + jnp.broadcast_to(bias, logits.shape)))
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
    fast_sums: VoteSums | None = None,
) -> tuple[Float[Array, "*positions j d"], Float[Array, "*positions j"], Couplings]:
    """Returns the poses, the activations' logits and the couplings of `variational_routing`.

    The priors are the authors': α₀ = κ₀ = 1, a mean of 0, Ψ₀ = I and ν₀ = dim + 1.
    """
    parents, dim = votes.shape[-2:]
    moments, distances = fast_sums or plain_sums(votes)

    def fit_parents(r: Array) -> Posterior:
        w = r * activations[..., None]
        mass = jnp.sum(w, -2)
        mean, variance = moments(w / jnp.maximum(mass, LEAST_MASS)[..., None, :])
        weight = 1 + mass
        trust = (mass / weight)[..., None]  # in the votes, as against the prior
        scatter = 1 + mass[..., None] * variance + trust * jnp.square(mean)
        log_share = _digamma(weight) - _digamma(jnp.sum(weight, -1, keepdims=True))
        log_precision = _wishart_term(weight, dim) - jnp.sum(jnp.log(scatter), -1)
        return Posterior(trust * mean, scatter, weight, log_share, log_precision)

    def choose_parents(fit: Posterior) -> Array:
        height = fit.log_share + 0.5 * (fit.log_precision - dim / fit.weight)
        scale = jnp.sqrt(fit.weight + dim)[..., None] * lax.rsqrt(fit.scatter)
        return softmax(height[..., None, :] - 0.5 * distances(fit.mean, scale))

    def iterate(t: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        r = choose_parents(fit_parents(carry[0]))
        return r, carry[1].at[t + 1].set(r)

    r = jnp.full_like(votes[..., 0], 1 / parents)  # as the authors do, even where windows overlap
    start = r, jnp.stack([r] * num_iterations)
    unroll = fast_sums is not None  # which lets those add up the votes' gradient in one pass
    r, couplings = lax.fori_loop(0, num_iterations - 1, iterate, start, unroll=unroll)
    fit = fit_parents(r)
    entropy = 0.5 * (dim * math.log(2 * math.pi * math.e) - fit.log_precision)
    return fit.mean, -jnp.exp(fit.log_share) * entropy, couplings


def _wishart_term(weight: Array, dim: int) -> Array:
    """Gives Σ_h [ψ((ν − h) / 2) + ln 2] for h from 0 to dim − 1, where ν = weight + dim.

    The digamma function ψ is slow, and ψ(x + 1) = ψ(x) + 1 / x leaves only two calls of it.
    """
    total = jnp.full_like(weight, dim * math.log(2))
    for least, terms in (((weight + 1) / 2, (dim + 1) // 2), ((weight + 2) / 2, dim // 2)):
        total += terms * _digamma(least) + sum(
            (terms - 1 - k) / (least + k) for k in range(terms - 1)
        )
    return total


def _digamma(x: Array) -> Array:
    """Gives ψ(x) for x ≥ 1 from a logarithm and divisions, since LiteRT has no digamma.

    Four steps of ψ(x) = ψ(x + 1) − 1 / x reach 5, past which the asymptotic series is within 1e-8.
    """
    y = x + 4
    z = 1 / jnp.square(y)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    return jnp.log(y) - 0.5 / y - series - sum(1 / (x + k) for k in range(4))
