"""Saves and restores trees of arrays. The only module that uses Orbax."""

import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from capsjax.errors import CapsjaxError, warn

KEPT = 3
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
        try:
            _checkpointer().save(self.directory / str(step), {**tree, "checksum": _checksum(tree)})
        except (OSError, ValueError) as error:  # TensorStore reports a failed write as ValueError
            self._sweep()
            cause = getattr(error, "strerror", None) or str(error).split(" [")[0].split(": ")[-1]
            raise CapsjaxError(
                f"Cannot save step {step} in {self.directory}: {cause}. If the disk is full, free "
                "some space. The same command resumes from the last checkpoint."
            ) from error
        for old in self.steps()[:-KEPT]:
            (self.directory / str(old)).rename(self.directory / f"{old}.tmp")
        self._sweep()

    def restore(self, set_aside: bool = False) -> Tree:
        """The newest whole checkpoint. `set_aside` renames damaged ones, to free their steps."""
        damaged: list[int] = []
        for step in reversed(self.steps()):
            tree = self._read(step)
            if tree is None:
                damaged.append(step)
                continue
            for bad in damaged:
                warn(f"Checkpoint {bad} in {self.directory} is damaged. Using checkpoint {step}.")
                if set_aside:
                    aside = self.directory / f"damaged-{bad}"
                    shutil.rmtree(aside, ignore_errors=True)
                    (self.directory / str(bad)).rename(aside)
            return tree
        if damaged:
            raise CapsjaxError(
                f"Every checkpoint in {self.directory} is damaged. "
                "Restore them from a copy, or train again in another --workdir."
            )
        raise CapsjaxError(f"There is no checkpoint in {self.directory} yet. Train for longer.")

    def _read(self, step: int) -> Tree | None:
        try:
            tree = _checkpointer().restore(self.directory / str(step))
            return tree if tree.pop("checksum") == _checksum(tree) else None
        except Exception:  # Orbax raises whatever the parser of the damaged file raises
            return None

    def _sweep(self) -> None:
        """Removes what an interrupted save or removal left."""
        for path in self.directory.glob("[0-9]*.*tmp*"):
            shutil.rmtree(path, ignore_errors=True)


def _checkpointer() -> Any:
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _checksum(tree: Tree) -> np.ndarray:
    """Orbax does not notice every changed byte."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return np.array(total, np.uint32)
