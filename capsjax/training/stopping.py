"""Notes the requests to stop that come during training, so that the loop can save first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class StopRequests:
    """While it is entered, `number` is that of the latest signal, or 0.

    Python gives signals to the main thread alone. A second Ctrl-C stops at once.
    """

    def __init__(self) -> None:
        self.number = 0
        self.before: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        on_main = threading.current_thread() is threading.main_thread()
        if on_main:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                handler = signal.getsignal(number)  # None is one that Python could not put back
                under_nohup = (number, handler) == (signal.SIGHUP, signal.SIG_IGN)
                if handler is not None and not under_nohup:
                    self.before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self.before.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: Any) -> None:
        if number == self.number == signal.SIGINT:
            handler = self.before[number]
            (handler if callable(handler) else signal.default_int_handler)(number, frame)
        self.number = number

    @contextmanager
    def printing(self) -> Iterator[None]:
        """Takes an output that has closed, as under `| head`, for a request to stop."""
        try:
            yield
        except OSError:
            self.number = self.number or signal.SIGPIPE
