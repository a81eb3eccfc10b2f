"""Writes metrics.jsonl and TensorBoard's events."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from capsjax.files import replace_text
from capsjax.runs.folder import METRICS, RunFolder

SHOWN_DEVIATIONS = 2  # from the mean to white, which leaves few values clipped


class Logs:
    """Opening drops whatever was logged after `step`, since those steps will run again."""

    def __init__(self, folder: Path, step: int) -> None:
        self.path = folder / METRICS
        lines = RunFolder(folder).metrics() if self.path.exists() else []
        replace_text(self.path, "".join(json.dumps(x) + "\n" for x in lines if x["step"] <= step))
        # SummaryWriter would write from a thread, which hangs its caller once the disk is full.
        self.events = EventsWriter(str(folder.absolute() / "events"), f".{os.getpid()}")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def metrics(self, step: int, values: dict[str, float]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            split = "validation" if name.startswith("validation_") else "train"
            tag = f"{split}/{name.removeprefix('validation_')}"
            self._event(step, summary=summary.scalar(tag, value))

    def reconstructions(self, step: int, images: np.ndarray, rebuilt: np.ndarray) -> None:
        """Logs one picture: the inputs in a row, and each one's reconstruction below it."""
        if images.ndim == 5:  # of volumes, the middle slice
            images, rebuilt = (x[:, x.shape[1] // 2] for x in (images, rebuilt))
        if images.min() < 0 or images.max() > 1:  # as standardised floats are
            images, rebuilt = (0.5 + x / (2 * SHOWN_DEVIATIONS) for x in (images, rebuilt))
        rebuilt = np.broadcast_to(rebuilt, images.shape)  # a mask has one channel
        rows = np.vstack([np.hstack(list(images)), np.hstack(list(rebuilt))]).clip(0, 1)
        picture = rows if rows.shape[2] == 3 else rows.mean(2, keepdims=True).repeat(3, 2)
        self._event(step, summary=summary.image("reconstructions", picture, dataformats="HWC"))

    def close(self) -> None:
        self.events.close()

    def _event(self, step: int, **content: Any) -> None:
        self.events.write_event(Event(wall_time=time.time(), step=step, **content))
        self.events.flush()
