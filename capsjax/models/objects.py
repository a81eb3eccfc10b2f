"""Networks that train on single objects, and then find several in a larger picture.

Every position of the feature map gives its evidence for each class through the same weights. In a
larger picture, the head looks at each window of the training images' size. It gives each class a
score there, and a place where the evidence for it is densest.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.errors import CapsjaxError, listing
from capsjax.layers import DenseCapsules, PrimaryCapsules
from capsjax.layers.notes import PENALTIES
from capsjax.layers.routed import Routing
from capsjax.models.backbones import Backbone
from capsjax.models.deep import Blocks
from capsjax.models.heads import class_layer
from capsjax.models.output import Output
from capsjax.ops.capsules import Capsules, length, widen
from capsjax.ops.windows import Size

MOST_STEPS = 8  # in which a window moves across its own side. Finer ones would only cost more.
EVIDENCE_STEPS = 2  # likewise for the windows that weigh the evidence, which is far slower
# Evidence is blurred by a bell of this deviation, as a share of a window's side. That joins the
# parts of one object, and keeps apart two objects that touch.
BLUR = 1 / 5
FIRST_EVIDENCE = -4  # a softplus makes it 1/50, so that the 49 positions of a digit start at 1


def _summed(logits: Array, axis: int) -> Array:
    """Adds up evidence that cannot be negative. The sigmoid of the result is the sum's squash."""
    return 2 * jnp.log(nn.softplus(logits + FIRST_EVIDENCE).sum(axis) + 1e-12)


POOLS: dict[str, Any] = {"sum": _summed, "max": jnp.max, "mean": jnp.mean}


class Scanning(Blocks):
    """What the two networks share. With `locate=True`, they take a picture of any size.

    Attributes:
      wraps: pads each map with its opposite edge, and not with zeros. Zeros let a network learn
        where the image ends, which misleads it when the object has neighbours.
      known_sides: the size of the training images.
    """

    pools_own_backbone = False

    block_channels: tuple[int, ...] = (32, 64, 96, 96)
    block_kernels: tuple[Size, ...] = (5, 3, 3, 3)
    block_strides: tuple[Size, ...] = (2, 1, 2, 1)
    padding: str = "SAME"
    wraps: bool = True
    known_sides: tuple[int, ...] = (28, 28)

    @classmethod
    def unused_fields(cls, backbone: Backbone) -> Mapping[str, str]:
        reason = "on this model, which keeps every position"
        return {**super().unused_fields(backbone), "padding": reason, "feature_grid": reason}

    @nn.nowrap
    def _convolved(self, name: str, x: Array, channels: int, kernel: Size, stride: Size) -> Array:
        if not self.wraps:
            return super()._convolved(name, x, channels, kernel, stride)
        pads = lax.padtype_to_pads(x.shape[1:-1], *self.window(kernel, stride), "SAME")  # type: ignore[arg-type]
        x = jnp.pad(x, [(0, 0), *pads, (0, 0)], "wrap")
        return self.convolution(name, channels, kernel, stride, "VALID")(x)

    @nn.nowrap
    def _windows(self, images: Array, grid: tuple[int, ...], steps: int = MOST_STEPS) -> np.ndarray:
        """Gives the positions in each window, as indices into the flat grid: (windows, *window)."""
        sizes = np.rint(np.multiply(self.known_sides, grid) / images.shape[1:-1]).clip(1, grid)
        window = tuple(sizes.astype(int).tolist())
        views = np.lib.stride_tricks.sliding_window_view(
            np.arange(np.prod(grid)).reshape(grid), window
        )
        for axis, size in enumerate(window):
            last = views.shape[axis] - 1
            views = views.take([*range(0, last, -(-size // steps)), last], axis)
        return views.reshape(-1, *window)


def _located(images: Array, windows: np.ndarray, scores: Array, evidence: Array) -> Output:
    """Gives each class in each window the place where its evidence is densest.

    A plain mean would lie between two objects, so this takes the mean around the peak.

    Args:
      windows, scores: as from `Scanning._windows`, and (batch, windows, classes).
      evidence: (batch, *grid, classes), which is never negative.
    """
    grid, sides, positions = (
        evidence.shape[1:-1],
        windows.shape[1:],
        windows.reshape(len(windows), -1),
    )
    within = np.indices(sides).reshape(len(sides), -1).T
    bell = np.exp(-0.5 * np.sum(((within[:, None] - within) / sides / BLUR) ** 2, -1), dtype="f")
    own = lax.collapse(evidence, 1, -1)[:, positions].swapaxes(2, 3) + 1e-12  # or none has no mean
    weights = own * jnp.asarray(bell)[(own @ bell).argmax(-1)]
    corners = np.stack(np.unravel_index(positions[None, :, :1], grid), -1)
    places = corners + 0.5 + weights @ within.astype("f") / weights.sum(-1, keepdims=True)
    places *= np.divide(images.shape[1:-1], grid, dtype="f").reshape(1, 1, 1, -1)
    best = jnp.take_along_axis(places, scores.argmax(1)[:, None, :, None], 1)[:, 0]
    return Output(scores.max(1), places=best, windows=(scores, places))


class ObjectCapsules(Scanning):
    """Primary capsules at every position vote for the classes, through one W for each type.

    Attributes:
      sparsity: the weight of a penalty on the primary capsules' mean length. It silences those on
        the background, whose votes would otherwise add up to false objects.
    """

    primary_types: int = 2
    primary_dim: int = 16
    routing: Routing = "dynamic"
    class_dim: int = 16
    sparsity: float = 0.1

    @nn.compact
    def __call__(
        self,
        images: Array,
        labels: Array | None = None,
        *,
        train: bool = False,
        internals: bool = False,
        locate: bool = False,
    ) -> Output:
        _require_classes(self)
        sizes = self.primary_types, self.primary_dim, 1, 1
        primary = PrimaryCapsules(*sizes, name="primary", **self.shared)
        children = primary(self._features(images, train))
        each = children.activations.reshape(len(images), -1).mean(1)
        self.sow(PENALTIES, "sparsity", self.sparsity * each)
        layer = class_layer(self, self.num_classes, share_weights=True)
        if locate:
            return self._located(layer, children, images)
        (poses, scores), *inner = layer.inspect(children) if internals else (layer(children),)
        return Output(scores, poses, length(poses), None, children if internals else None, *inner)

    @nn.nowrap
    def _located(self, layer: DenseCapsules, children: Capsules, images: Array) -> Output:
        batch, count, grid = len(images), self.num_classes, children.poses.shape[1:-2]
        windows, cover = (self._windows(images, grid, x) for x in (MOST_STEPS, EVIDENCE_STEPS))

        def inside(positions: np.ndarray) -> Capsules:
            """Gives the children of batch x n windows."""
            flat = (lax.collapse(x, 1, 1 + len(grid)) for x in children)
            return Capsules(*(lax.collapse(x[:, positions], 0, 2) for x in flat))

        # A child supports a class by its coupling times its vote along the class's pose. A
        # position's evidence is its greatest support in any window.
        parents, votes, couplings = layer.inspect(inside(cover))
        support = jnp.einsum("nijd,njd->nij", votes, parents.poses)
        support = support if couplings is None else support * couplings[:, -1]
        support = support.reshape(batch, -1, self.primary_types, count).sum(2)
        evidence = (
            jnp.zeros((batch, np.prod(grid), count), support.dtype)
            .at[:, cover.ravel()]
            .max(support)
        )
        scores = layer(inside(windows)).activations.reshape(batch, -1, count)
        return _located(images, windows, scores, evidence.reshape(batch, *grid, count))


class PositionScores(Scanning):
    """The ordinary control: a hidden layer and a logit for each class at every position.

    Attributes:
      pool: how the positions' logits become one: "max", "mean", or "sum", which is a capsule
        of one number, with no routing.
    """

    hidden_width: int = 128
    pool: str = "mean"

    @nn.compact
    def __call__(
        self,
        images: Array,
        labels: Array | None = None,
        *,
        train: bool = False,
        locate: bool = False,
    ) -> Output:
        _require_classes(self)
        if self.pool not in POOLS:
            raise CapsjaxError(f"The pool is {self.pool!r}. Choose from {listing(POOLS)}.")
        x = nn.relu(self.dense("hidden", self.hidden_width)(self._features(images, train)))
        logits = widen(self.dense("classes", self.num_classes)(x))
        flat = lax.collapse(logits, 1, -1)
        if not locate:
            pooled = POOLS[self.pool](flat, -2)
            return Output(nn.sigmoid(pooled), logits=pooled)
        windows = self._windows(images, logits.shape[1:-1])
        pooled = POOLS[self.pool](flat[:, windows.reshape(len(windows), -1)], -2)
        return _located(images, windows, nn.sigmoid(pooled), nn.softplus(logits))


def _require_classes(network: Scanning) -> None:
    if network.regresses:
        raise CapsjaxError("This network finds classes. For a regression, use regression.py.")
