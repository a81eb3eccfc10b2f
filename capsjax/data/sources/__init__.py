"""Picks the reader for a path or a name. Training, `evaluate` and `predict` share them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.image_files import warn_of_frames
from capsjax.data.source import UNSPLIT, UNTOLD, Expected, Source
from capsjax.data.sources.archives import top_of, unpacked
from capsjax.data.sources.arrays import check_targets, read_arrays, require_classes
from capsjax.data.sources.cifar import ARCHIVE, read_cifar10
from capsjax.data.sources.file_tree import Folder, image_files, is_image
from capsjax.data.sources.folders import read_folders
from capsjax.data.sources.idx import find_idx, read_idx
from capsjax.data.sources.large_images import in_tiles, read_mat, read_scene_folder
from capsjax.data.sources.masked_images import is_masked, read_masked
from capsjax.data.sources.npz_files import read_npz
from capsjax.data.sources.split_names import split_and_rest
from capsjax.data.sources.tables import is_labelled_list, read_table
from capsjax.data.sources.ts_files import read_ts
from capsjax.data.tiff_files import is_further_channel
from capsjax.data.volume_files import is_volume, refuse_volumes
from capsjax.errors import CapsjaxError, listing, logging_left_alone, setting, warn

SAMPLE = Path(__file__).parent.parent / "mnist_sample" / "sample.npz"
IDX_DATA_SETS = ("mnist", "fashion_mnist", "kmnist")


@logging_left_alone()
def open_source(name: str | None, data: Any, expected: Expected = UNTOLD) -> Source:
    """Opens `data`, a path or arrays, if there is any, and else the data set called `name`."""
    if isinstance(data, str | os.PathLike):
        source = _open_path(Path(data).expanduser(), expected)
    elif data is not None:
        source = read_arrays(data, expected)
    elif name and (expected.signals or expected.volumes):
        key = "data.signals" if expected.signals else "data.volumes"
        raise CapsjaxError(f"{name} holds images. Unset {setting(key)}.")
    else:
        source = _open_name(name, expected.stereo)
    if not expected.labelled:
        if not len(source.parts[UNSPLIT]):
            raise CapsjaxError(f"{data} holds no images. Name image files, or a folder of them.")
        warn_of_frames(x for x in source.parts[UNSPLIT].pictures if isinstance(x, Path))
        return source
    source = source if expected.literal else in_tiles(source, expected)
    for part in source.parts.values():
        if (expected.task, part.task) == ("regression", "classification"):  # as folders of ages
            part.labels, part.task = check_targets(part.labels, source.description), "regression"
            source.class_names = None
    train = source.parts.get("train")
    is_open = data is not None and not (expected.task or expected.literal or source.is_table)
    if is_open and train and train.task == "classification":
        require_classes(train.labels, source.description)
    return source


def _open_name(name: str | None, stereo: bool) -> Source:
    if name is None:
        raise CapsjaxError(
            f"No data is named. Set {setting('data.path')} to a folder, .zip, .npz or .csv, or "
            f"{setting('data.name')} to a tensorflow-datasets name."
        )
    if stereo and name in ("mnist_sample", "cifar10", *IDX_DATA_SETS):
        raise CapsjaxError(f"{name} has no stereo pairs. Set {setting('data.stereo', False)}.")
    if name == "mnist_sample":
        return Source("a sample of MNIST, not the full data set", read_npz(SAMPLE).parts)
    # These two imports load tensorflow-datasets, which is slow.
    from capsjax.data.sources.download import download_files
    from capsjax.data.sources.tfds_data_sets import already_prepared, read_tfds

    description = f"{name} from tensorflow-datasets"
    if name in IDX_DATA_SETS:
        return Source(description, read_idx(download_files(name)))
    if name == "cifar10" and not already_prepared(name):  # which would need no network
        return read_cifar10(download_files(name)[ARCHIVE], description)
    return read_tfds(name, stereo)


def _open_path(path: Path, expected: Expected) -> Source:
    if not path.exists():
        raise CapsjaxError(f"{path} does not exist. Check the path to the data.")
    reader = _read_folder if path.is_dir() else READERS.get(path.suffix.lower(), _read_image)
    if expected.is_own and expected.signals and reader in _OF_SIGNALS:
        _point_to_test_table(path)
    source = reader(path, expected)
    has_groups = reader == read_npz or expected.columns.get("group") == "none"
    roles = [role for role in expected.columns if role != "group" or not has_groups]
    if (
        expected.is_own
        and roles
        and not (source.is_table or expected.literal or reader == _read_zip)
    ):
        keys = listing(setting(f"data.{role}_column") for role in roles)
        raise CapsjaxError(f"Cannot use {keys}, since {path} is no CSV file. Leave that out.")
    return source


def _point_to_test_table(path: Path) -> None:
    split, rest = split_and_rest(path.stem)
    beside = (
        x for x in path.parent.glob(f"*{path.suffix}") if split_and_rest(x.stem) == ("test", rest)
    )
    if split == "train" and (test := next(beside, None)):
        warn(f"Not reading {test.name}. To test on it, name the folder {path.parent}.")


def _read_image(path: Path, expected: Expected) -> Source:
    if not expected.labelled:
        return Source.unlabelled(path, [path])
    refuse_volumes([] if expected.volumes and is_volume(path) else [path])
    raise CapsjaxError(
        f"{path} is no kind of data that capsjax reads. Name a folder of classes or of IDX "
        "files, an .npz, a .csv or a .zip. Unpack any other archive first."
    )


def _read_tar(path: Path, expected: Expected) -> Source:
    if expected.labelled and path.name.removesuffix(".gz") == ARCHIVE:
        return read_cifar10(path, f"CIFAR-10 in {path}")
    return _read_image(path, expected)


def _read_folder(path: Path, expected: Expected) -> Source:
    if not expected.labelled:
        joins = expected.settled.get("pages") == "files"
        firsts = [
            x for x in image_files(path, expected.volumes) if not (joins and is_further_channel(x))
        ]
        return Source.unlabelled(path, firsts)
    if expected.signals:
        return _read_tables(path, expected)
    if files := find_idx(path):
        _skip_beside("the IDX files", [x.path for x in Folder(path).folders])
        return Source(f"IDX files in {path}", read_idx(files))
    root = Folder(path, expected.volumes)
    if scene := not expected.literal and read_scene_folder(root, expected):
        return scene
    if not root.has_images():
        refuse_volumes(file for folder in root.walk() for file in folder.other_files)
    if expected.volumes and not root.has_images():
        raise CapsjaxError(
            f"{path} holds no .nii or .nii.gz files. Convert any DICOM series to those, for "
            "example with dcm2niix."
        )
    if expected.task == "segmentation" or (expected.task is None and is_masked(root)):
        return read_masked(path, expected)
    return read_folders(path, expected)


def _read_tables(path: Path, expected: Expected) -> Source:
    """Reads a table of signals for each split, such as NAME_TRAIN.tsv beside NAME_TEST.tsv."""
    files = Folder(path).other_files
    tables = [x for x in files if _reader(x) in _OF_SIGNALS and split_and_rest(x.stem)[0]]
    # The archives publish each split in several formats. Only the .ts files have all channels.
    tables = [x for x in tables if _reader(x) == read_ts and not expected.literal] or [
        x for x in tables if _reader(x) == read_table
    ]
    splits = {str(split_and_rest(file.stem)[0]): file for file in tables}
    if "train" not in splits or len(splits) < len(tables):
        raise CapsjaxError(
            f"{path} must hold one table for each split, such as NAME_TRAIN.tsv and NAME_TEST.tsv, "
            f"and has {listing(x.name for x in tables) or 'none'}. Name such a folder, or one file."
        )
    _skip_beside("the tables", [file for file in files if file not in tables])
    source = Source(f"the signals in {path}", {}, is_table=True)
    for split in sorted(splits, key=lambda x: x != "train"):
        own = _reader(splits[split])(splits[split], expected)
        if list(own.parts) != ["train"]:
            raise CapsjaxError(f"{splits[split]} has splits of its own. Name that file alone.")
        source.parts[split] = own.parts["train"]
        source.class_names = source.class_names or own.class_names
        source.settled = own.settled | source.settled
        first = source.parts["train"]
        padded = expected.padded or bool(np.isnan(np.asarray(first.pictures)).any())
        expected = replace(expected, task=first.task, settled=source.settled, padded=padded)
    return source


def _read_zip(path: Path, expected: Expected) -> Source:
    """Reads the archive's one list of images, or its one data file, or else its folders."""
    folder = unpacked(path)
    top, files = top_of(folder)
    # In an archive, a .txt is more likely a readme than a table.
    found = [
        x for x in files if _reader(x) in (*_OF_SIGNALS, read_npz) and x.suffix.lower() != ".txt"
    ]
    has_images = Folder(top, expected.volumes).has_images()
    if has_images:
        lists = [x for x in found if expected.labelled and _reader(x) == read_table]
        found = [x for x in lists if is_labelled_list(x, expected)]
    elif len(found) > 1 and expected.signals and expected.labelled:  # a table for each split
        found = []
    elif len(found) > 1:
        raise CapsjaxError(
            f"{path} holds {listing(x.name for x in found)}. Unpack it, and name one of them."
        )
    if len(found) > 1:  # as Kaggle puts sample_submission.csv beside train.csv
        found = [x for x in found if split_and_rest(x.stem)[0] == "train"]
    if len(found) == 1:
        folders = [] if has_images else [x.path for x in Folder(top).folders]
        _skip_beside(
            found[0].name, [x for x in files + folders if x != found[0] and not is_image(x)]
        )
        source = _open_path(found[0], expected)
    else:
        source = _open_path(top if expected.signals or find_idx(top) else folder, expected)
    source.description = source.description.replace(str(folder), str(path))
    if not expected.labelled:
        part = source.parts[UNSPLIT]
        part.ids = np.array([x.replace(str(folder), str(path), 1) for x in part.ids], object)
    return source


def _skip_beside(what: str, paths: list[Path]) -> None:
    if paths:
        warn(f"Skipping what lies beside {what}: {listing(x.name for x in paths)}.")


def _reader(path: Path) -> Any:
    return READERS.get(path.suffix.lower())


_OF_SIGNALS = read_table, read_ts
READERS: dict[str, Callable[[Path, Expected], Source]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
    ".ts": read_ts,
    ".mat": read_mat,
    ".npz": read_npz,
    ".npy": read_npz,
    ".zip": _read_zip,
    ".tar": _read_tar,
    ".gz": _read_tar,
}
