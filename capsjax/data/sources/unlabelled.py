"""Pictures to predict on: arrays and images in memory, or files and folders."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsjax.data.image_files import from_pillow
from capsjax.data.preprocess import Preprocessing, prepare
from capsjax.data.source import Picture, Pictures
from capsjax.data.sources import TABLE_SUFFIXES
from capsjax.data.sources.arrays import check_images, load_arrays
from capsjax.data.sources.folders import image_files
from capsjax.data.sources.tables import read_csv_pictures
from capsjax.errors import CapsjaxError, listing


def prepare_any(images: Any, to: Preprocessing) -> np.ndarray:
    """Gives uint8 images from a batch, a path, or a list of paths, Pillow images or arrays."""
    if isinstance(images, str | os.PathLike):
        return prepare(read_path(Path(images), to)[1], to)
    if isinstance(images, Image.Image):
        images = [images]
    if isinstance(images, list | tuple):
        return prepare([_one(image) for image in images], to)
    return prepare(_batch(np.asarray(images), to, "The array of images"), to)


def _one(image: Any) -> Picture:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        if image.mode.startswith("I"):
            return from_pillow(image).astype(np.int32)
        image = from_pillow(image)
    return check_images(np.asarray(image)[None], "An image of the list")[0]


def _batch(images: np.ndarray, to: Preprocessing, where: str) -> np.ndarray:
    if images.ndim == 3 and len(images) == to.channels > 1:
        raise CapsjaxError(
            f"{where} has shape {images.shape}: one channels-first image, or {len(images)} grey "
            "ones? Pass (examples, height, width, channels)."
        )
    return check_images(images, where)


def read_path(path: Path, to: Preprocessing) -> tuple[list[str], Pictures]:
    """Names and gives each picture of an image file, folder, .npy, .npz or CSV."""
    path = path.expanduser()
    if not path.exists():
        raise CapsjaxError(f"{path} does not exist. Check the path.")
    pictures: Pictures = [path]
    if path.is_dir():
        pictures = image_files(path)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        pictures = read_csv_pictures(path)
    elif path.suffix.lower() in (".npy", ".npz"):
        pictures = _batch(_images_in(path), to, str(path))
    if not len(pictures):
        raise CapsjaxError(f"{path} holds no images. Name image files, or a folder of them.")
    if isinstance(pictures, np.ndarray):
        return [f"{path}[{row}]" for row in range(len(pictures))], pictures
    return [str(file) for file in pictures], pictures


def _images_in(path: Path) -> np.ndarray:
    arrays = load_arrays(path)
    keys = [key for key, array in arrays.items() if array.ndim > 2] or list(arrays)
    if len(keys) > 1:
        keys = [key for key in keys if key.lower() in ("x_test", "test_images")]
    if len(keys) != 1:
        raise CapsjaxError(
            f"{path} has the keys {listing(arrays)}. Save the images alone, or as x_test."
        )
    return arrays[keys[0]]
