"""The files of a run. docs/runs.md describes the format."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
import numpy as np
from ml_collections import ConfigDict

from capsjax import __version__
from capsjax.data.dataset import Dataset
from capsjax.data.examples import EXAMPLES
from capsjax.data.opening import Opener
from capsjax.data.plan import PLAN, Plan, read_plan
from capsjax.data.planned import Planned, opener_for
from capsjax.errors import CapsjaxError, argument, warn
from capsjax.files import replace_text, replacing
from capsjax.runs.checkpoints import Checkpoints
from capsjax.runs.configs import stored_config
from capsjax.runs.novelty import Calibration
from capsjax.runs.old_formats.format_1 import opener_then
from capsjax.runs.old_formats.settings import VERSIONS_THEN, plan_then, upgraded_summary
from capsjax.runs.record import FORMAT_VERSION, Record
from capsjax.runs.seen import Trained, as_arrays, from_arrays
from capsjax.runs.validated import Validated
from capsjax.tasks.probabilities import Platt

T = TypeVar("T")
METRICS, PREDICTIONS, GROUPS = "metrics.jsonl", "predictions.csv", "groups.csv"
ROBUSTNESS, _SEEN, _NOVELTY = "robustness.json", "trained.npz", "novelty.json"
_VALIDATED, _LOCK = "probabilities.npz", ".lock"
_NO_CONTENT = re.compile(rf"{_LOCK}|run\.json\.(\w+\.)?tmp|\.DS_Store")


def _logged_line(line: bytes) -> dict[str, float] | None:
    try:
        values = dict(json.loads(line))
    except (TypeError, ValueError):
        return None
    return values if "step" in values and {*map(type, values.values())} <= {int, float} else None


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def is_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def require_run_or_empty(self) -> None:
        if self.is_run():
            self.record()
        elif self.path.is_file() or not all(
            _NO_CONTENT.fullmatch(x.name) for x in self.path.glob("*")
        ):
            raise CapsjaxError(
                f"{self.path} is neither a run nor an empty folder. "
                f"Choose another {argument('workdir')}."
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
                f"Another process is training in {self.path}. "
                f"Stop it, or choose another {argument('workdir')}."
            ) from None
        with lock:
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a failure to write into an error that names the remedy."""
        try:
            yield
        except BrokenPipeError:  # the output has closed, and the disk is not to blame
            raise
        except OSError as error:
            raise CapsjaxError(
                f"Cannot write to {self.path}: {error.strerror or error}. If the disk is full, "
                "free some space. Training again resumes from the last checkpoint."
            ) from error

    def begin(
        self, config: ConfigDict, record: Record, data: Dataset, history: list[Trained]
    ) -> None:
        """Marks the run unfinished, and records what it trains."""
        for name in ("summary.json", PREDICTIONS, GROUPS, ROBUSTNESS, _NOVELTY, _VALIDATED):
            (self.path / name).unlink(missing_ok=True)
        fields = record.to_json() | {"versions": self._versions()}
        if not self.is_run():  # which marks the folder as ours
            self.write("run.json", fields)
        data.planned.write(self.path)
        self.write("run.json", fields)  # after which an older folder is of this format
        self.write("config.json", config.to_dict())
        self.write("splits.json", data.held_out)
        with replacing(self.path / _SEEN) as file:
            np.savez(file, **as_arrays(history))  # type: ignore[arg-type]

    def _versions(self) -> list[dict[str, str | None]]:
        """Lists the software that has trained these weights so far, and then this launch's."""
        earlier = (
            self._read("run.json").get("versions", VERSIONS_THEN) if self.has_results() else []
        )
        now: Any = {"capsjax": __version__, "jax": jax.__version__}
        return earlier if now in earlier[-1:] else [*earlier, now]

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
            return Record.from_json(fields)
        except CapsjaxError:
            raise
        except (KeyError, TypeError, ValueError):
            raise self._damaged("run.json") from None

    def config(self) -> ConfigDict:
        values = self._read("config.json")
        try:
            return stored_config(values)
        except CapsjaxError as error:
            raise CapsjaxError(f"Cannot use {self.path / 'config.json'}. {error}") from None

    def has_table(self) -> bool:
        """Tells whether the folder is of a format that has examples.csv and plan.json."""
        return self._read("run.json").get("format_version", 0) >= FORMAT_VERSION

    def plan(self) -> Plan:
        record = self.record()
        if not self.has_table():
            return plan_then(
                self._read("run.json"), record.preprocessing, self.config(), self.held_out()
            )
        plan = read_plan(self.path / PLAN)
        fields = asdict(plan.preprocessing)  # which an older run decodes in its own way
        return replace(plan, preprocessing=replace(record.preprocessing, **fields))

    def opener(self, plan: Plan, root: Path) -> Opener:
        return opener_then(opener_for(plan, root), self.record().first_format)

    def planned(self) -> Planned:
        if not (self.path / EXAMPLES).is_file():
            raise self._damaged(EXAMPLES)
        table, _, opener = Planned.read(self.path)
        return Planned(table, plan := self.plan(), self.opener(plan, opener.root))

    def texts(self) -> dict[str, str]:
        """Gives the files that say what the run trains on, for a process on another machine."""
        files = (x for x in self.path.iterdir() if x.suffix in (".json", ".csv", ".npy", ".npz"))
        return {x.name: x.read_bytes().decode("latin-1") for x in files}

    def held_out(self) -> dict[str, list]:
        return self._read("splits.json")

    def validation_examples(self) -> int:
        """Gives 0 if the folder does not say, as an older one may not."""
        if self.has_table() and (self.path / EXAMPLES).is_file():
            return len(self.planned().table.used("validation"))
        return len(self.held_out().get("validation", ()))

    def history(self) -> list[Trained] | None:
        """Gives what the weights were trained on, unless the folder is too old to say."""
        return self._arrays(_SEEN, from_arrays)

    def validated(self) -> Validated | None:
        def parse(x: Mapping[str, np.ndarray]) -> Validated:
            platt = Platt(float(x["slope"]), tuple(x["offsets"].tolist()), bool(x["compete"]))
            return Validated(int(x["step"]), x["scores"], x["present"], platt)

        return self._arrays(_VALIDATED, parse)

    def store_validated(self, validated: Validated) -> None:
        arrays = validated._asdict()
        arrays |= arrays.pop("platt")._asdict()
        with replacing(self.path / _VALIDATED) as file:
            np.savez(file, **arrays)

    def _arrays(self, name: str, parse: Callable[[Any], T]) -> T | None:
        if not (self.path / name).exists():
            return None
        try:
            with np.load(self.path / name, allow_pickle=False) as arrays:
                return parse(arrays)
        except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            raise self._damaged(name) from None

    def calibration(self) -> Calibration | None:
        if not (self.path / _NOVELTY).exists():
            return None
        try:
            fields = self._read(_NOVELTY)
            return Calibration(fields["step"], np.array(fields["signs"], np.float32).T)
        except (KeyError, TypeError, ValueError):
            raise self._damaged(_NOVELTY) from None

    def store_calibration(self, calibration: Calibration) -> None:
        fields = {"step": calibration.step, "signs": calibration.signs.T.tolist()}
        replace_text(self.path / _NOVELTY, json.dumps(fields))

    def robustness(self) -> dict[str, float | None]:
        """Gives what a sweep's attacks have measured so far."""
        return self._read(ROBUSTNESS) if (self.path / ROBUSTNESS).exists() else {}

    def summary(self) -> dict[str, Any] | None:
        """It is None until the run has finished."""
        if not (self.path / "summary.json").exists():
            return None
        return upgraded_summary(self._read("summary.json"), self.record().task)

    def metrics(self) -> list[dict[str, float]]:
        """Gives the logged lines, less damaged ones and any that a trainer has yet to finish."""
        try:
            lines = (self.path / METRICS).read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            raise self._damaged(METRICS) from None
        whole = [x for x in map(_logged_line, lines) if x]
        if damaged := len(lines) - len(whole):
            warn(f"Skipping damaged lines in {self.path / METRICS}: {damaged} of {len(lines)}.")
        return whole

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
