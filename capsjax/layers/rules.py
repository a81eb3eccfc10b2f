"""The built-in routing rules: each holds its parameters, and calls its function in ops."""

import math
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array

from capsjax.layers.links import Links, RoutingRule
from capsjax.ops.attention import route_attention
from capsjax.ops.capsules import Capsules, layer_norm, length, widen
from capsjax.ops.dynamic import route_dynamic
from capsjax.ops.em import VARIANCE_FLOOR, route_em
from capsjax.ops.inverted_attention import route_inverted_attention
from capsjax.ops.kernels.fast_or_plain import choose, nominal_batch
from capsjax.ops.kernels.routing_in_blocks import route_blocked, route_plain
from capsjax.ops.self_routing import route_self
from capsjax.registry import Registry

Routed = tuple[Capsules, Array]
# Self-routing's gates are stored divided by this. Poses are under 1 long, so at the learning rate
# that suits the other weights, gates that start at 0 would stay too soft to classify.
GATE_GAIN = 20


class Squashing(RoutingRule):
    """A rule that runs Procedure 1, on the fast path where there is one."""

    use_bias: bool = False
    param_dtype: Dtype = jnp.float32
    bias_init: Initializer = nn.initializers.zeros

    @nn.nowrap
    def _procedure(self, links: Links, leaky: bool, **options: Any) -> Capsules | Routed:
        bias = jnp.zeros(links.shape[1:], self.param_dtype)
        if self.use_bias:
            bias = self.param("bias", self.bias_init, bias.shape, self.param_dtype)

        children, _, k, _ = links.weights.shape
        papers_layer = links.poses.shape[1:] == (children, k) and links.coordinates is None
        if links.inspect or not papers_layer:
            softmax = partial(links.softmax, leaky=leaky)
            poses, couplings = route_dynamic(links.votes(), bias, softmax=softmax, **options)
            return Capsules(poses, length(poses)), couplings

        fast, plain = (partial(f, leaky=leaky, **options) for f in (route_blocked, route_plain))
        operands: Any = links.poses.astype(links.weights.dtype), links.weights, bias
        if nominal_batch(links.poses.shape[0]) <= k:  # the votes are no larger than W
            poses = plain(*operands)
        else:
            poses = choose(links.fast, fast, plain, *operands)
        return Capsules(poses, length(poses))


class Uniform(Squashing):
    """Equal couplings: Procedure 1 stopped after its first iteration."""

    @nn.compact
    def __call__(self, links: Links) -> Capsules | Routed:
        return self._procedure(links, leaky=False, num_iterations=1)


class Dynamic(Squashing):
    """Routing by agreement, as in `capsjax.routing`."""

    num_iterations: int = 3
    leaky: bool = False
    stop_gradient: bool = False

    @nn.compact
    def __call__(self, links: Links) -> Capsules | Routed:
        return self._procedure(
            links, self.leaky, num_iterations=self.num_iterations, stop_gradient=self.stop_gradient
        )


class Averaging(RoutingRule):
    """A rule whose parent is a mean of votes, and not a sum. A vote starts as long as its child."""

    @staticmethod
    def kernel_init(gain: float) -> Initializer:
        return nn.initializers.variance_scaling(1, "fan_out", "normal", batch_axis=(0, 1))


class EM(Averaging):
    loss: ClassVar[str] = "spread"
    num_iterations: int = 3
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
        return route_em(
            links.votes(),
            links.activations,
            beta_u,
            beta_a,
            self.num_iterations,
            100 / links.children_per_parent,  # so that one temperature suits every layer
            VARIANCE_FLOOR,
            links.softmax,
        )


class Attention(RoutingRule):
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        prior = self.param("prior", nn.initializers.zeros, links.shape[:2], self.param_dtype)
        poses, couplings = route_attention(links.votes(), prior, links.softmax)
        # This squash saturates, and rounding can then leave a length just over 1.
        return Capsules(poses, jnp.minimum(length(poses), 1)), couplings


class InvertedAttention(RoutingRule):
    """Normalised poses all have one length, so a linear map, the same for all, scores them."""

    loss: ClassVar[str] = "cross_entropy"
    num_iterations: int = 2
    param_dtype: Dtype = jnp.float32

    @staticmethod
    def prepare(poses: Array) -> Array:
        return layer_norm(poses)

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        votes = links.votes()
        poses, couplings = route_inverted_attention(votes, self.num_iterations, links.softmax)
        readout = nn.Dense(1, use_bias=False, param_dtype=self.param_dtype, name="readout")
        return Capsules(poses, nn.softmax(readout(poses)[..., 0])), couplings


class Self(Averaging):
    loss: ClassVar[str] = "cross_entropy"
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, links: Links) -> Routed:
        zeros, shape = nn.initializers.zeros, (*links.shape[:2], links.poses.shape[-1])
        weights = self.param("gate_weights", zeros, shape, self.param_dtype)
        bias = self.param("gate_bias", zeros, shape[:2], self.param_dtype)
        gates = jnp.einsum("...ik,ijk->...ij", widen(links.poses), weights) + bias
        return route_self(links.votes(), links.activations, GATE_GAIN * gates, links.softmax)


ROUTING_RULES: Registry[RoutingRule] = Registry(
    "routing rule",
    RoutingRule,
    {
        "dynamic": Dynamic,
        "uniform": Uniform,
        "em": EM,
        "attention": Attention,
        "inverted_attention": InvertedAttention,
        "self": Self,
    },
)


def register_routing(name: str, rule: type[RoutingRule]) -> None:
    """Lets layers and `model.routing` refer to a subclass of `layers.RoutingRule` as `name`."""
    ROUTING_RULES.add(name, rule)
