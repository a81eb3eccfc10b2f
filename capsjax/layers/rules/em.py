"""EM routing."""

import math
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.ops.em import VARIANCE_FLOOR, route_em


class EM(RoutingRule):
    """The layer's form of `capsjax.em_routing`, which learns β_u and β_a."""

    averages: ClassVar[bool] = True
    loss: ClassVar[str] = "spread"
    num_iterations: int = 3
    variance_floor: float = VARIANCE_FLOOR
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        # A squashed child's vote starts with a variance of about 1 / dim in each number. Unless β_u
        # cancels its logarithm, one parent's activation saturates at once, and never recovers.
        start = 0 if links.matrix else math.log(links.shape[2]) / 2
        beta_u, beta_a = (
            self.param(name, nn.initializers.constant(x), links.shape[1:2], self.param_dtype)
            for name, x in (("beta_u", start), ("beta_a", 0))
        )
        parents, couplings = route_em(
            links.votes(),
            links.activations,
            beta_u=beta_u,
            beta_a=beta_a,
            num_iterations=self.num_iterations,
            cost_scale=100 / links.children_per_parent,  # so one temperature suits every layer
            variance_floor=self.variance_floor,
            softmax=links.softmax,
        )
        return Routed(parents, couplings)
