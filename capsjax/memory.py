"""Refuses work that cannot fit in memory, before the system kills the process for it."""

from pathlib import Path

import psutil

from capsjax.errors import CapsjaxError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(needed: float, what: str, remedy: str, available: int | None = None) -> None:
    """Raises unless `needed` bytes fit in `available`, by default the host's free memory."""
    if available is None:
        available = psutil.virtual_memory().available
        if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
            available = min(available, int(limit))
    if needed > available:
        raise CapsjaxError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free. {remedy}"
        )
