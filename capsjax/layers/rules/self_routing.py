"""Self-routing."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.ops.capsules import widen
from capsjax.ops.self_routing import route_self

# Self-routing's gates are stored divided by this. Poses are under 1 long, so at the learning rate
# that suits the other weights, gates that start at 0 would stay too soft to classify.
GATE_GAIN = 20


class SelfRouting(RoutingRule):
    """The layer's form of `capsjax.self_routing`, with a linear gate for each child."""

    averages: ClassVar[bool] = True
    scores_sum_to_one: ClassVar[bool] = True
    loss: ClassVar[str] = "cross_entropy"
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        zeros, shape = nn.initializers.zeros, (*links.pairs, links.poses.shape[-1])
        weights = self.param("gate_weights", zeros, shape, self.param_dtype)
        bias = self.param("gate_bias", zeros, shape[:2], self.param_dtype)
        gates = jnp.einsum("...ik,ijk->...ij", widen(links.poses), weights) + bias
        gates = GATE_GAIN * gates
        return Routed(*route_self(links.votes(), links.activations, gates, links.softmax))
