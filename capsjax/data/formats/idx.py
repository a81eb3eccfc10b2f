"""The four IDX files in which MNIST and its relatives come."""

import gzip
import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from capsjax.errors import CapsjaxError
from capsjax.memory import require_memory

FILES = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}


def find_idx(folder: Path) -> dict[str, Path]:
    """Those of the four files that `folder` holds, gzipped or not, under either spelling."""
    return {
        name: path
        for names in FILES.values()
        for name in names
        for spelling in (name.replace("-idx", ".idx"), name)
        for suffix in (".gz", "")
        if (path := folder / (spelling + suffix)).is_file()
    }


def read_idx(files: Mapping[str, Path]) -> dict[str, np.ndarray]:
    if missing := [name for names in FILES.values() for name in names if name not in files]:
        folder = next(iter(files.values())).parent
        raise CapsjaxError(f"{folder} lacks {', '.join(missing)}. Put all four IDX files there.")
    return {
        f"{kind}_{split}": _read(files[name], rank)
        for split, names in FILES.items()
        for kind, rank, name in zip("xy", (3, 1), names, strict=True)
    }


def _read(path: Path, rank: int) -> np.ndarray:
    again = "Download or copy it again."
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"  # browsers unpack a .gz and keep its name
    try:
        with gzip.open(path) if zipped else path.open("rb") as stream:
            magic, *shape = struct.unpack(f">{1 + rank}I", stream.read(4 + 4 * rank))
            if magic != 0x800 + rank:
                raise CapsjaxError(f"{path} is not an IDX file of {rank}-axis bytes. {again}")
            require_memory(2 * math.prod(shape), str(path), "Use fewer images.")
            data = stream.read(math.prod(shape) + 1)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise CapsjaxError(f"{path} is truncated or damaged ({error}). {again}") from None
    if len(data) != math.prod(shape):
        raise CapsjaxError(
            f"{path} is truncated or damaged: its header promises {math.prod(shape):,} bytes, "
            f"and {len(data):,} were read. {again}"
        )
    return np.frombuffer(data, np.uint8).reshape(shape)
