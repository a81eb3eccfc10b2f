"""A user's own losses: penalties that a network sows, and whole losses that are registered."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array

from capsjax.errors import IN_SHELL, CapsjaxError, failure_in, listing
from capsjax.models.output import Output

OF_CLASSES = ("margin", "spread", "cross_entropy", "binary_cross_entropy")
BUILT_IN_LOSSES = (*OF_CLASSES, "dice", "squared_error", "absolute_error")
OWN_LOSSES: dict[str, Callable[[Output, Array], Array]] = {}


def register_loss(name: str, function: Callable[[Output, Array], Array]) -> None:
    """Lets `model.loss` refer to `function(output, targets)`, which gives a loss for each example.

    `output` is the network's `capsjax.Output`. The targets are class indices, (examples,); or if
    an example may have several classes, booleans, (examples, classes). A regression's are
    standardised, as `output.scores` then is. A segmentation's are a class index for each pixel, and
    the function may give a loss for each pixel. The decoder's loss and any penalties are added.
    """
    if not isinstance(name, str) or name in ("", "reconstruction", *BUILT_IN_LOSSES):
        raise CapsjaxError(f"A loss cannot be named {name!r}. Choose another name.")
    if not callable(function):
        raise CapsjaxError(f"The loss {name} must be a function of (output, targets).")
    OWN_LOSSES[name] = function


def require_known(name: str | None) -> None:
    if name not in (names := [None, *BUILT_IN_LOSSES, *OWN_LOSSES]):
        how = ", with --import MODULE" if IN_SHELL.get() else ""
        raise CapsjaxError(
            f"There is no loss named {name!r}. Choose from {listing(names[1:], 20)}. "
            f"If it is your own, import the module that registers it first{how}."
        )


def own_loss(name: str, output: Output, targets: Array, *other_shapes: tuple[int, ...]) -> Array:
    """Calls a registered loss, whose result must be (examples,) or of one of the other shapes."""
    function = OWN_LOSSES[name]
    try:
        loss = jnp.asarray(function(output, targets), jnp.float32)
    except Exception as error:  # it is the user's code, and may raise anything
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        raise CapsjaxError(f"The loss {name} failed{failure_in(file, error)}") from error
    if loss.shape not in (targets.shape[:1], *other_shapes):
        raise CapsjaxError(
            f"The loss {name} gave shape {loss.shape}. Return one loss for each example, "
            f"here {targets.shape[:1]}, and leave the mean to the trainer."
        )
    return loss


def penalties(sown: Any, examples: int, taken: Collection[str]) -> dict[str, Array]:
    """Gives each example's share of each penalty in a collection, under the name for the log.

    Whatever is sown under one name adds up, from any layers and any number of calls.
    """
    found: dict[str, Array] = {}
    for path, values in traverse_util.flatten_dict(sown).items():
        if (name := f"{path[-1].removesuffix('_loss')}_loss") in taken:
            raise CapsjaxError(f"A penalty is named {path[-1]!r}, as another loss is. Rename it.")
        for value in map(jnp.float32, jax.tree.leaves(values)):
            rows = examples if value.shape[:1] == (examples,) else 1
            found[name] = found.get(name, jnp.zeros(examples)) + value.reshape(rows, -1).mean(1)
    return found
