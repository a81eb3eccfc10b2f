"""Reads the named arrays of an .npz, .npy or .mat file."""

import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np

from capsjax.data import cache
from capsjax.errors import CapsjaxError

CLASS_ORDER = "order of the classes"  # the name of the array in which a published set has that


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Gives every array of an .npz, or that of an .npy as "images". It never unpickles."""
    try:
        if not zipfile.is_zipfile(path):
            return {"images": np.load(path, mmap_mode="r", allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            entries = [x for x in archive.infolist() if x.filename.endswith(".npy")]
            large = sum(entry.file_size for entry in entries) > cache.LARGEST_IN_MEMORY
            return {x.filename[:-4]: _member(path, archive, x, large) for x in entries}
    except CapsjaxError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise CapsjaxError(
            f"{path} is damaged, or holds Python objects, which are never loaded. Save it again "
            "with numpy.savez, from arrays of numbers or strings (labels.astype(str))."
        ) from None


def _member(
    path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, large: bool
) -> np.ndarray:
    """An archive cannot be mapped into memory, so a large one is unpacked into the cache."""
    with archive.open(entry) as file:
        if not large:
            return np.lib.format.read_array(file, allow_pickle=False)
        place, version = cache.file_origin(path)
        origin = f"{entry.filename} in {place}"
        return cache.cached_file(
            origin, version, entry.file_size, lambda to: shutil.copyfileobj(file, to)
        )


def read_mat(path: Path) -> dict[str, np.ndarray]:
    from scipy import io  # late, since it is slow to load

    try:
        return {name: x for name, x in io.loadmat(path).items() if isinstance(x, np.ndarray)}
    except Exception as error:  # its parser raises many kinds
        raise CapsjaxError(
            f"Cannot read {path} ({error}). In MATLAB, save it again with -v7."
        ) from None
