"""A capsule layer in which every child votes for every parent."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.errors import CapsjaxError
from capsjax.ops.blocked import cast_votes, route_blocked, route_plain
from capsjax.ops.capsules import Capsules, length
from capsjax.ops.dynamic import coupling_coefficients
from capsjax.ops.paths import choose, nominal_batch


def vote_init(gain: float) -> Initializer:
    """Normal W with which a parent's input is `gain` times as long as a child, before routing.

    The squash squares short vectors and routing lengthens long ones. In a stack of four layers,
    a gain of 0.6 fades to nothing, and one of 1.5 saturates; neither learns.
    """

    def init(key: Array, shape: tuple[int, ...], dtype: Dtype = jnp.float32) -> Array:
        children, parents, _, dim = shape
        return nn.initializers.normal(gain * parents / (children * dim) ** 0.5)(key, shape, dtype)

    return init


class DenseCapsules(nn.Module):
    """One matrix for each (child, parent), then dynamic routing.

    Takes `Capsules`, or bare poses (batch, ..., k). Gives `Capsules` with poses
    (batch, num_capsules, dim), and their lengths as activations.

    Attributes:
      num_capsules, dim: how many parents, and the numbers in each.
      num_iterations, leaky, stop_gradient: as in `capsjax.routing`.
      use_bias: learns a routing bias, (num_capsules, dim).
      fast: True for the fast path, False for the plain one, None for fast on a CPU only.
      kernel_init: for W, (children, num_capsules, k, dim).
    """

    num_capsules: int = 10
    dim: int = 16
    num_iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False
    use_bias: bool = False
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    kernel_init: Initializer = vote_init(1.0)
    bias_init: Initializer = nn.initializers.zeros

    def __call__(self, children: Capsules | Array) -> Capsules:
        poses, weights, bias = self.operands(children)
        fast, plain = (
            partial(
                path,
                num_iterations=self.num_iterations,
                leaky=self.leaky,
                stop_gradient=self.stop_gradient,
            )
            for path in (route_blocked, route_plain)
        )
        if nominal_batch(poses.shape[0]) <= poses.shape[-1]:  # the votes are no larger than W
            parents = plain(poses, weights, bias)
        else:
            parents = choose(self.fast, fast, plain, poses, weights, bias)
        return Capsules(parents, length(parents))

    def votes_and_couplings(self, children: Capsules | Array) -> tuple[Array, Array]:
        """(batch, children, parents, dim) and (batch, iterations, children, parents)."""
        poses, weights, bias = self.operands(children)
        votes = cast_votes(poses, weights)
        return votes, coupling_coefficients(votes, self.num_iterations, bias=bias, leaky=self.leaky)

    @nn.compact
    def operands(self, children: Capsules | Array) -> tuple[Array, Array, Array]:
        poses = children.poses if isinstance(children, Capsules) else children
        if poses.ndim < 3:
            raise CapsjaxError(f"Poses have shape {poses.shape}. Pass (batch, children, dim).")
        poses = poses.reshape(poses.shape[0], -1, poses.shape[-1])
        shape = (poses.shape[1], self.num_capsules, poses.shape[2], self.dim)
        weights = self.param("weights", self.kernel_init, shape, self.param_dtype)
        bias = jnp.zeros((self.num_capsules, self.dim), self.param_dtype)
        if self.use_bias:
            bias = self.param("bias", self.bias_init, bias.shape, self.param_dtype)
        return poses.astype(self.dtype), weights.astype(self.dtype), bias
