"""How capsjax tells a user that something is wrong."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


class CapsjaxError(ValueError):
    """Input that capsjax cannot use. The message names the cause and the remedy."""


class Diverged(CapsjaxError):
    """The loss or the weights are no longer finite."""


class NotApplicable(CapsjaxError):
    """A measurement has no meaning for this run. The message says why."""


class Stopped(Exception):
    """A signal ended training, after a checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def warn(message: str) -> None:
    """Prints to standard error, above any progress bar."""
    tqdm.write(f"warning: {message}", file=sys.stderr)


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first few items for a message, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
