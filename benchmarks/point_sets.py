"""Classifies the included digits from the positions of their inked pixels.

python -m benchmarks.point_sets

Each digit is a set of 22 to 275 points. A small network describes each point, and pooling turns
those descriptions into one vector. This compares three ways to pool, on three seeds each, in about
a quarter of an hour on one core.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jax import Array

from capsjax.data.formats.named import SAMPLE
from capsjax.layers import DenseCapsules

POOLINGS = ("routing", "attention", "mean")
BATCH_SIZE = 64
LEARNING_RATE = 0.01  # the best of three for each pooling, on digits held out of the training set


def as_sets(split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives the row and column of each inked pixel, their mask, and the labels."""
    digits = np.load(SAMPLE)
    ink = digits[f"x_{split}"].reshape(-1, 28 * 28) > 127
    pixels = np.argsort(~ink, axis=1, kind="stable")[:, : ink.sum(1).max()]  # inked ones first
    points = (np.stack(np.divmod(pixels, 28), -1) - 13.5) / 4  # centred, with a spread of about 1
    return points, np.take_along_axis(ink, pixels, 1), digits[f"y_{split}"].astype(int)


class Net(nn.Module):
    pooling: str

    @nn.compact
    def __call__(self, points: Array, mask: Array) -> Array:
        x = nn.relu(nn.Dense(64)(nn.relu(nn.Dense(64)(points))))
        if self.pooling == "routing":  # each point divides itself among eight parents
            x = DenseCapsules(8, 16, share_weights=True)(x, mask=mask).poses
        elif self.pooling == "attention":  # each of eight queries divides itself among the points
            x = nn.Dense(16)(nn.softmax(nn.Dense(8)(x), axis=1, where=mask[..., None]).mT @ x)
        else:
            x = nn.relu(nn.Dense(128)(x)).mean(1, where=mask[..., None])
        return nn.Dense(10)(nn.relu(nn.Dense(128)(nn.LayerNorm()(x.reshape(len(x), -1)))))


def accuracy(pooling: str, seed: int, num_steps: int = 2000) -> float:
    """Trains a network, and gives its test accuracy in percent."""
    net, train, test = Net(pooling), as_sets("train"), as_sets("test")
    adam = optax.adam(optax.cosine_onecycle_schedule(num_steps, LEARNING_RATE))

    def loss(params: Any, points: Array, mask: Array, labels: Array) -> Array:
        logits: Any = net.apply(params, points, mask)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params: Any, state: Any, *batch: Array) -> tuple[Any, Any]:
        updates, state = adam.update(jax.grad(loss)(params, *batch), state)
        return optax.apply_updates(params, updates), state

    params = jax.jit(net.init)(jax.random.key(seed), train[0][:1], train[1][:1])
    state, rng = adam.init(params), np.random.default_rng(seed)
    for rows in rng.choice(len(train[0]), (num_steps, BATCH_SIZE)):
        params, state = step(params, state, *(x[rows] for x in train))
    return 100 * float(np.mean(jax.jit(net.apply)(params, *test[:2]).argmax(-1) == test[2]))


if __name__ == "__main__":
    for name in POOLINGS:
        results = list(map(partial(accuracy, name), range(3)))
        print(f"{name}: {np.mean(results):.2f} ± {np.std(results, ddof=1):.2f}%")
