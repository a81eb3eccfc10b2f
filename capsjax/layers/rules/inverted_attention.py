"""Inverted dot-product attention."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype
from jax import Array

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.ops.capsules import Capsules, layer_norm
from capsjax.ops.inverted_attention import route_inverted_attention


class InvertedAttention(RoutingRule):
    """Normalised poses all have one length, so a linear map, the same for all, scores them."""

    scores_sum_to_one: ClassVar[bool] = True
    loss: ClassVar[str] = "cross_entropy"
    num_iterations: int = 3
    param_dtype: Dtype = jnp.float32

    @staticmethod
    def prepare(poses: Array) -> Array:
        return layer_norm(poses)

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        votes = links.votes()
        poses, couplings = route_inverted_attention(votes, self.num_iterations, links.softmax)
        readout = nn.Dense(1, use_bias=False, param_dtype=self.param_dtype, name="readout")
        return Routed(Capsules(poses, nn.softmax(readout(poses)[..., 0])), couplings)
