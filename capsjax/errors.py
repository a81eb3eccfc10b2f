"""How capsjax tells a user that something is wrong."""

import logging
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

IN_SHELL = ContextVar("in_shell", default=False)  # True while a command runs


class CapsjaxError(ValueError):
    """Input that capsjax cannot use. The message names the cause and the remedy."""


class Diverged(CapsjaxError):
    """The loss or the weights are no longer finite."""


class NotApplicable(CapsjaxError):
    """A measurement has no meaning for this run. The message says why."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work. The message says what was saved first."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def argument(name: str) -> str:
    """Spells an argument as the user would type it: as a flag in the shell, and bare in Python."""
    return f"--{name.replace('_', '-')}" if IN_SHELL.get() else f"`{name}`"


def setting(key: str, value: object = None) -> str:
    """Spells a config key, and any value for it, as the user would type them."""
    if IN_SHELL.get():
        return f"--config.{key}" + ("" if value is None else f"={value}")
    return f"config.{key}" + ("" if value is None else f" = {value}")


def is_terminal(stream: Any) -> bool:
    """A program may put anything with `write` and `flush` in the place of its standard output."""
    return hasattr(stream, "isatty") and stream.isatty()


class _AboveBars(logging.Handler):
    """Writes warnings to standard error and the rest to standard output, above any progress bar.

    An output that has closed raises, since training must then save and stop.
    """

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        text, stream = record.getMessage(), sys.stderr if is_warning else sys.stdout
        encoding = getattr(stream, "encoding", None) or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        tqdm.write(f"warning: {text}" if is_warning else text, stream)
        stream.flush()


log = logging.getLogger("capsjax")
log.addHandler(_AboveBars())
log.setLevel(log.level or logging.INFO)
log.propagate = False  # or a program that logs would show each message twice
warn = log.warning


@contextmanager
def held_back() -> Iterator[list[logging.LogRecord]]:
    """Collects the messages of some work in place of showing them. `log.handle` shows one."""
    records: list[logging.LogRecord] = []
    hold: Any = records.append  # which returns None, and so lets no record through
    log.addFilter(hold)
    try:
        yield records
    finally:
        log.removeFilter(hold)


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Orbax and TFDS log through absl, which sets up the root logger if that has no handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def listing(items: Iterable[object], most: int = 10) -> str:
    """Lists the first few items for a message, and counts the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def by(sides: Iterable[object]) -> str:
    """Spells a size, as in 28x28."""
    return "x".join(map(str, sides))


def failure_in(file: str | None, error: Exception) -> str:
    """Says on which line of the user's `file` an error arose, if it did, and what it was."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
    return f"{''.join(lines[-1:])}: {' '.join(str(error).split()).rstrip('.')}."
