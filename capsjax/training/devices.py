"""Runs a step on every device: `jax.jit` for one, `jax.pmap` for more."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from capsjax.data.stored import Examples
from capsjax.errors import CapsjaxError, setting
from capsjax.layers.standardiser import DEVICE_AXIS
from capsjax.memory import require_memory
from capsjax.ops.kernels.fast_or_plain import for_platform
from capsjax.tasks.base import Batch


def axis_name() -> str | None:
    return DEVICE_AXIS if jax.device_count() > 1 else None


def describe_devices() -> str:
    text = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    if jax.process_count() > 1:
        text += f" in {jax.process_count()} processes"
    return text + (", with pmap" if axis_name() else "")


def check_batch_size(batch_size: int, accumulate_steps: int) -> None:
    parts = jax.device_count() * accumulate_steps
    if batch_size % parts:
        below = batch_size // parts * parts
        among = [f"{jax.device_count()} devices"] if axis_name() else []
        among += [f"{accumulate_steps} accumulation steps"] if accumulate_steps > 1 else []
        raise CapsjaxError(
            f"A batch of {batch_size} does not divide among {' x '.join(among)}. "
            f"Set {setting('batch_size')} to {f'{below} or ' if below else ''}{below + parts}."
        )


def parallel(step: Callable[..., Any], donate: bool = False, shared: int = 0) -> Any:
    """Compiles `step(state, batch)`, which may take a number of `shared` arguments after those.

    Only the batch is divided. All else, results included, is the same on every device.
    """
    step = for_platform(step)
    donated, axes = (0,) if donate else (), (None, 0, *[None] * shared)
    if axis_name():
        return jax.pmap(step, axis_name(), in_axes=axes, out_axes=None, donate_argnums=donated)
    return jax.jit(step, donate_argnums=donated)


def run_once(function: Callable[[], Any]) -> Any:
    """Compiles `function` with little optimisation, and calls it."""
    hastily: Any = {"xla_backend_optimization_level": 1}
    return jax.jit(for_platform(function)).lower().compile(hastily)()


def place(tree: Any) -> Any:
    """Puts arrays on every device, as a step leaves its state, so that it is compiled once."""
    if not axis_name():
        return jax.device_put(tree)
    return parallel(lambda tree, _: tree)(tree, np.zeros(jax.local_device_count(), np.int32))


def local_positions(batch_size: int) -> np.ndarray:
    """Gives this process's places in a global batch, with a device axis under pmap."""
    positions = np.arange(batch_size, dtype=np.int32)
    if not axis_name():
        return positions
    return positions.reshape(jax.process_count(), jax.local_device_count(), -1)[jax.process_index()]


def from_origin(batch: Batch, origin: np.ndarray | None) -> Batch:
    """Takes any `Task.origin` off the labels, while they still have all their digits."""
    return batch if origin is None else batch | {"labels": np.float32(batch["labels"] - origin)}


def local_batch(examples: Examples, rows: np.ndarray | None = None, origin: Any = None) -> Batch:
    """Reads this process's share of the global batch `rows`, with a device axis under pmap."""
    rows = np.arange(len(examples.labels)) if rows is None else rows
    positions = local_positions(len(rows))
    mine = from_origin(examples.take(rows[positions.ravel()]), origin).items()
    return {"positions": positions} | {
        k: x.reshape(*positions.shape, *x.shape[1:]) for k, x in mine
    }


def require_device_memory(needed: float, what: str, remedy: str) -> None:
    """`needed` is for each device. CPU devices share the host's memory."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        require_memory(needed, what, remedy, limit)
    else:
        require_memory(needed * jax.local_device_count(), what, remedy)
