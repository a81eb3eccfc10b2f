"""The protocol between a capsule layer and its routing rule."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype, Initializer
from jax import Array, lax

from capsjax.ops.capsules import Capsules, widen
from capsjax.ops.kernels.vote_products import votes_of
from capsjax.ops.masks import masked
from capsjax.ops.votes import couple
from capsjax.ops.windows import Windows


@dataclass(frozen=True)
class Links:
    """The children that a rule has to route, and how they connect to the parents.

    `...` is (batch,) in a dense layer, (batch, rows, columns) in a convolutional one, and one axis
    of all positions in a local one. A rule that keeps to `...`, `votes` and `softmax` works in all.
    It also ignores padding, for which the poses, activations, votes and couplings are all 0.

    Attributes:
      poses: the children's, (..., children, k).
      activations: the children's, (..., children).
      weights: W, (children, parents, k, dim). If positions share it, it has one row for each
        type of child. If poses are n x n matrices, it ends in (n, n).
      children_per_parent: all of the layer's children over all of its parents. Under a mask it
        counts the real ones, and is (batch, 1).
      coordinates: any addition to each child's votes, (children, dim).
      windows: of a convolutional layer.
      mask: (batch, children), True where a child is real, or None if all are.
      is_set: whether the children are alike, so that their number may change from call to call.
      inspect: whether the caller wants the couplings.
      equal: whether the caller wants to see what equal couplings would give.
      fast: the layer's choice of path.
      convolved: the votes of a layer that routes at each position, where a type's whole window
        casts one vote. `poses` and `activations` are then those at the parents' position, and
        `weights` is the kernel's sum over its taps.
    """

    poses: Array
    activations: Array
    weights: Array
    children_per_parent: float | Array
    coordinates: Array | None = None
    windows: Windows | None = None
    inspect: bool = False
    equal: bool = False
    fast: bool | None = None
    convolved: Array | None = None
    mask: Array | None = None
    is_set: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """(children, parents, dim)."""
        _, parents, k, dim = self.weights.shape
        return self.poses.shape[-2], parents, self.poses.shape[-1] // k * dim

    @property
    def pairs(self) -> tuple[int, int]:
        """The shape of a parameter for each child and parent. A set's children share one row."""
        return 1 if self.is_set else self.shape[0], self.shape[1]

    @property
    def matrix(self) -> bool:
        """Whether poses are n x n matrices."""
        return self.poses.shape[-1] != self.weights.shape[2]

    def votes(self) -> Array:
        """û_ij = u_i W_ij, as (..., children, parents, dim) in at least float32."""
        if self.convolved is not None:
            return widen(self.convolved)
        w = self.weights
        if self.matrix:  # one block-diagonal product costs less than transposing the matrices
            n = w.shape[2]  # `jnp.kron` would go through 8 axes, which LiteRT cannot multiply
            diagonal = np.kron(np.eye(n), np.ones((n, n))).astype(w.dtype)
            w = jnp.block([[w] * n] * n) * diagonal[None, None]
        votes = votes_of(self.poses.astype(w.dtype), w, self.fast)
        if self.coordinates is None:
            return votes
        return masked(votes + self.coordinates[None, :, None], self.mask)

    def softmax(self, logits: Array, leaky: bool = False) -> Array:
        """Couplings from logits (..., children, parents), over all parents that a child reaches."""
        logits = jnp.zeros_like(logits) if self.equal else logits
        if self.windows is not None:
            shape = len(logits), *self.windows.shape, *self.shape[:2]
            return self.windows.softmax(jnp.broadcast_to(logits, shape), leaky)
        if self.mask is not None:
            logits = masked(lax.broadcast_to_rank(logits, 3), self.mask)
        return masked(couple(logits, -1, leaky), self.mask)


def vote_init(gain: float) -> Initializer:
    """Normal W with which a parent's input is `gain` times as long as a child, before routing.

    The squash squares short vectors and routing lengthens long ones. In a stack of four layers,
    a gain of 0.6 fades to nothing, and one of 1.5 saturates; neither learns.
    """

    def init(key: Array, shape: tuple[int, ...], dtype: Dtype = jnp.float32) -> Array:
        children, parents, _, dim = shape
        return nn.initializers.normal(gain * parents / math.sqrt(children * dim))(key, shape, dtype)

    return init


class Routed(NamedTuple):
    """A rule's result. The couplings are (iterations, ..., children, parents)."""

    parents: Capsules
    couplings: Array | None = None


class RoutingRule(nn.Module):
    """Turns `Links` into parents. Subclass it, and name it with `capsjax.register_routing`.

    `__call__` returns `Capsules` with poses (..., parents, dim) and activations (..., parents) in
    [0, 1]. The last layer's activations are the class scores. To let users inspect the couplings,
    return the pair (capsules, couplings), the latter as (iterations, ..., children, parents).

    A rule may have parameters and submodules. Its fields are its options, which
    `model.routing_options` sets. A rule iterates if it has the field `num_iterations`.

    A subclass declares what it does by setting these class attributes:
      loss: what suits the activations: "margin", "spread" or "cross_entropy".
      averages: whether a parent is a mean of votes, and not a sum.
      scores_sum_to_one: whether the parents compete, so that only one can be active.
      equal_couplings: whether every child always divides itself equally.
      own_scope: whether its parameters go under "rule", or else beside the layer's weights.
    """

    loss: ClassVar[str] = "margin"
    averages: ClassVar[bool] = False
    scores_sum_to_one: ClassVar[bool] = False
    equal_couplings: ClassVar[bool] = False
    own_scope: ClassVar[bool] = True

    @property
    def iterates(self) -> bool:
        return hasattr(self, "num_iterations")

    @classmethod
    def kernel_init(cls, gain: float) -> Initializer:
        """Chooses W's first values. Where votes are averaged, each starts as long as its child."""
        if cls.averages:
            return nn.initializers.variance_scaling(1, "fan_out", "normal", batch_axis=(0, 1))
        return vote_init(gain)

    @staticmethod
    def prepare(poses: Array) -> Array:
        """Gives the children's poses as they are to enter `Links`."""
        return poses

    def __call__(self, links: Links) -> Capsules | tuple[Capsules, Array | None]:
        raise NotImplementedError("A routing rule must define __call__(self, links).")
