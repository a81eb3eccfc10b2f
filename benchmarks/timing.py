"""Times contenders in turn, so that a noisy machine slows all of them alike."""

import platform
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

Contenders = dict[str, Callable[[], Any]]
QUEUED = 20  # calls that an accelerator gets before each wait, as it would in training


def first_of(result: Any) -> Any:
    return jax.tree.leaves(result)[0]


def wait_for(result: Any) -> None:
    """Takes a result of either library."""
    if getattr(first_of(jax.block_until_ready(result)), "is_cuda", False):
        sys.modules["torch"].cuda.synchronize()


def fetch(result: Any) -> np.ndarray:
    """Gives the first array of a result of either library."""
    first = first_of(result)
    return np.asarray(first.float().cpu() if hasattr(first, "cpu") else first)


def alternate(
    contenders: Contenders, rounds: int, warm: bool = False, least: float = 0.25
) -> dict[str, np.ndarray]:
    """Seconds a call, for each contender and round. Unless `warm`, an untimed call compiles.

    Quick calls are repeated for at `least` so many seconds, and their median counts, since
    a few of them wait for the system to hand over fresh memory.
    """
    for call in () if warm else contenders.values():
        wait_for(call())
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    queued = 1 if jax.default_backend() == "cpu" else QUEUED
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.05)  # the last contender's threads spin for a while
            times: list[float] = []
            while sum(times) < least:
                start = time.perf_counter()
                wait_for(deque((call() for _ in range(queued)), maxlen=1).pop())
                times.append(time.perf_counter() - start)
            seconds[name].append(float(np.median(times)) / queued)
    return {name: np.array(values) for name, values in seconds.items()}


def peak_memory(command: list[str], environment: dict[str, str] | None = None) -> float:
    """Gives a command's gigabytes. A small process starts it, since Linux counts the parent's."""
    starter = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = subprocess.check_output([sys.executable, "-c", starter, *command], env=environment)
    return int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


def milliseconds(seconds: np.ndarray) -> str:
    median = 1000 * np.median(seconds)
    return f"{median:,.{sum(median < x for x in (20, 5, 0.5))}f}"


def ratio(above: np.ndarray, below: np.ndarray, digits: int = 1) -> str:
    """The median of the rounds' ratios, and their range."""
    low, median, high = np.percentile(above / below, [0, 50, 100])
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.processor()
