"""What all routed layers share: W, and the call to a routing rule."""

import dataclasses
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer
from jax import Array
from jax.typing import ArrayLike

from capsjax.errors import CapsjaxError
from capsjax.layers.links import Links, RoutingRule
from capsjax.layers.notes import CALLS, INTERMEDIATES, note
from capsjax.layers.rules import ROUTING_RULES
from capsjax.ops.capsules import Capsules, length
from capsjax.ops.kernels.fast_or_plain import PLAIN, known_platform
from capsjax.ops.masks import checked_mask, masked
from capsjax.ops.votes import check_iterations
from capsjax.registry import options_of

Routing = str | type[RoutingRule] | RoutingRule
VOTE_COST = 35  # of one multiply-add of a vote with its routing, in those of a convolution on a CPU
TRIAL = "trial"  # the Flax collection in which a caller gives a layer a `Trial`


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Trial:
    """Has a trained layer route otherwise: with other iterations, or with equal couplings."""

    num_iterations: int | None = None
    equal: bool = False


class Call(NamedTuple):
    """What a routed layer took and gave."""

    children: Capsules
    mask: Array | None
    parents: Capsules


def make_rule(routing: Routing, **options: Any) -> RoutingRule:
    """Gives a rule, unbound, with those of the `options` that it has and that are not None."""
    cls = type(routing) if isinstance(routing, RoutingRule) else ROUTING_RULES.find(routing)
    known = options_of(cls)
    if unfit := [name for name, x in options.items() if x is True and name not in known]:
        raise CapsjaxError(
            f"{unfit[0]} has no effect on {ROUTING_RULES.name_of(cls)} routing. Leave it out."
        )
    own = {name: getattr(routing, name) for name in known if isinstance(routing, RoutingRule)}
    own |= {name: x for name, x in options.items() if name in known and x is not None}
    check_iterations(own.get("num_iterations", 1))
    return cls(**own, parent=None)


def as_capsules(children: Capsules | Array) -> Capsules:
    """Bare poses get their lengths, up to 1, as activations."""
    if isinstance(children, Capsules):
        return children
    return Capsules(jnp.asarray(children), jnp.minimum(length(children), 1))


def grid_shape(children: Capsules) -> tuple[tuple[int, ...], int, int]:
    """Gives the sides of a grid of one, two or three axes, its types, and their numbers."""
    if children.poses.ndim not in (4, 5, 6):
        raise CapsjaxError(
            f"Poses have shape {children.poses.shape}. Pass (batch, height, width, types, dim), "
            "or one axis fewer for signals, or one more for volumes."
        )
    *sides, types, k = children.poses.shape[1:]
    return tuple(sides), types, k


class RoutedLayer(nn.Module, kw_only=True):  # type: ignore[call-arg]
    """The keyword arguments of every routed layer.

    Each sows its "votes" and "couplings", as `inspect` gives them, into Flax's "intermediates".

    Attributes:
      routing: a rule's name, its class, or an instance with its options set. Each layer makes
        its own copy, so layers that are given one instance share no parameters.
      num_iterations: for a rule that iterates, in place of its own number.
      matrix: reads each pose as an n x n matrix, so that a W has n² numbers and not n⁴.
      fast: False takes the plain path, in place of the one that is tuned for the platform.
      gain: scales the initial W of a rule that sums its votes.
      kernel_init: for W, in place of the rule's choice.
    """

    routing: Routing = "dynamic"
    num_iterations: int | None = None
    matrix: bool = False
    fast: bool | None = None
    dtype: Dtype = jnp.float32
    param_dtype: Dtype = jnp.float32
    gain: float = 1.0
    kernel_init: Initializer | None = None

    def __call__(self, children: Capsules | Array, *, mask: ArrayLike | None = None) -> Capsules:
        if self.is_initializing() or not self.is_mutable_collection(INTERMEDIATES):
            return self._route(children, mask, False)[0]
        parents, votes, couplings = self.inspect(children, mask=mask)
        self.sow(INTERMEDIATES, "votes", votes)
        self.sow(INTERMEDIATES, "couplings", couplings)
        return parents

    def inspect(
        self, children: Capsules | Array, *, mask: ArrayLike | None = None
    ) -> tuple[Capsules, Array, Array | None]:
        """The parents, the votes (batch, ..., children, parents, dim), and the couplings
        (batch, iterations, ..., children, parents) if the rule gives them."""
        parents, couplings, links = self._route(children, mask, True)
        if couplings is not None:
            real = None if links.mask is None else links.mask[:, None]
            couplings = masked(couplings.swapaxes(0, 1), real)
        return parents, links.votes(), couplings

    @nn.compact
    def _route(
        self, children: Capsules | Array, mask: Any, inspect: bool
    ) -> tuple[Capsules, Array | None, Links]:
        if mask is not None:  # first of all, since the length of a NaN has no gradient
            nothing = jnp.zeros_like(as_capsules(children).activations, bool)
            mask = nothing | checked_mask(mask, nothing.shape)
            children = jax.tree.map(lambda x: masked(x, mask), children)
        children, trial = as_capsules(children), self.get_variable(TRIAL, "trial", Trial())
        links = self._links(children) if mask is None else self._masked_links(children, mask)
        rule = make_rule(self.make_rule(), num_iterations=trial.num_iterations).copy(name="rule")
        if not rule.own_scope:
            nn.share_scope(self, rule)
        note(self, VOTE_COST * links.poses.size * math.prod(links.shape[1:]))
        modes: Any = {"inspect": inspect, "equal": trial.equal, "fast": self.fast}
        poses = masked(rule.prepare(links.poses), links.mask)
        links = dataclasses.replace(links, poses=poses, **modes)
        parents, couplings = self._apply_rule(rule, links)
        if not self.is_initializing():
            self.sow(CALLS, "calls", Call(children, mask, parents))
        return parents, couplings, links

    @nn.nowrap
    def _apply_rule(self, rule: RoutingRule, links: Links) -> tuple[Capsules, Array | None]:
        with known_platform(PLAIN if self.fast is False else known_platform.value):
            result = rule(links)
        paired = isinstance(result, tuple) and not isinstance(result, Capsules)
        parents, couplings = result if paired else (result, None)
        shape = (*links.poses.shape[:-2], *links.shape[1:])
        if not isinstance(parents, Capsules) or [x.shape for x in parents] != [shape, shape[:-1]]:
            raise CapsjaxError(
                f"The routing rule {type(rule).__name__} must return capsjax.Capsules(poses, "
                f"activations), here of shapes {shape} and {shape[:-1]}."
            )
        return parents, couplings

    @nn.nowrap
    def _links(self, children: Capsules) -> Links:
        raise NotImplementedError

    @nn.nowrap
    def _masked_links(self, children: Capsules, mask: Array) -> Links:
        raise CapsjaxError(f"{type(self).__name__} takes no mask. For a set, use DenseCapsules.")

    @nn.nowrap
    def make_rule(self) -> RoutingRule:
        return make_rule(
            self.routing, num_iterations=self.num_iterations, param_dtype=self.param_dtype
        )

    @nn.nowrap
    def _weights(self, children: int, parents: int, k: int, dim: int, gain: float) -> Array:
        if self.matrix:
            if k != dim or math.isqrt(dim) ** 2 != dim:
                raise CapsjaxError(
                    f"Matrix poses cannot go from {k} numbers to {dim}. "
                    "Give children and parents the same square size, such as 16."
                )
            k = dim = math.isqrt(dim)
        init = self.kernel_init or self.make_rule().kernel_init(gain * self.gain)
        weights = self.param("weights", init, (children, parents, k, dim), self.param_dtype)
        return weights.astype(self.dtype)
