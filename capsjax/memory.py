"""Refuses work that cannot fit in memory, before the system kills the process for it."""

from pathlib import Path

import psutil

from capsjax.errors import CapsjaxError

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _group_limits() -> list[int]:
    """Gives the limit of each cgroup around this process. Slurm sets its own on a nested one."""
    limits = []
    if OWN_GROUPS.exists():
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)  # version 2 names no controller
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(path.lstrip("/"))
            for file in (GROUPS / controllers / group / name for group in (own, *own.parents)):
                if file.is_file() and (limit := file.read_text().strip()).isdigit():
                    limits.append(int(limit))
    return limits


def require_memory(needed: float, what: str, remedy: str, available: int | None = None) -> None:
    """Raises unless `needed` bytes fit in `available`, by default the host's free memory."""
    if available is None:
        held = psutil.Process().memory_info()
        used = held.rss - getattr(held, "shared", 0)  # mapped files give way when memory is short
        available = min(
            [psutil.virtual_memory().available, *(max(0, x - used) for x in _group_limits())]
        )
    if needed > available:
        raise CapsjaxError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free. {remedy}"
        )
