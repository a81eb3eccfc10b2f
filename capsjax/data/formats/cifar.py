"""The archive in which CIFAR-10 comes for C programs, cifar-10-binary.tar.gz."""

import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from capsjax.data.formats.arrays import CLASS_ORDER
from capsjax.errors import CapsjaxError

ARCHIVE = "cifar-10-binary.tar"  # with or without .gz
FILES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"  # in the labels' order
RECORD_BYTES = 1 + 3 * 32 * 32  # a label, and then the red, green and blue planes
LARGEST_FILE = 10_000 * RECORD_BYTES  # as each of the real ones is


def read_cifar10(path: Path) -> dict[str, np.ndarray]:
    files, names, arrays = _batches_in(path), np.array(CLASSES.split()), dict[str, np.ndarray]()
    for split, wanted in FILES.items():
        if faulty := [x for x in wanted if not files.get(x) or len(files[x]) % RECORD_BYTES]:
            raise _damaged(path, f"it has no whole {faulty[0]}")
        content = b"".join(files[name] for name in wanted)
        records = np.frombuffer(content, np.uint8).reshape(-1, RECORD_BYTES)
        if records[:, 0].max() >= len(names):
            raise _damaged(path, f"it has the label {records[:, 0].max()}")
        images = np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        arrays |= {f"x_{split}": images, f"y_{split}": names[records[:, 0]]}
    return arrays | {CLASS_ORDER: names}


def _batches_in(path: Path) -> dict[str, bytes]:
    files = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                wanted = any(name in names for names in FILES.values())
                if wanted and member.isfile() and (file := archive.extractfile(member)):
                    files[name] = file.read(LARGEST_FILE + 1)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise _damaged(path, str(error).splitlines()[0].rstrip(":")) from None
    return files


def _damaged(path: Path, cause: str) -> CapsjaxError:
    return CapsjaxError(f"{path} is truncated or damaged ({cause}). Download or copy it again.")
