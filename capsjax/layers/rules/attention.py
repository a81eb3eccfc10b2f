"""Self-attention routing."""

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.ops.attention import route_attention
from capsjax.ops.capsules import Capsules, length


class Attention(RoutingRule):
    """The layer's form of `capsjax.attention_routing`, which learns the prior."""

    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        prior = self.param("prior", nn.initializers.zeros, links.pairs, self.param_dtype)
        poses, couplings = route_attention(links.votes(), prior, links.softmax)
        # This squash saturates, and rounding can then leave a length just over 1.
        return Routed(Capsules(poses, jnp.minimum(length(poses), 1)), couplings)
