"""Calls a network outside training, so that each example always gets the same result."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from flax.errors import InvalidRngError
from jax import Array

from capsjax.models.pretrained.base import GIVEN


def random_keys(key: Array) -> dict[str, Array]:
    """Gives `rngs` for a stream of any name, since Flax takes "params" for one that is missing."""
    return {"dropout": key, "params": jax.random.fold_in(key, 1)}


def infer(
    model: nn.Module,
    variables: Any,
    images: Array,
    labels: Array | None = None,
    draw_now: bool = False,
    **options: Any,
) -> Any:
    """Equals `model.apply` with `train=False`.

    A network that draws random numbers even then takes each example on its own, with one fixed key.
    Otherwise, an example's result would depend on its place in the batch. `draw_now` draws them
    while tracing, which is slow, so that they become constants of the program.
    """

    def apply(given: Any, images: Array, labels: Array | None, rngs: Any = None) -> Any:
        own = {**variables, **given}
        return model.apply(own, images, labels, train=False, rngs=rngs, **options)

    batch = {GIVEN: variables[GIVEN]} if GIVEN in variables else {}, images, labels
    try:
        return apply(*batch)
    except InvalidRngError:
        with jax.ensure_compile_time_eval() if draw_now else nullcontext():
            each = jax.vmap(partial(apply, rngs=random_keys(jax.random.key(0))))
            results = each(*jax.tree.map(lambda x: x[:, None], batch))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)
