"""Variational Bayes routing."""

import math
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.layers.links import Links, Routed, RoutingRule
from capsjax.layers.standardiser import Standardiser, device_axis
from capsjax.ops.capsules import Capsules
from capsjax.ops.variational import route_variational


class Variational(RoutingRule):
    """The layer's form of `capsjax.variational_routing`.

    It standardises each parent type's poses and logits: by the batch if "batch_stats" is mutable,
    as in training, and otherwise by their running averages. That would cancel the paper's β_a and
    β_u, so it has neither.
    """

    averages: ClassVar[bool] = True
    loss: ClassVar[str] = "spread"
    num_iterations: int = 3

    @classmethod
    def kernel_init(cls, gain: float) -> Initializer:
        """Starts W about as small as the authors do for their 4x4 poses.

        The prior then outweighs the votes, and keeps the first couplings soft. With votes as long
        as their children, a stack of three layers routes erratically and does not learn.
        """

        def init(key: Array, shape: tuple[int, ...], dtype: Dtype = jnp.float32) -> Array:
            return nn.initializers.normal(1 / math.sqrt(16 * shape[0]))(key, shape, dtype)

        return init

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        (poses, logits), couplings = route_variational(
            links.votes(), links.activations, self.num_iterations, links.softmax
        )
        by_averages = not self.is_mutable_collection("batch_stats")
        # A logit varies little beside its mean, which the one-pass variance would round away.
        standardiser = partial(
            Standardiser, by_averages, use_fast_variance=False, axis_name=device_axis()
        )
        poses = standardiser(axis=-2, name="pose_norm")(poses)
        logits = standardiser(name="logit_norm")(logits)
        return Routed(Capsules(poses, nn.sigmoid(logits)), couplings)
