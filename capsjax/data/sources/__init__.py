"""Picks the reader for a path or a name."""

import os
from pathlib import Path
from typing import Any

from capsjax.data.source import Source
from capsjax.data.sources.arrays import read_arrays, read_npz
from capsjax.data.sources.folders import read_folders
from capsjax.data.sources.idx import find_idx, read_idx
from capsjax.data.sources.tables import read_csv
from capsjax.errors import CapsjaxError, logging_left_alone, setting

SAMPLE = Path(__file__).parent.parent / "mnist_sample" / "sample.npz"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_IDX_DATA_SETS = ("mnist", "fashion_mnist", "kmnist")


@logging_left_alone()
def open_source(name: str | None, data: Any, stereo: bool = False) -> Source:
    """Opens `data`, a path or arrays, if there is any, and else the data set called `name`."""
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data).expanduser())
    if data is not None:
        return read_arrays(data)
    if name is None:
        raise CapsjaxError(
            f"No data is named. Set {setting('data.path')} to a folder, .npz or .csv, or "
            f"{setting('data.name')} to a tensorflow-datasets name."
        )
    if stereo and name in ("mnist_sample", *_IDX_DATA_SETS):
        raise CapsjaxError(f"{name} has no stereo pairs. Set {setting('data.stereo', False)}.")
    if name == "mnist_sample":
        return Source("a sample of MNIST, not the full data set", read_npz(SAMPLE).parts)
    # These two imports load tensorflow-datasets, which is slow.
    if name in _IDX_DATA_SETS:
        from capsjax.data.sources.download import download_files

        return Source(f"{name} from tensorflow-datasets", read_idx(download_files(name)))
    from capsjax.data.sources.tfds_data_sets import read_tfds

    return read_tfds(name, stereo)


def _open_path(path: Path) -> Source:
    if not path.exists():
        raise CapsjaxError(f"{path} does not exist. Check the path to the data.")
    if path.is_dir():
        files = find_idx(path)
        return Source(f"IDX files in {path}", read_idx(files)) if files else read_folders(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_csv(path)
    raise CapsjaxError(
        f"{path} is no kind of data that capsjax reads. Name a folder of classes or of IDX files "
        "(unpack an archive first), an .npz or a .csv."
    )
