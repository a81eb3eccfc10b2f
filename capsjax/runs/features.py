"""Computes what a frozen backbone makes of each image once, for all the runs that use it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from capsjax.data.cache import cached_array, find_cached
from capsjax.data.preprocess import Preprocessing
from capsjax.data.stored import ByDigest, digests_of
from capsjax.layers.notes import Note
from capsjax.models.pretrained.base import FROZEN
from capsjax.ops.kernels.fast_or_plain import for_platform, platform
from capsjax.ops.precision import products_at
from capsjax.runs.batches import in_batches, largest_backbone_batch

METHOD = 1  # raise it when the same weights are to give other features, so that older ones lapse
MOST_REMEMBERED = 10**9  # bytes of features outside the cache, which any laptop can spare


@dataclass
class FrozenFeatures:
    """The cache has one entry for all the images of a data set, in the order of their digests, so
    that other seeds, folds and heads find it too. Beside it, each run's `fingerprint` leads to
    those digests, so that a loaded run finds the entry without its data.
    """

    backbone: Note
    variables: Any
    preprocessing: Preprocessing
    precision: str | None
    fingerprint: str
    remembered: dict[int, np.ndarray] = field(default_factory=dict)

    def store(self, digests: np.ndarray, pixels: Iterable[np.ndarray]) -> ByDigest:
        """Gives the cache's entry for sorted `digests`. It reads `pixels` only if there is none."""
        one = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), "float32")
        each = _frozen_part.eval_shape(self.backbone.module, self._weights, one).shape[1:]
        pieces = (features for piece in pixels for features in self._computed(piece))
        table = cached_array(*self._entry(digests), (len(digests), *each), "f", pieces)
        cached_array(*self._index, digests.shape, digests.dtype.str, [digests])
        return ByDigest(digests, table)

    def of(self, pixels: np.ndarray, remember: bool = False) -> np.ndarray:
        """Gives the features of unscaled images. `remember` keeps new ones for later calls."""
        digests, known = digests_of(pixels), dict(self.remembered)
        if self._stored:
            stored = digests[np.isin(digests, self._stored.digests)]
            known.update(zip(stored.tolist(), self._stored.of(stored), strict=True))
        if new := {x: row for row, x in enumerate(digests.tolist()) if x not in known}:
            features = np.concatenate(list(self._computed(pixels[list(new.values())])))
            known.update(zip(new, features, strict=True))
            if remember and len(known) * features[0].nbytes <= MOST_REMEMBERED:
                self.remembered.update(zip(new, features, strict=True))
        return np.stack([known[digest] for digest in digests.tolist()])

    def _computed(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        def apply(batch: np.ndarray) -> jax.Array:
            with products_at(self.precision):
                images = self.preprocessing.scaled(batch)
                return _frozen_part(self.backbone.module, self._weights, images)

        return in_batches(apply, pixels, largest_backbone_batch(self.preprocessing.shape))

    @cached_property
    def _weights(self) -> Any:
        return jax.device_put(self.backbone.within({FROZEN: self.variables[FROZEN]}))

    @cached_property
    def _stored(self) -> ByDigest | None:
        digests = find_cached(*self._index)
        table = None if digests is None else find_cached(*self._entry(digests))
        return None if digests is None or table is None else ByDigest(digests, table)

    @property
    def _index(self) -> tuple[str, str]:
        return f"digests of the data {self.fingerprint}", ""

    def _entry(self, digests: np.ndarray) -> tuple[str, str]:
        module, shape = self.backbone.module, self.preprocessing.shape
        maker = type(module).__name__, module.fine_tune, module.grid, self.precision
        place = f"{platform()} in {np.dtype(module.dtype)}"
        origin = f"features by {maker} on {place} at {shape} of {_hash(digests)}"
        return origin, f"{METHOD} {_hash(self._weights)}"


@partial(jax.jit, static_argnums=0)
@for_platform
def _frozen_part(module: Any, variables: Any, images: Any) -> Any:
    return module.apply(variables, images, method="frozen_part")


def _hash(arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
