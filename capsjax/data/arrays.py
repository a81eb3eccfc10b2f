"""Images and labels given as NumPy arrays, and the .npz files that hold them."""

import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np

from capsjax.data.dataset import SPLIT_NAMES, Part, Source
from capsjax.errors import CapsjaxError, listing
from capsjax.memory import require_memory

MAX_CHANNELS = 4


def check_images(images: np.ndarray, where: str) -> np.ndarray:
    """`images` as (examples, height, width, channels), or an error if they could be misread.

    Integers that fit a byte come back as uint8, and deeper ones as they are.
    """
    if images.dtype.kind not in "buif" and images.dtype.name != "bfloat16":
        raise CapsjaxError(f"{where} holds {images.dtype}, not pixels. Use uint8 or float.")
    shape = images.shape
    if images.ndim == 4 and shape[1] <= MAX_CHANNELS < shape[3]:
        raise CapsjaxError(
            f"{where} has shape {shape}, which looks channels-first. "
            "Move the channels last: images.transpose(0, 2, 3, 1)."
        )
    if images.ndim == 3 and shape[2] > MAX_CHANNELS:
        images = images[..., None]
    if images.ndim != 4 or images.shape[3] > MAX_CHANNELS or 0 in images.shape[1:]:
        raise CapsjaxError(
            f"{where} has shape {shape}. Use (examples, height, width) or (examples, height, "
            f"width, channels) with up to {MAX_CHANNELS} channels; one image is image[None]."
        )
    if images.size == 0 or images.dtype == np.uint8:
        return images
    if images.dtype == bool:
        return images * np.uint8(255)
    low, high = float(images.min()), float(images.max())
    if images.dtype.kind in "ui":
        is_byte = low >= 0 and high <= 255 and images.dtype.itemsize != 2
        return images.astype(np.uint8) if is_byte else images
    if not np.isfinite([low, high]).all():
        raise CapsjaxError(f"{where} holds NaN or infinite pixels. Remove or replace them.")
    if low < -1e-3 or high > 1 + 1e-3:
        raise CapsjaxError(
            f"{where} holds floats from {low:g} to {high:g}. "
            "Scale them to [0, 1] (divide by 255 if they are bytes), or use uint8."
        )
    return images


def class_name(label: object) -> str:
    """One spelling for a label, whichever system or array type it came from."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label)).strip()


def _are_rows(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"


def check_labels(labels: np.ndarray, where: str, multi_label: bool = False) -> np.ndarray:
    """Class names, from numbers, strings or one-hot rows; or if `multi_label`, boolean rows."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if _are_rows(labels):
        if not (binary := np.isin(labels, (0, 1)).all(axis=1)).all():
            raise CapsjaxError(
                f"Row {np.argmin(binary)} of the labels for {where} holds more than zeros and "
                "ones. Give each class a column, with 1 where it is present."
            )
        if multi_label:
            return labels.astype(bool)
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise CapsjaxError(
            f"The labels for {where} have shape {labels.shape}. "
            "Give each image one label, or one row of zeros and ones."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise CapsjaxError(
            f"The labels for {where} include NaN or fractions. Use whole numbers or names."
        )
    values, index = np.unique(labels, return_inverse=True)
    return np.array([class_name(value) for value in values.tolist()], str)[index]


def part_from_arrays(
    images: np.ndarray, labels: np.ndarray, where: str, multi_label: bool = False
) -> Part:
    images, labels = check_images(images, where), check_labels(labels, where, multi_label)
    if len(images) != len(labels):
        raise CapsjaxError(
            f"{where} has {len(images):,} images but {len(labels):,} labels. Give one to each."
        )
    return Part(images, labels, np.arange(len(labels)))


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of an .npz, or the one of an .npy under the name "images". Never unpickles."""
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        require_memory(2 * size, str(path), "Save fewer or smaller images, as uint8.")
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"images": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except CapsjaxError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise CapsjaxError(
            f"{path} is damaged, or holds Python objects, which are never loaded. Save it again "
            "with numpy.savez, from arrays of numbers or strings (labels.astype(str))."
        ) from None


def read_npz(path: Path) -> Source:
    """Keras's keys (x_train, y_train, ...) or MedMNIST's (train_images, val_labels, ...)."""
    arrays = {key.lower(): array for key, array in load_arrays(path).items()}
    keys = {("images", "labels"): "train", ("x", "y"): "train"}
    for word, split in SPLIT_NAMES.items():
        keys[f"x_{word}", f"y_{word}"] = keys[f"{word}_images", f"{word}_labels"] = split
    targets = [arrays[key] for _, key in keys if key in arrays]
    multi = any(_are_rows(x) and (x.sum(1) != 1).any() for x in targets)
    if multi and len({x.shape[1:] for x in targets}) > 1:
        raise CapsjaxError(
            f"The multi-label targets in {path} have the shapes "
            f"{listing(str(x.shape) for x in targets)}. Give every split the same columns."
        )
    parts = {}
    for (images, labels), split in keys.items():
        if images in arrays and labels in arrays:
            where = f"{images} in {path}"
            parts[split] = part_from_arrays(arrays[images], arrays[labels], where, multi)
        elif images in arrays or labels in arrays:
            raise CapsjaxError(f"{path} has only one of {images} and {labels}. Save both.")
    if not parts:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Use x_train and y_train (and x_test, y_test), "
            "or train_images and train_labels (and val_..., test_...)."
        )
    return Source(f"arrays in {path}", parts)
