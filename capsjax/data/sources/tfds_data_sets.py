"""Image-classification data sets of tensorflow-datasets."""

import difflib
import importlib.util
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tqdm import tqdm

from capsjax.data.source import SPLIT_NAMES, Part, Source
from capsjax.data.sources.arrays import check_images, class_name
from capsjax.data.sources.download import data_dir, impatiently
from capsjax.errors import CapsjaxError, listing, setting, warn
from capsjax.memory import require_memory

_NEEDS_TENSORFLOW = "needs TensorFlow. In a clone of capsjax, run: pip install '.[tensorflow]'"


def read_tfds(name: str, stereo: bool = False) -> Source:
    """`stereo` adds the other camera's image, smallNORB's "image2", as further channels."""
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
    names = np.array([class_name(each) for each in features[label].names])
    parts = {}
    for split, info in builder.info.splits.items():
        if split not in SPLIT_NAMES:
            continue
        pictures, labels = [], []
        for example in tqdm(
            _examples(builder, split), f"Reading {split}", info.num_examples, False, disable=None
        ):
            picture = np.dstack([example[view] for view in views])
            pictures.append(check_images(picture[None], name)[0])
            labels.append(int(example[label]))
            if len(pictures) in (1, 100):
                needed = np.mean([picture.nbytes for picture in pictures]) * info.num_examples
                require_memory(needed, f"The {split} split of {name}", "Choose a smaller data set.")
        if min(labels, default=-1) < 0:
            warn(f"Skipping the {split} split of {name}, which has no labels.")
        else:
            parts[SPLIT_NAMES[split]] = Part(pictures, names[labels], np.arange(len(labels)))
    return Source(f"{name} from tensorflow-datasets", parts, names.tolist())


def _prepared(name: str) -> Any:
    try:
        return read_only_builder.builder_from_files(name, data_dir=str(data_dir()))
    except (tfds.core.DatasetNotFoundError, ValueError):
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
    with impatiently(name):
        builder = tfds.builder(
            name, data_dir=str(data_dir()), try_gcs=False, file_format="array_record"
        )
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return builder


def _examples(builder: Any, split: str) -> Any:
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return builder.as_data_source(split)
    if importlib.util.find_spec("tensorflow") is None:
        raise CapsjaxError(f"Reading the TFRecord files in {builder.data_dir} {_NEEDS_TENSORFLOW}")
    return tfds.as_numpy(builder.as_dataset(split))
