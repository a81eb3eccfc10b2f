"""The work to time, written as a user of capsjax would write it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array, lax

import capsjax


def inputs(batch: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((batch, *shape), np.float32), rng.integers(10, size=batch)


def initial(model: Any, x: np.ndarray) -> Any:
    return jax.jit(model.init)(jax.random.key(0), x[:1])["params"]


def training(
    model: Any, params: Any, images: np.ndarray, labels: np.ndarray, pmap: bool = False
) -> Callable[[], Array]:
    """Each call makes one Adam step and returns the loss before it."""
    adam = optax.adam(1e-4)

    def loss(params: Any, images: Array, labels: Array) -> Array:
        out = model.apply({"params": params}, images, labels)
        error = ((out.reconstructions - images) ** 2).sum((1, 2, 3))
        return (capsjax.margin_loss(out.lengths, labels) + 0.0005 * error).mean()

    def step(state: Any, batch: Any) -> tuple[Any, Array]:
        result = jax.value_and_grad(loss)(state[0], *batch)
        value, gradients = lax.pmean(result, "devices") if pmap else result
        updates, moments = adam.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    compiled: Any = jax.jit(step, donate_argnums=0)
    batch = images, labels
    if pmap:
        compiled = jax.pmap(step, "devices", in_axes=(None, 0), out_axes=None, donate_argnums=0)
        batch = jax.tree.map(lambda x: x.reshape(jax.device_count(), -1, *x.shape[1:]), batch)
    state = jax.tree.map(jax.numpy.copy, (params, adam.init(params)))

    def call() -> Array:
        nonlocal state
        state, value = compiled(state, batch)
        return value

    if pmap:  # the first call places the state, and the second compiles for that placing
        call()
    return call


def inference(model: Any, params: Any, images: np.ndarray) -> Callable[[], Array]:
    scores = jax.jit(lambda params, x: model.apply({"params": params}, x).scores)
    return partial(scores, params, jax.device_put(images))


def backward(layer: Any, params: Any, x: np.ndarray) -> Any:
    """The mean square of a layer's output, and its gradients for the parameters and input."""

    def loss(params: Any, x: Array) -> Array:
        return (jax.tree.leaves(layer.apply({"params": params}, x))[0] ** 2).mean()

    compiled = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(params, x).compile()
    return partial(compiled, params, jax.device_put(x))
