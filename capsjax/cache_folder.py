"""The folder for whatever capsjax can make again. It is private, bounded, and safe to delete.

An entry is a file or a folder in one of its subfolders. Its time says when it was last used.
"""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from capsjax.errors import CapsjaxError

PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600  # since the cache holds copies of users' images
KINDS = "archives", "examples", "programs"
LIMIT_VARIABLE, LIMIT_GB = "CAPSJAX_CACHE_GB", 30  # room for the largest archive and its examples
KEPT_SECONDS = 30 * 24 * 3600  # a month, after which a study has most likely ended
IN_USE_SECONDS = 600  # within which another process may still be loading an entry
CONTENT, ORIGIN = "content", "origin.json"  # an unpacked archive's files, and what they are from


def cache_folder(kind: str) -> Path:
    top = platformdirs.user_cache_path("capsjax").expanduser()
    with suppress(OSError):  # which shows once something is written there
        (top / kind).mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        top.chmod(PRIVATE_FOLDER)
    return top / kind


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def tidy_cache(room: int = 0) -> None:
    """Removes the entries that are stale, and then the oldest, until `room` more bytes fit."""
    try:
        left = float(os.environ.get(LIMIT_VARIABLE, LIMIT_GB)) * 1e9 - room
    except ValueError:
        raise CapsjaxError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 30.") from None
    entries = []
    for entry in (x for kind in KINDS for x in cache_folder(kind).glob("*") if x.suffix != ".lock"):
        with suppress(OSError):  # another process has removed it
            entries.append((time.time() - entry.stat().st_mtime, _size(entry), entry))
    for age, size, entry in sorted(entries):
        left -= size
        if age > KEPT_SECONDS or _is_orphan(entry) or (left < 0 and age > IN_USE_SECONDS):
            left += size
            with suppress(OSError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def _size(entry: Path) -> int:
    if not entry.is_dir():
        return entry.stat().st_size
    return origin_of(entry).get("bytes") or sum(x.stat().st_size for x in entry.rglob("*"))


def origin_of(entry: Path) -> dict[str, Any]:
    """Gives an unpacked archive's "path", its "bytes", and the "listing" that checks its files."""
    try:
        return dict(json.loads((entry / ORIGIN).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _is_orphan(entry: Path) -> bool:
    """Tells whether it was unpacked from an archive that has since been deleted."""
    return entry.is_dir() and not os.path.exists(origin_of(entry).get("path", entry))
