"""Picks the reader for a path or a name."""

from pathlib import Path

from capsjax.data.arrays import read_npz
from capsjax.data.dataset import Source
from capsjax.data.folders import read_folders
from capsjax.data.idx import find_idx, read_idx
from capsjax.data.tables import read_csv
from capsjax.errors import CapsjaxError

SAMPLE = Path(__file__).parent / "mnist_sample" / "sample.npz"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_IDX_DATA_SETS = ("mnist", "fashion_mnist", "kmnist")


def open_source(name: str | None, path: str | None, stereo: bool = False) -> Source:
    """The data at `path` if there is one, else the data set called `name`."""
    if path is not None:
        return _open_path(Path(path).expanduser())
    if name is None:
        raise CapsjaxError(
            "No data is named. Pass --config.data.path=X with a folder, .npz or .csv, "
            "or --config.data.name=NAME with a tensorflow-datasets name."
        )
    if stereo and name in ("mnist_sample", *_IDX_DATA_SETS):
        raise CapsjaxError(f"{name} has no stereo pairs. Pass --config.data.stereo=false.")
    if name == "mnist_sample":
        return Source("a sample of MNIST, not the full data set", read_npz(SAMPLE).parts)
    # These two imports load tensorflow-datasets, which is slow.
    if name in _IDX_DATA_SETS:
        from capsjax.data.download import download_files

        return Source(f"{name} from tensorflow-datasets", read_idx(download_files(name)))
    from capsjax.data.catalogue import read_tfds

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
