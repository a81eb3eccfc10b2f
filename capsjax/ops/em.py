"""EM routing, from "Matrix Capsules with EM Routing" (Hinton, Sabour and Frosst 2018)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from capsjax.errors import CapsjaxError
from capsjax.ops.capsules import Capsules, widen
from capsjax.ops.kernels.sums import keeping_only_sums, repeated, total
from capsjax.ops.votes import (
    LEAST_MASS,
    UNROLLED,
    Couplings,
    Logits,
    Poses,
    Softmax,
    Votes,
    agreement,
    check_iterations,
    checked,
    checked_votes,
    compiled,
    couple,
    each_example,
    equal_couplings,
    for_each_child,
    in_every_iteration,
)

VARIANCE_FLOOR = 1e-4  # votes that coincide have a variance of 0, whose logarithm is infinite


@compiled
def em_routing(
    votes: Float[ArrayLike, "*batch children parents dim"],
    activations: Float[ArrayLike, "*batch children"],
    beta_u: ArrayLike,
    beta_a: ArrayLike,
    num_iterations: int = 3,
    *,
    cost_scale: float | Array = 1.0,
    variance_floor: float | Array = VARIANCE_FLOOR,
    mask: ArrayLike | None = None,
    return_couplings: bool = False,
) -> Any:
    """Fits one Gaussian for each parent to its votes. A tight cluster makes an active parent.

    The rule is from Hinton, Sabour and Frosst (2018), https://openreview.net/forum?id=HJWLfGWRb.

    Args:
      votes: each child's prediction of each parent's pose, flattened.
      activations: how present each child is, in [0, 1].
      beta_u: (parents,), the cost of describing one number of one vote.
      beta_a: (parents,), the cost that a parent may run up before its activation falls below ½.
      num_iterations: the number of M steps (fit the Gaussians). E steps run between them.
      cost_scale: multiplies the cost. The layers pass 100 / (the mean children per parent).
      variance_floor: added to each variance, which is 0 for a parent with one child.
      mask: (..., children), True where a child is real. The others are padding, and are ignored.
      return_couplings: also returns R, (..., num_iterations, children, parents).

    Returns:
      `Capsules`: the Gaussians' means (..., parents, dim), and activations (..., parents).

    >>> votes = jnp.array([[[1.0], [3.0]], [[1.0], [-3.0]]])  # they agree on parent 0 only
    >>> parents = em_routing(votes, jnp.ones(2), beta_u=0.0, beta_a=0.0)
    >>> print(parents.activations.argmax(), parents.poses[0])
    0 [1.]
    """
    check_iterations(num_iterations)
    votes = checked_votes(votes)
    if isinstance(variance_floor, int | float) and not variance_floor > 0:
        raise CapsjaxError(f"variance_floor is {variance_floor}. Pass a number above 0.")
    route = partial(
        route_em,
        beta_u=checked("beta_u", beta_u, axes="parents,", like=votes, at=slice(-2, -1)),
        beta_a=checked("beta_a", beta_a, axes="parents,", like=votes, at=slice(-2, -1)),
        num_iterations=num_iterations,
        cost_scale=cost_scale,
        variance_floor=variance_floor,
    )
    a = checked("activations array", activations, axes="..., children", like=votes, at=slice(-2))
    result = each_example(route, votes, a, mask=mask)
    return result if return_couplings else result[0]


@keeping_only_sums
def moments(weights: Logits, votes: Votes) -> tuple[Float[Array, "*positions j"], Poses, Poses]:
    """Gives the total weight of each parent's votes, and their weighted mean and variance."""
    # Without the two barriers, XLA takes many minutes to fuse the iterations for a GPU.
    weights = lax.optimization_barrier(weights)
    mass, w = total(weights, -2), repeated(weights, -1, votes.shape[-1])
    share = repeated(1 / jnp.maximum(mass, LEAST_MASS), -1, votes.shape[-1])
    mean, whole = share * total(w * votes, -3), share * repeated(mass, -1, votes.shape[-1])
    # The squares are taken about a constant, which saves the gradient a pass over the votes. The
    # second term is 0, but its derivatives make up for that exactly.
    centre = lax.stop_gradient(mean)
    squares = share * total(w * jnp.square(votes - for_each_child(centre, votes)), -3)
    variance = squares + (mean - centre) * (whole * (mean + centre) - 2 * mean)
    return lax.optimization_barrier((mass, mean, variance))


@keeping_only_sums
def distances(votes: Votes, mean: Poses, precision: Poses) -> Logits:
    """Gives each vote's weighted squared distance from the mean: Σ_h p_jh (û_ijh − μ_jh)²."""
    return agreement(jnp.square(votes - for_each_child(mean, votes)), precision)


def route_em(
    votes: Votes,
    activations: Float[Array, "*positions i"],
    beta_u: Float[Array, " j"],
    beta_a: Float[Array, " j"],
    num_iterations: int,
    cost_scale: float | Array,
    variance_floor: float | Array,
    softmax: Softmax = couple,
) -> tuple[Capsules, Couplings]:
    """Returns the parents and couplings of `em_routing`, for arguments already checked."""
    beta_u, beta_a = (lax.broadcast_to_rank(widen(x), votes.ndim - 2) for x in (beta_u, beta_a))
    children, parents, dim = votes.shape[-3:]
    present = repeated(activations, -1, parents)

    def m_step(t: Any, r: Array) -> tuple[Array, ...]:
        mass, mean, variance = moments(r * present, votes)
        variance += variance_floor
        spread = 0.5 * total(jnp.log(variance), -1)  # Σ_h ln σ_h
        cost = cost_scale * mass * (dim * beta_u + spread)
        inverse_temperature = 0.01 * (1 - 0.95 ** (t + 1))  # the authors' schedule: soft at first
        return mean, variance, spread, inverse_temperature * (beta_a - cost)

    def e_step(mean: Array, variance: Array, spread: Array, logit: Array) -> Array:
        # This is ln(a_j N(û_ij)), up to a constant.
        height = repeated(jax.nn.log_sigmoid(logit) - spread, -2, children)
        return softmax(height - distances(votes, mean, 0.5 / variance))

    def iterate(t: Any, carry: Any) -> tuple[tuple[Array, ...], Array]:
        r = e_step(*carry[0])
        return m_step(t, r), carry[1].at[t].set(r)

    r = equal_couplings(votes, softmax)
    start = m_step(0, r), in_every_iteration(r, votes, num_iterations)
    (mean, *_, logit), couplings = lax.fori_loop(1, num_iterations, iterate, start, unroll=UNROLLED)
    return Capsules(mean, jax.nn.sigmoid(logit)), couplings
