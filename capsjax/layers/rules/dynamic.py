"""Routing by agreement, and its control with equal couplings."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.ops.capsules import Capsules, length
from capsjax.ops.dynamic import route_dynamic
from capsjax.ops.kernels.fast_or_plain import choose
from capsjax.ops.kernels.routing_few_children import (
    MOST_ON_ACCELERATOR,
    MOST_ON_CPU,
    route_by_products,
)
from capsjax.ops.kernels.routing_in_blocks import repays_blocks, route_blocked
from capsjax.ops.kernels.routing_shared import route_shared


class Squashing(RoutingRule):
    """A rule that runs Procedure 1, on the fast path where there is one."""

    own_scope: ClassVar[bool] = False  # checkpoints keep the routing bias beside the weights
    use_bias: bool = False
    param_dtype: Dtype = jnp.float32
    bias_init: Initializer = nn.initializers.zeros

    @nn.nowrap
    def _procedure(self, links: Links, leaky: bool, **options: Any) -> Routed:
        bias = jnp.zeros(links.shape[1:], self.param_dtype)
        if self.use_bias:
            bias = self.param("bias", self.bias_init, bias.shape, self.param_dtype)

        def from_votes() -> tuple[Array, Array]:
            softmax = partial(links.softmax, leaky=leaky)
            return route_dynamic(links.votes(), bias, softmax=softmax, **options)

        def plain() -> Array:
            return from_votes()[0]

        def without_votes() -> Array:
            route = route_blocked if children == rows else route_shared
            poses = links.poses.astype(links.weights.dtype)
            return route(poses, links.weights, bias, leaky=leaky, **options)

        def by_products() -> Array:
            own_bias = bias if self.use_bias else None
            return route_by_products(links.votes(), own_bias, leaky=leaky, **options)

        if links.equal or links.windows:  # a fast path has a softmax of its own
            poses, couplings = from_votes()
            return Routed(Capsules(poses, length(poses)), couplings)

        children, rows = links.shape[0], len(links.weights)
        cpu = accelerator = plain
        if links.convolved is not None:
            cpu = by_products if children <= MOST_ON_CPU else plain
            accelerator = by_products if children <= MOST_ON_ACCELERATOR else plain
        elif links.coordinates is None and not links.matrix:  # the votes are u W, and no more
            if children != rows:
                cpu = accelerator = without_votes
            elif repays_blocks(links.poses.shape, *links.shape[1:]):
                cpu = without_votes
        poses = choose(links.fast, plain=plain, cpu=cpu, accelerator=accelerator)
        # These are apart from the poses, so `jit` leaves them out unless the caller uses them.
        return Routed(Capsules(poses, length(poses)), from_votes()[1] if links.inspect else None)


class Uniform(Squashing):
    """Equal couplings: Procedure 1 stopped after its first iteration."""

    equal_couplings: ClassVar[bool] = True

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        return self._procedure(links, leaky=False, num_iterations=1, stop_gradient=False)


class Dynamic(Squashing):
    """Routing by agreement, as in `capsjax.routing`."""

    num_iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        return self._procedure(
            links, self.leaky, num_iterations=self.num_iterations, stop_gradient=self.stop_gradient
        )
