"""Saves and restores trees of arrays. The only module that uses Orbax."""

import json
import shutil
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization

from capsjax.errors import CapsjaxError, argument, logging_left_alone, warn

KEPT = 3  # so that a damaged one, or even two, cost little
CHECKSUMS = "checksums.json"
Tree = dict[str, Any]


class Checkpoints:
    """The folders `directory/STEP`. A folder has that name only while it is whole."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def save(self, step: int, tree: Tree) -> None:
        self.directory.mkdir(exist_ok=True)
        self._sweep()
        draft = self.directory / f"{step}.tmp"
        try:
            _write(draft, tree)
            if not jax.tree.all(jax.tree.map(np.array_equal, _read(draft), tree)):
                raise ValueError("it does not read back as it was written")
            files = [path for path in draft.rglob("*") if path.is_file()]
            sums = {path.relative_to(draft).as_posix(): _checksum(path) for path in files}
            (draft / CHECKSUMS).write_text(json.dumps(sums, indent=2))
            draft.rename(self.directory / str(step))
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as ValueError
            self._sweep()
            cause = getattr(error, "strerror", None) or str(error).split(" [")[0].split(": ")[-1]
            raise CapsjaxError(
                f"Cannot save step {step} in {self.directory}: {cause}. If the disk is full, free "
                "some space. Training again resumes from the last checkpoint."
            ) from error
        for old in self.steps()[:-KEPT]:
            (self.directory / str(old)).rename(self.directory / f"{old}.tmp")
        self._sweep()

    def restore(self, set_aside: bool = False) -> Tree:
        """Gives the newest whole checkpoint. `set_aside` renames damaged ones out of the way."""
        damaged: list[int] = []
        for step in reversed(self.steps()):
            if not self._is_whole(step):
                damaged.append(step)
                continue
            for bad in damaged:
                warn(f"Checkpoint {bad} in {self.directory} is damaged. Using checkpoint {step}.")
                if set_aside:
                    aside = self.directory / f"damaged-{bad}"
                    shutil.rmtree(aside, ignore_errors=True)
                    (self.directory / str(bad)).rename(aside)
            return _read(self.directory / str(step))
        if damaged:
            raise CapsjaxError(
                f"Every checkpoint in {self.directory} is damaged. "
                f"Restore them from a copy, or train again in another {argument('workdir')}."
            )
        raise CapsjaxError(f"There is no checkpoint in {self.directory} yet. Train for longer.")

    def _is_whole(self, step: int) -> bool:
        """Compares the checksums, since Orbax does not notice every changed byte."""
        folder = self.directory / str(step)
        try:
            sums = dict(json.loads((folder / CHECKSUMS).read_bytes()))
            return bool(sums) and all(_checksum(folder / name) == x for name, x in sums.items())
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
            return False

    def _sweep(self) -> None:
        """Removes what an interrupted save or removal left."""
        for path in self.directory.glob("[0-9]*.*tmp*"):
            shutil.rmtree(path, ignore_errors=True)


def fit(shapes: Any, saved: Tree, run: Path) -> Any:
    """Puts `saved` in the containers of `shapes`. Orbax itself checks no shapes."""
    if jax.tree.map(np.shape, serialization.to_state_dict(shapes)) != jax.tree.map(np.shape, saved):
        raise CapsjaxError(
            f"The checkpoint in {run} does not fit the model of its config.json. "
            "Undo any edit to that file, or to the code of your own network or rule."
        )
    return serialization.from_state_dict(shapes, saved)


# Orbax reads a path as a glob pattern, and needs it to be UTF-8. So it is given only links.


def _write(folder: Path, tree: Tree) -> None:
    with tempfile.TemporaryDirectory() as links:
        Path(links, "parent").symlink_to(folder.parent)
        _orbax("save", Path(links, "parent", folder.name), tree)


def _read(folder: Path) -> Tree:
    entries = list(folder.iterdir())
    if not (folder / "manifest.ocdbt").exists():  # a save under a path with "[" was never merged
        entries += folder.glob("ocdbt.process_0/*")
    with tempfile.TemporaryDirectory() as links:
        for entry in entries:
            Path(links, entry.name).symlink_to(entry)
        return _orbax("restore", Path(links))


@logging_left_alone()
def _orbax(action: str, *arguments: Any) -> Any:
    """Saves or restores on a thread of its own, since Orbax unsets its thread's event loop."""
    import orbax.checkpoint as ocp  # late, since it would delay a new run's first step by seconds

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    checkpointer = ocp.Checkpointer(handler, multiprocessing_options=alone)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(getattr(checkpointer, action), *arguments).result()


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())
