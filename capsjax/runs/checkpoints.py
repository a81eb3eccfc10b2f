"""Saves and restores trees of arrays."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization

from capsjax.errors import CapsjaxError, argument, warn
from capsjax.files import replace_text, replacing
from capsjax.models.pretrained.base import FROZEN
from capsjax.runs.old_formats.format_1 import read_orbax
from capsjax.runs.old_formats.settings import without_penalties

KEPT = 3  # so that a damaged one, or even two, cost little
ARRAYS, CHECKSUMS = "arrays.msgpack", "checksums.json"
FROZEN_ARRAYS = "../frozen.msgpack"  # a backbone's frozen weights, which all checkpoints share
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
            draft.mkdir()
            variables = dict(tree["state"]["variables"])
            frozen = variables.pop(FROZEN, None)
            files = {ARRAYS: {**tree, "state": {**tree["state"], "variables": variables}}}
            files |= {FROZEN_ARRAYS: frozen} if frozen else {}
            sums = {name: _write(draft / name, arrays) for name, arrays in files.items()}
            replace_text(draft / CHECKSUMS, json.dumps(sums))
            if not jax.tree.all(jax.tree.map(np.array_equal, _read(draft), tree)):
                raise ValueError("it does not read back as it was written")
            draft.rename(self.directory / str(step))
        except (OSError, ValueError) as error:
            self._sweep()
            cause = getattr(error, "strerror", None) or error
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
            return without_penalties(_read(self.directory / str(step)))
        if damaged:
            raise CapsjaxError(
                f"Every checkpoint in {self.directory} is damaged. "
                f"Restore them from a copy, or train again in another {argument('workdir')}."
            )
        raise CapsjaxError(f"There is no checkpoint in {self.directory} yet. Train for longer.")

    def _is_whole(self, step: int) -> bool:
        """Compares the checksums, since a changed byte may well go unnoticed in reading."""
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
        for path in self.directory.glob("frozen.msgpack.*tmp"):
            path.unlink(missing_ok=True)


def kept_state(tree: Tree) -> Tree:
    """Gives the step and variables that stand for a run: the best, if it keeps those."""
    state, best = tree["state"], tree.get("best", {})
    if not best.get("variables"):
        return state
    return {"step": best["step"], "variables": state["variables"] | best["variables"]}


def fit(shapes: Any, saved: Tree, run: Path) -> Any:
    """Puts `saved` in the containers of `shapes`, or refuses arrays of other shapes."""
    if jax.tree.map(np.shape, serialization.to_state_dict(shapes)) != jax.tree.map(np.shape, saved):
        raise CapsjaxError(
            f"The checkpoint in {run} does not fit the model of its config.json. "
            "Undo any edit to that file, or to the code of your own network or rule."
        )
    return serialization.from_state_dict(shapes, saved)


def _write(file: Path, arrays: Tree) -> int:
    """Writes the arrays unless the file has them already, and gives its checksum."""
    content = serialization.msgpack_serialize(arrays)
    if not (file.exists() and file.read_bytes() == content):
        with replacing(file) as stream:
            stream.write(content)
    return zlib.crc32(content)


def _read(folder: Path) -> Tree:
    if (folder / ARRAYS).exists():
        tree = serialization.msgpack_restore((folder / ARRAYS).read_bytes())
        if FROZEN_ARRAYS in json.loads((folder / CHECKSUMS).read_bytes()):
            frozen = serialization.msgpack_restore((folder / FROZEN_ARRAYS).read_bytes())
            tree["state"]["variables"][FROZEN] = frozen
        return tree
    return read_orbax(folder)


def _checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())
