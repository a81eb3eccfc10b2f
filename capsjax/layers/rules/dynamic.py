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
from capsjax.ops.kernels.fast_or_plain import choose, nominal_batch
from capsjax.ops.kernels.routing_few_children import MOST_CHILDREN, route_by_products, route_by_sums
from capsjax.ops.kernels.routing_in_blocks import route_blocked
from capsjax.ops.kernels.routing_unrolled import route_unrolled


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

        if links.inspect or links.windows:
            softmax = partial(links.softmax, leaky=leaky)
            poses, couplings = route_dynamic(links.votes(), bias, softmax=softmax, **options)
            return Routed(Capsules(poses, length(poses)), couplings)

        options = {"leaky": leaky, "stop_gradient": False, **options}
        children, (rows, _, k, _) = links.shape[0], links.weights.shape
        own_bias = bias if self.use_bias else None

        def from_votes(route: Any) -> Any:
            return lambda: route(links.votes(), own_bias, **options)

        def without_votes() -> Array:
            weights = jnp.tile(links.weights, (children // rows, 1, 1, 1))  # if positions share W
            return route_blocked(links.poses.astype(weights.dtype), weights, bias, **options)

        plain = cpu = from_votes(route_by_sums)
        accelerator = from_votes(route_unrolled)
        are_products = links.convolved is None and links.coordinates is None and not links.matrix
        if links.convolved is not None and children <= MOST_CHILDREN:
            cpu = accelerator = from_votes(route_by_products)
        elif are_products:  # whose votes outgrow W in a batch of more than k
            cpu = without_votes if nominal_batch(links.poses.shape[0]) > k else accelerator
        poses = choose(links.fast, plain=plain, cpu=cpu, accelerator=accelerator)
        return Routed(Capsules(poses, length(poses)))


class Uniform(Squashing):
    """Equal couplings: Procedure 1 stopped after its first iteration."""

    equal_couplings: ClassVar[bool] = True

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        return self._procedure(links, leaky=False, num_iterations=1)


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
