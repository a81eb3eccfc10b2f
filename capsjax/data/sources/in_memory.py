"""Pictures to predict on that a program passes: arrays, Pillow images, or a list of paths."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsjax.data.image_files import from_pillow
from capsjax.data.preprocess import Preprocessing
from capsjax.data.source import Expected, Picture, Pictures
from capsjax.data.sources.pixel_arrays import check_batch, check_images


def pictures_in(images: Any, expected: Expected) -> Pictures:
    """Takes a batch, or a list of paths, Pillow images or arrays."""
    if isinstance(images, Image.Image):
        images = [images]
    if isinstance(images, list | tuple):
        return [_one(image, expected) for image in images]
    return check_batch(np.asarray(images), "The array of images", expected)


def expected_by(to: Preprocessing, task: str | None = None) -> Expected:
    return Expected(task, bool(to.signal_length), to.channels, volumes=bool(to.depth))


def _one(image: Any, expected: Expected) -> Picture:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        if image.mode.startswith("I"):
            return from_pillow(image).astype(np.int32)
        image = from_pillow(image)
    return check_images(np.asarray(image)[None], "An image of the list", expected)[0]
