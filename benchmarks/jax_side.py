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
    statistics = dict(jax.eval_shape(model.init, jax.random.key(0), images[:1]))
    del statistics["params"]
    statistics = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), statistics)

    def loss(params: Any, statistics: Any, images: Array, labels: Array) -> tuple[Array, Any]:
        variables = {"params": params, **statistics}
        out, statistics = model.apply(variables, images, labels, train=True, mutable=[*statistics])
        if out.logits is not None:
            losses = optax.softmax_cross_entropy_with_integer_labels(out.logits, labels)
        elif out.reconstructions is None:
            losses = capsjax.spread_loss(out.scores, labels, margin=0.5)
        else:
            error = ((out.reconstructions - images) ** 2).sum((1, 2, 3))
            losses = capsjax.margin_loss(out.lengths, labels) + 0.0005 * error
        return losses.mean(), statistics

    def step(state: Any, batch: Any) -> tuple[Any, Array]:
        params, statistics, moments = state
        result = jax.value_and_grad(loss, has_aux=True)(params, statistics, *batch)
        (value, statistics), gradients = lax.pmean(result, "devices") if pmap else result
        updates, moments = adam.update(gradients, moments)
        return (optax.apply_updates(params, updates), statistics, moments), value

    compiled: Any = jax.jit(step, donate_argnums=0)
    batch = (images, labels) if pmap else jax.device_put((images, labels))
    if pmap:
        compiled = jax.pmap(step, "devices", in_axes=(None, 0), out_axes=None, donate_argnums=0)
        batch = jax.tree.map(lambda x: x.reshape(jax.device_count(), -1, *x.shape[1:]), batch)
    state = jax.tree.map(jax.numpy.copy, (params, statistics, adam.init(params)))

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
