"""Shows how training is going: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import sys
import time
from collections import deque
from contextlib import suppress

from tqdm import tqdm

from capsjax.errors import is_terminal
from capsjax.tasks.base import Metric
from capsjax.training.processes import is_lead, say

LINE_SECONDS = 10  # between plain lines, so that a log file stays short


class Progress:
    def __init__(self, step: int, num_steps: int, batch_size: int, metric: Metric) -> None:
        self.num_steps, self.batch_size, self.metric = num_steps, batch_size, metric
        self.recent: deque[tuple[float, float, float]] = deque(maxlen=20)  # a steady mean
        self.clock, self.step = time.monotonic(), step
        self.next_line = self.clock
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self.bar = tqdm(
            total=num_steps,
            initial=step,
            bar_format="{n}/{total} |{bar}| {desc}",
            file=sys.stdout,
            dynamic_ncols=True,
            disable=not (is_lead() and (in_notebook or is_terminal(sys.stdout))),
        )

    def update(self, step: int, loss: float, value: float) -> None:
        """Takes the means over the steps since the last call."""
        now, count = time.monotonic(), step - self.step
        self.recent.append(((now - self.clock) / count, loss, value))
        self.clock, self.step = now, step
        seconds, loss, value = (sum(x) / len(x) for x in zip(*self.recent, strict=True))
        left = tqdm.format_interval((self.num_steps - step) * seconds)
        text = (
            f"loss {loss:.4f}  {self.metric.name} {self.metric.show(value, 1)}  "
            f"{self.batch_size / seconds:,.0f} images/s  {left} left"
        )
        if not self.bar.disable:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(count)
        elif now >= self.next_line or step == self.num_steps:
            say(f"step {step}/{self.num_steps}  {text}")
            self.next_line = now + LINE_SECONDS

    def close(self) -> None:
        with suppress(OSError):  # the output may have closed
            self.bar.close()
