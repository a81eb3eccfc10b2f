"""Settings that suit a program, and that a library must leave alone."""

import ctypes
import gc
import io
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from capsjax.cache_folder import cache_folder

SLOW_COMPILATION = 0.2  # seconds, below which compiling again is as quick as reading the disk


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """Makes Ctrl-C end the process at once. The training loop has a handler of its own, to save.

    A `KeyboardInterrupt` would be lost if it arose inside an import or a garbage collection.
    """

    def leave(number: int, frame: object) -> None:
        with suppress(OSError, RuntimeError):
            sys.stdout.flush()
            print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(128 + number)

    on_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, leave) if on_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGINT, before)


def prepare_process() -> None:
    """Must come before JAX loads, which is when JAX reads its environment."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("programs")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(SLOW_COMPILATION))
    gc.set_threshold(100_000)  # importing and tracing make many objects and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that it cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")


def drop_closed_outputs() -> None:
    """Points each output that has closed at nothing, so that a last message cannot fail."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def keep_freed_memory() -> None:
    """XLA allocates its scratch anew in each step. glibc would hand that back to the system
    every time, and the page faults of getting it again take about a tenth of a step.

    It must come before JAX starts its threads, each of which would otherwise get its own heap.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
