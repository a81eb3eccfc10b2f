"""Keeps large arrays on the disk, and maps them into memory.

An entry is an .npy file. Its name has one part for what it is made from, and one that changes
with that source. It gets the name only once it is whole, and then replaces any older entry.
"""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from capsjax.cache_folder import PRIVATE_FILE, cache_folder, mark_used, tidy_cache
from capsjax.errors import CapsjaxError
from capsjax.files import replacing

LARGEST_IN_MEMORY = 10**9  # bytes of a data set, which any laptop can spare
_REMEDY = "Free some space, use fewer or smaller images, or set XDG_CACHE_HOME to another disk."


def file_origin(path: Path) -> tuple[str, str]:
    """Says where a file is, and gives a text that changes whenever it is written."""
    status = path.stat()
    return os.path.abspath(path), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def require_room(folder: Path, size: int) -> None:
    tidy_cache(size)
    if size > (free := shutil.disk_usage(folder).free):
        raise CapsjaxError(
            f"The examples need {size / 1e9:,.1f} GB in {folder}, and {free / 1e9:,.1f} GB is "
            f"free. {_REMEDY}"
        )


def _file_of(origin: str, version: str) -> Path:
    name, suffix = (hashlib.sha256(ascii(x).encode()).hexdigest()[:20] for x in (origin, version))
    return cache_folder("examples") / f"{name}-{suffix}.npy"


def find_cached(origin: str, version: str) -> np.ndarray | None:
    """Maps the entry for this `version` of `origin`, if there is one."""
    mark_used(file := _file_of(origin, version))
    try:
        return np.load(file, mmap_mode="r")
    except (OSError, EOFError, ValueError):  # it is absent, or cut short
        return None


def cached_file(
    origin: str, version: str, size: int, write: Callable[[BinaryIO], Any]
) -> np.ndarray:
    """Maps the entry for this `version` of `origin`, first calling `write` if there is none."""
    file = _file_of(origin, version)
    folder, name = file.parent, file.name.partition("-")[0]
    try:
        with filelock.FileLock(
            folder / f"{name}.lock", mode=PRIVATE_FILE
        ):  # so that only one process builds it
            if (found := find_cached(origin, version)) is not None:
                return found
            for outdated in folder.glob(f"{name}-*"):
                outdated.unlink()
            require_room(folder, size)
            with replacing(file, PRIVATE_FILE) as stream:
                write(stream)
            return np.load(file, mmap_mode="r")
    except OSError as error:
        raise CapsjaxError(f"Cannot cache the examples in {folder}: {error}. {_REMEDY}") from error


def cached_array(
    origin: str, version: str, shape: tuple[int, ...], dtype: str, pieces: Iterable[np.ndarray]
) -> np.ndarray:
    """Maps an entry, which is written from `pieces`, runs of its rows, only if there is none."""

    def write(stream: BinaryIO) -> None:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        for piece in pieces:
            stream.write(np.ascontiguousarray(piece, dtype).data)

    return cached_file(origin, version, math.prod(shape) * np.dtype(dtype).itemsize, write)
