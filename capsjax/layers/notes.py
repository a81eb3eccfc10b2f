"""How a layer tells the trainer and the report about itself, inside any network.

Layers `sow` into collections of Flax, which cost nothing unless they are asked for.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax

INTERMEDIATES = "intermediates"
CALLS = "capsule_calls"  # the collection into which a routed layer sows what it took and gave
PENALTIES = "losses"  # the collection into which a user sows what is to join the loss
KEPT = nn.DenyList((INTERMEDIATES, PENALTIES))  # every other collection is part of a run's weights


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Note:
    """Describes one call of a layer.

    Attributes:
      module: the layer on its own.
      path: at which the network keeps the layer's variables.
      work: the call's rough cost, in multiply-adds of a convolution.
    """

    module: Any
    path: tuple[str, ...]
    work: int = 0
    order: int = field(default_factory=itertools.count().__next__)

    def within(self, collections: Any) -> dict[str, Any]:
        """Picks this layer's part of each of a network's collections."""
        found = dict(collections)
        for name in self.path:
            found = {kind: tree[name] for kind, tree in found.items() if name in tree}
        return found

    def placed(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Makes a network's collection in which this layer has these variables."""
        for name in reversed(self.path):
            variables = {name: variables}
        return variables


def note(module: nn.Module, work: int = 0) -> None:
    """Sows a `Note`, if the network is being initialised with its intermediates."""
    if module.is_initializing() and module.is_mutable_collection(INTERMEDIATES):
        module.sow(INTERMEDIATES, "note", Note(module.unbind()[0], module.path, work))
