"""Prepares a part's pictures once: into memory, or if there are too many, into the cache."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsjax.data import cache
from capsjax.data.examples import Identity, Originals, Stored, digests_of, in_pieces
from capsjax.data.preprocess import Preprocessing, is_prepared, prepare, prepared_pieces
from capsjax.data.source import Part
from capsjax.data.tiff_files import channel_files

METHOD = 2  # raise it when the same file is to give other pixels, so that older entries lapse


def is_large(count: int, to: Preprocessing) -> bool:
    return count * math.prod(to.shape) * to.dtype.itemsize > cache.LARGEST_IN_MEMORY


def store(
    part: Part,
    labels: np.ndarray,
    to: Preprocessing,
    on_disk: bool,
    ready: np.ndarray | None = None,
) -> Stored:
    """Gives a part as examples. `ready` holds its prepared images, if they are at hand."""
    identity = Identity(part.ids, part.groups)
    originals = Originals(part.pictures, part.labels)
    if not on_disk:
        images = prepare(part.pictures, to) if ready is None else np.ascontiguousarray(ready)
        return replace(Stored.of(images, labels, identity), originals=originals)
    origin, version = part.origin or _origin_of(part, to)
    origin, version = f"{origin} at {to.shape}", f"{version} {to} {METHOD}"
    images, runs = np.empty(0), list(in_pieces(len(part), to.shape))
    if is_prepared(part.pictures, to):
        images = np.asarray(part.pictures)
    else:
        pieces: Iterable = prepared_pieces(part.pictures, to)
        if ready is not None:
            pieces = (ready[rows] for rows in runs)
        images = cache.cached_array(origin, version, (len(part), *to.shape), to.dtype.str, pieces)
    pieces = (digests_of(images[rows]) for rows in runs)
    digests = cache.cached_array(f"digests of {origin}", version, (len(part),), "<u8", pieces)
    return Stored(
        images, np.arange(len(part)), labels, np.array(digests), identity, None, originals
    )


def file_origin(path: Path) -> tuple[str, str]:
    """Says where a file is, and gives a text that changes whenever it is written."""
    status = path.stat()
    return os.path.abspath(path), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _origin_of(part: Part, to: Preprocessing) -> tuple[str, str]:
    """Knows files by their names and times, and arrays by their content."""
    digest, first = hashlib.sha256(), part.pictures[0]
    for x in part.pictures:
        name: object
        if isinstance(x, Path):
            name = list(map(file_origin, channel_files(x) if to.pages == "files" else [x]))
        else:
            name = x.shape, x.dtype, digests_of(x[None])[0]
        digest.update(ascii(name).encode())
    place = file_origin(first)[0] if isinstance(first, Path) else digest.hexdigest()
    return place, digest.hexdigest()
