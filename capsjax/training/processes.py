"""Keeps the processes of a `jax.distributed` job in step. One, the lead, does all writing."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from capsjax.errors import CapsjaxError, log

_lead = 0


def elect_lead(progress: int) -> None:
    """Makes the lead whichever process is furthest on, or the first of several.

    After a restart, process 0 may be on another machine than the one that has the run folder.
    """
    global _lead
    if jax.process_count() > 1:
        _lead = int(multihost_utils.process_allgather(np.int32(progress)).argmax())


def is_lead() -> bool:
    return jax.process_index() == _lead


def highest(number: int) -> int:
    """Gives the highest of the numbers that the processes pass."""
    alone = jax.process_count() == 1
    return number if alone else int(multihost_utils.process_allgather(np.int32(number)).max())


def say(text: str) -> None:
    """Logs once for the whole job."""
    if is_lead():
        log.info(text)


def on_lead(action: Callable[[], Any]) -> Any:
    """Runs `action` on the lead alone. Every process gets its result, as JSON, or its error."""
    if jax.process_count() == 1:
        return action()
    reply = {}
    if is_lead():
        try:
            reply["value"] = action()
        except (CapsjaxError, OSError) as error:
            reply["error"] = str(error)
    message = np.frombuffer(json.dumps(reply).encode(), np.uint8).astype(np.int32)
    size = int(from_lead(np.int32(len(message))))
    reply = json.loads(bytes(from_lead(np.resize(message, size)).tolist()))
    if "error" in reply:
        raise CapsjaxError(reply["error"])
    return reply["value"]


def from_lead(tree: Any) -> Any:
    """Gives the lead's arrays. Other processes pass arrays of the same shapes."""
    if jax.process_count() == 1:
        return tree
    return multihost_utils.broadcast_one_to_all(tree, is_source=is_lead())


def require_same(text: str, what: str) -> None:
    if jax.process_count() > 1:
        sums = multihost_utils.process_allgather(np.uint32(zlib.crc32(text.encode())))
        if len(set(sums.tolist())) > 1:
            raise CapsjaxError(f"The processes differ in their {what}. Give all of them the same.")
