"""Prepares pictures once: into memory, or if there are too many, into the cache."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from capsjax.data import cache
from capsjax.data.formats.volumes import is_volume
from capsjax.data.pictures import Chosen, Part, Pictures, files_of
from capsjax.data.preprocess import Preprocessing, is_prepared, prepare, prepared_pieces
from capsjax.data.stored import Identity, Originals, Stored, digests_of, in_pieces

METHOD = 3  # raise it when the same file is to give other pixels, so that older entries lapse
Origin = tuple[str, str]  # where an array is from, and a text that changes with it


def is_large(count: int, to: Preprocessing) -> bool:
    return count * math.prod(to.shape) * to.dtype.itemsize > cache.LARGEST_IN_MEMORY


def store(
    pictures: Pictures, to: Preprocessing, on_disk: bool = False, origin: Origin | None = None
) -> Stored:
    """Gives examples without labels. `origin` is that of any array that they are chosen from."""
    rows = np.arange(len(pictures))
    if isinstance(pictures, Chosen) and is_prepared(pictures.pictures, to):  # so nothing is copied
        rows, pictures = pictures.rows, pictures.pictures
    if on_disk or is_large(len(pictures), to):
        images, digests = _cached(pictures, to, origin or _origin_of(pictures))
    else:
        digests = digests_of(images := prepare(pictures, to))
    return Stored(images, rows, rows, digests[rows], Identity(rows))


def _cached(pictures: Pictures, to: Preprocessing, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
    rows = pictures.rows.tobytes() if isinstance(pictures, Chosen) else b""
    how = f"{origin[1]} {hashlib.sha256(rows).hexdigest()} {to} {METHOD}"
    place, shape = f"{origin[0]} at {to.shape}", (len(pictures), *to.shape)
    if is_prepared(pictures, to):
        images = np.asarray(pictures)
    else:
        images = cache.cached_array(place, how, shape, to.dtype.str, prepared_pieces(pictures, to))
    pieces = (digests_of(images[x[0] : x[-1] + 1]) for x in in_pieces(len(images), to.shape))
    return images, np.array(
        cache.cached_array(f"digests of {place}", how, shape[:1], "<u8", pieces)
    )


def _origin_of(pictures: Pictures) -> Origin:
    """Knows files by their names and times, and arrays by their content."""
    digest = hashlib.sha256()
    for picture in pictures:
        name: object
        if files := files_of(picture):
            if is_volume(first := files[0]):  # whose voxels may lie in further files
                files += (*sorted(first.glob("*")), *first.parent.glob(f"{first.stem}.*raw*"))
            name = list(map(cache.file_origin, files))
        else:
            name = picture.shape, picture.dtype, digests_of(picture[None])[0]  # type: ignore[union-attr,index]
        digest.update(ascii(name).encode())
    places = [cache.file_origin(x)[0] for x in files_of(pictures[0])]
    return [*places, digest.hexdigest()][0], digest.hexdigest()


def labelled(stored: Stored, part: Part, labels: np.ndarray) -> Stored:
    """Gives prepared pictures the encoded `labels` of their part, and says where they are from."""
    identity, originals = Identity(part.ids, part.groups), Originals(part.pictures, part.labels)
    return replace(stored, labels=labels, identity=identity, originals=originals)
