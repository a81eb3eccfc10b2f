"""Opens a published data set by its name."""

from pathlib import Path
from typing import Any

from capsjax.data.formats.arrays import read_npz
from capsjax.data.formats.cifar import ARCHIVE, read_cifar10
from capsjax.data.formats.idx import read_idx
from capsjax.errors import CapsjaxError, logging_left_alone, setting

SAMPLE = Path(__file__).parent.parent / "mnist_sample" / "sample.npz"
IDX_DATA_SETS = ("mnist", "fashion_mnist", "kmnist")


@logging_left_alone()
def read_named(name: str, stereo: bool) -> dict[str, Any]:
    """Gives arrays such as x_train and y_train."""
    if stereo and name in ("mnist_sample", "cifar10", *IDX_DATA_SETS):
        raise CapsjaxError(f"{name} has no stereo pairs. Set {setting('data.stereo', False)}.")
    if name == "mnist_sample":
        return read_npz(SAMPLE)
    # These two imports load tensorflow-datasets, which is slow.
    from capsjax.data.formats.download import download_files
    from capsjax.data.formats.tfds import already_prepared, read_tfds

    if name in IDX_DATA_SETS:
        return read_idx(download_files(name))
    if name == "cifar10" and not already_prepared(name):  # which would need no network
        return read_cifar10(download_files(name)[ARCHIVE])
    return read_tfds(name, stereo)
