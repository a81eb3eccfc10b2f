"""The Muon optimiser (Jordan and others 2024), with the updates of `optax.contrib.muon`.

Optax runs a loop of large products for each kernel. Here kernels of like size go through the same
products together, with no loop, and most of those products are of small square matrices.
"""

from collections import defaultdict
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from capsjax.ops.kernels.fast_or_plain import choose

MOMENTUM = 0.95  # the authors'
# The authors' iteration: five turns of this polynomial bring every singular value near 1. A turn
# magnifies the rounding of the Gram matrix twelvefold, so that is formed afresh after two.
POLYNOMIAL, TURNS = (3.4445, -4.7750, 2.0315), (2, 3)
STEP_SIZE = 0.2  # the root mean square of Adam's steps, so that one rate serves both
# Padding a matrix costs less than products of its own, up to this many more multiply-adds.
FREE_ON_CPU, FREE_ON_ACCELERATOR = 2 * 10**6, 10**8


def muon(rate: optax.Schedule, weight_decay: float, is_kernel: Any) -> optax.GradientTransformation:
    """Adam takes the arrays that `is_kernel(params)` leaves out. The state has optax's layout."""
    for_kernels = optax.chain(
        optax.GradientTransformation(optax.contrib.scale_by_muon().init, _with_momentum),
        optax.stateless(lambda updates, _: _orthogonal_steps(updates)),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(rate),
    )
    return optax.partition(
        {"muon": for_kernels, "adam": optax.adamw(rate, weight_decay=0, nesterov=True)},
        lambda params: jax.tree.map(lambda x: "muon" if x else "adam", is_kernel(params)),
    )


def _with_momentum(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
    """Gives Nesterov's momentum, corrected for its start at 0."""
    count = optax.safe_increment(state.count)
    mean = optax.tree.update_moment(gradients, state.mu, MOMENTUM, 1)
    ahead = optax.tree.bias_correction(mean, MOMENTUM, count + 1)
    latest = optax.tree.bias_correction(gradients, MOMENTUM, count)
    updates = optax.tree.update_moment(latest, ahead, MOMENTUM, 1)
    return updates, state._replace(count=count, mu=mean)


def _orthogonal_steps(updates: Any) -> Any:
    """Takes each kernel as a matrix from window to channels."""
    kernels, tree = jax.tree.flatten(updates)
    matrices = [x.reshape(-1, x.shape[-1]) for x in kernels]
    turned = [len(x) < x.shape[1] for x in matrices]
    tall = [x.T if turn else x for x, turn in zip(matrices, turned, strict=True)]
    cpu, accelerator = (partial(_in_groups, free=x) for x in (FREE_ON_CPU, FREE_ON_ACCELERATOR))
    tall = choose(True, tall, plain=cpu, cpu=cpu, accelerator=accelerator)
    steps = [
        STEP_SIZE * len(x) ** 0.5 * (x.T if turn else x).reshape(kernel.shape)
        for x, turn, kernel in zip(tall, turned, kernels, strict=True)
    ]
    return jax.tree.unflatten(tree, steps)


def _in_groups(matrices: list[Array], free: int) -> list[Array]:
    """Orthogonalises tall matrices. Rows and columns of zeros change nothing in the others."""

    def work(rows: int, columns: int) -> int:
        return columns**2 * (rows + 3 * columns)

    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for index, x in sorted(enumerate(matrices), key=lambda item: -work(*item[1].shape)):
        fits = (size for size in groups if size[0] >= len(x) and size[1] >= x.shape[1])
        cheap = (size for size in fits if work(*size) - work(*x.shape) <= free)
        groups[next(cheap, x.shape)].append(index)
    results = list(matrices)
    for (rows, columns), members in groups.items():
        own = [matrices[index] for index in members]
        padded = [jnp.pad(x, ((0, rows - len(x)), (0, columns - x.shape[1]))) for x in own]
        stack = _orthogonalised(jnp.stack(padded))
        for place, (index, x) in enumerate(zip(members, own, strict=True)):
            results[index] = stack[place, : len(x), : x.shape[1]]
    return results


def _orthogonalised(x: Array) -> Array:
    """A turn multiplies X by P, a polynomial of the Gram matrix G = XᵀX. The next G is then PGP, so
    several turns can pass before the tall X is touched."""
    (a, b, c), product = POLYNOMIAL, partial(jnp.matmul, precision="highest")
    identity = jnp.eye(x.shape[2], dtype=x.dtype)[None]
    for stage, turns in enumerate(TURNS):
        gram, factors = x.mT @ x, []
        # The iteration starts from a norm of 1. The epsilon is optax's, for a gradient of 0.
        norm = 1 if stage else jnp.sqrt(jnp.sum(gram * identity, (1, 2), keepdims=True)) + 1e-8
        gram /= norm**2
        for _ in range(turns):
            factors.append(a * identity + b * gram + c * product(gram, gram))
            gram = product(factors[-1], product(gram, factors[-1]))
        x = x @ (reduce(product, factors) / norm)
    return x
