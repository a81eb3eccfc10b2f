"""Image-classification data sets of tensorflow-datasets."""

import difflib
import importlib.util
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
from tqdm import tqdm

from capsjax.data.cache import file_origin
from capsjax.data.formats.arrays import CLASS_ORDER
from capsjax.data.formats.download import data_dir
from capsjax.data.formats.images import from_pillow
from capsjax.errors import CapsjaxError, listing, setting, warn
from capsjax.memory import require_memory

_NEEDS_TENSORFLOW = "needs TensorFlow. In a clone of capsjax, run: pip install '.[tensorflow]'"


@dataclass
class _Decoded(Sequence):
    """Decodes a picture only when it is asked for, so that full-size photos never pile up.

    TFDS's own decoder would keep each file's channels, be they RGBA, CMYK or a palette.
    """

    records: Any
    views: tuple[str, ...]
    channels: int | None  # as the data set declares them
    transposed: bool
    origin: tuple[str, str]  # by which the cache knows them

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        record = self.records[range(len(self))[index]]
        picture = np.dstack([self._view(record[view]) for view in self.views])
        return picture.swapaxes(0, 1) if self.transposed else picture

    def _view(self, content: Any) -> np.ndarray:
        image: Image.Image = Image.open(io.BytesIO(np.asarray(content, object).item()))
        if self.channels == 4:
            return np.asarray(image.convert("RGBA"))
        pixels = from_pillow(image)
        if pixels.dtype != np.uint8:
            return pixels.astype(np.uint16)
        mode = "L" if (self.channels or pixels.shape[2]) == 1 else "RGB"
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert(mode)
        return np.atleast_3d(np.asarray(image))


def read_tfds(name: str, stereo: bool = False, upright: bool = True) -> dict[str, Any]:
    """`stereo` adds the other camera's image, smallNORB's "image2", as further channels.

    `upright` turns EMNIST's images, which are stored transposed.
    """
    builder = _prepared(name)
    features = dict(builder.info.features.items())
    image, label = builder.info.supervised_keys or ("image", "label")
    if not (
        isinstance(image, str)
        and isinstance(features.get(image), tfds.features.Image)
        and isinstance(features.get(label), tfds.features.ClassLabel)
    ):
        raise CapsjaxError(
            f"{name} has the features {listing(features)}, not one image and one class label. "
            "Choose an image-classification data set."
        )
    views = (image, "image2") if stereo else (image,)
    if views[-1] not in features:
        raise CapsjaxError(f"{name} has no stereo pairs. Set {setting('data.stereo', False)}.")
    names = np.array(features[label].names)
    arrays: dict[str, Any] = {CLASS_ORDER: names}
    for split, info in builder.info.splits.items():
        if split not in ("train", "validation", "valid", "val", "dev", "test"):
            warn(
                f"Skipping the {split} split of {name}: it is not named train, validation or test."
            )
            continue
        records, count = _records(builder, split, views), info.num_examples
        rows = tqdm(range(count), f"Reading {split}", leave=False, disable=None)
        labels = [int(records[row][label]) for row in rows]
        if min(labels, default=-1) < 0:
            warn(f"Skipping the {split} split of {name}, which has no labels.")
            continue
        transposed = builder.info.name == "emnist" and upright
        place, version = file_origin(Path(builder.data_dir, "dataset_info.json"))
        origin = f"{split} {views} {transposed} of {place}", version
        pictures = _Decoded(records, views, features[image].shape[-1], transposed, origin)
        arrays |= {f"x_{split}": pictures, f"y_{split}": names[labels]}
    return arrays


def already_prepared(name: str) -> Any:
    """Gives the builder of a data set that the cache holds ready to read, or else None."""
    try:
        return read_only_builder.builder_from_files(name, data_dir=str(data_dir()))
    except (tfds.core.DatasetNotFoundError, ValueError):
        return None


def _prepared(name: str) -> Any:
    if builder := already_prepared(name):
        return builder
    known = tfds.list_builders(with_community_datasets=False)
    if (base := name.split("/")[0].split(":")[0]) not in known:
        close = difflib.get_close_matches(base, known, 1)
        raise CapsjaxError(
            f"tensorflow-datasets has no data set {name!r}. "
            + (f"Did you mean {close[0]}?" if close else "For your own files, set data.path.")
        )
    if importlib.util.find_spec("tensorflow") is None:
        raise CapsjaxError(
            f"{name} is not in {data_dir()} yet, and preparing it {_NEEDS_TENSORFLOW}"
        )
    _keep_tensorflow_off_the_gpu()
    builder = tfds.builder(
        name, data_dir=str(data_dir()), try_gcs=False, file_format="array_record"
    )
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        data_dir().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(data_dir() / "capsjax.lock"):  # or two processes would race
            builder.download_and_prepare(download_config=config)
    except (OSError, tfds.download.DownloadError, NonMatchingChecksumError) as error:
        raise CapsjaxError(
            f"Cannot download {name} ({str(error).splitlines()[0][:200]}). Check the connection, "
            f"or prepare it on another machine and copy its folder into {data_dir()}."
        ) from None
    except AssertionError as error:  # which is how TFDS asks for a download by hand
        raise CapsjaxError(f"Cannot prepare {name}. {' '.join(str(error).split())[:600]}") from None
    return builder


def _records(builder: Any, split: str, views: tuple[str, ...]) -> Any:
    """Gives a split's examples at random access, with their images still encoded."""
    decoders = {view: tfds.decode.SkipDecoding() for view in views}
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return builder.as_data_source(split, decoders=decoders)
    if importlib.util.find_spec("tensorflow") is None:
        raise CapsjaxError(f"Reading the TFRecord files in {builder.data_dir} {_NEEDS_TENSORFLOW}")
    _keep_tensorflow_off_the_gpu()
    remedy = "Move its folder away, and it will be prepared again in a form that is read from disk."
    require_memory(
        builder.info.splits[split].num_bytes, f"The {split} split of {builder.name}", remedy
    )
    return list(tfds.as_numpy(builder.as_dataset(split, decoders=decoders)))


def _keep_tensorflow_off_the_gpu() -> None:
    """TensorFlow would take all of a GPU's memory, and leave JAX none."""
    import tensorflow as tf

    with suppress(RuntimeError):  # the user's program has already put it to work there
        tf.config.set_visible_devices([], "GPU")
