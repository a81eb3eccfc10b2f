"""The files of a run. docs/runs.md describes the format."""

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset, Preprocessing
from capsjax.data.labels import LabelCounts
from capsjax.errors import CapsjaxError
from capsjax.training.checkpoints import Checkpoints
from capsjax.training.config import complete

FORMAT_VERSION = 1
METRICS = "metrics.jsonl"
_LOCK = ".lock"
_NO_CONTENT = {_LOCK, "run.json.tmp", ".DS_Store"}


@dataclasses.dataclass(frozen=True)
class Record:
    """What run.json says of the data: all that using the model needs."""

    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    fingerprint: str
    examples: int  # in all splits, whether used or not
    brightness: tuple[float, float]  # the range of the training images' median pixels, in [0, 1]
    label_counts: LabelCounts

    @classmethod
    def of(cls, data: Dataset) -> "Record":
        size = len(data.train.labels)
        images = data.batch(np.arange(0, size, 1 + size // 1000)).images
        medians = np.median(images, axis=(1, 2, 3)) / 255
        return cls(
            data.class_names,
            data.preprocessing,
            data.fingerprint(),
            data.unused + sum(len(x.labels) for x in (data.train, data.validation, data.test)),
            (float(medians.min()), float(medians.max())),
            data.label_counts,
        )


def replace_text(file: Path, text: str) -> None:
    """Replaces a file whole, or not at all."""
    draft = file.with_name(f"{file.name}.tmp")
    draft.write_text(text, "utf-8", "replace")
    draft.replace(file)


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def is_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def require_run_or_empty(self) -> None:
        if self.is_run():
            self.record()
        elif self.path.is_file() or {path.name for path in self.path.glob("*")} - _NO_CONTENT:
            raise CapsjaxError(
                f"{self.path} is neither a run nor an empty folder. Choose another --workdir."
            )

    def has_results(self) -> bool:
        return bool(self.checkpoints.steps()) or self.summary() is not None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise CapsjaxError(
                f"Another process is training in {self.path}. Stop it, or choose another --workdir."
            ) from None
        with lock:
            yield

    def begin(self, config: ConfigDict, record: Record, held_out: dict[str, list]) -> None:
        """Marks the run unfinished, and records what it trains."""
        (self.path / "summary.json").unlink(missing_ok=True)
        self.write("run.json", {"format_version": FORMAT_VERSION, **dataclasses.asdict(record)})
        self.write("config.json", config.to_dict())
        self.write("splits.json", held_out)

    def record(self) -> Record:
        if not self.is_run():
            raise CapsjaxError(
                f"{self.path} is not a run: it has no run.json. "
                "Name a folder that training wrote, such as runs/quickstart."
            )
        fields = self._read("run.json")
        version = fields.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CapsjaxError(
                f"{self.path} has format {version}, and this capsjax reads up to "
                f"{FORMAT_VERSION}. Upgrade capsjax."
            )
        try:
            to: Any = dict(fields["preprocessing"])
            to = {key: tuple(x) if isinstance(x, list) else x for key, x in to.items()}
            return Record(
                tuple(fields["class_names"]),
                Preprocessing(**to),
                fields["fingerprint"],
                fields["examples"],
                tuple(fields["brightness"]),
                LabelCounts(*fields.get("label_counts", ())),
            )
        except (KeyError, TypeError, ValueError):
            raise self._damaged("run.json") from None

    def config(self) -> ConfigDict:
        values = self._read("config.json")
        try:
            return complete(values)
        except CapsjaxError as error:
            raise CapsjaxError(f"Cannot use {self.path / 'config.json'}. {error}") from None

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return self._read("summary.json") if (self.path / "summary.json").exists() else None

    def metrics(self) -> list[dict[str, float]]:
        """The logged lines, less any last one that a trainer has yet to finish."""
        try:
            return list(map(json.loads, (self.path / METRICS).read_bytes().split(b"\n")[:-1]))
        except (FileNotFoundError, ValueError):
            raise self._damaged(METRICS) from None

    def write(self, name: str, value: dict[str, Any]) -> None:
        replace_text(self.path / name, json.dumps(value, indent=2) + "\n")

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            raise self._damaged(name) from None

    def _damaged(self, name: str) -> CapsjaxError:
        return CapsjaxError(
            f"{self.path / name} is missing, damaged or not capsjax's. "
            "Restore it from a copy, or use another folder."
        )
