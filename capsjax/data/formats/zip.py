"""Unpacks a zip file into the cache, once."""

import hashlib
import json
import lzma
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

import filelock

from capsjax.cache_folder import (
    CONTENT,
    ORIGIN,
    PRIVATE_FILE,
    PRIVATE_FOLDER,
    cache_folder,
    mark_used,
    origin_of,
    tidy_cache,
)
from capsjax.data.cache import file_origin
from capsjax.errors import CapsjaxError, listing, warn

LARGEST_UNPACKED = 20 * 10**9  # bytes. Where anything larger should lie is for its owner to choose.
_BLOCK = 4096  # bytes of the disk that even the smallest file takes
_BY_HAND = "Unpack it yourself, and name the folder."


def unpacked(path: Path) -> Path:
    """Gives the folder with the archive's contents, which is reused until the archive changes."""
    name, version = (hashlib.sha256(ascii(x).encode()).hexdigest()[:12] for x in file_origin(path))
    folder = cache_folder("archives") / f"{name}-{version}"
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            entries = _without_links(path, archive.infolist())
            lock = filelock.FileLock(folder.with_name(f"{name}.lock"), mode=PRIVATE_FILE)
            with lock:  # so that one process unpacks
                mark_used(folder)
                if origin_of(folder).get("listing") != _listing(folder / CONTENT):
                    for outdated in folder.parent.glob(f"{name}-*"):
                        shutil.rmtree(outdated)
                    _require_room(path, entries, folder.parent)
                    _extract(archive, entries, folder, path)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise CapsjaxError(f"{path} is damaged ({error}). Download or copy it again.") from None
    except UnicodeDecodeError:
        raise CapsjaxError(f"The names in {path} are not UTF-8. {_BY_HAND}") from None
    except RuntimeError:
        raise CapsjaxError(f"{path} has a password or a rare compression. {_BY_HAND}") from None
    except OSError as error:
        raise CapsjaxError(f"Cannot unpack {path} into the cache: {error}. {_BY_HAND}") from None
    return folder / CONTENT


def _listing(folder: Path) -> str:
    """Gives a text that changes if a file is removed, added or written, as by a disk cleaner."""
    found = ((x.relative_to(folder), x.stat()) for x in sorted(folder.rglob("*")) if x.is_file())
    files = [(str(name), x.st_size, x.st_mtime_ns) for name, x in found]
    return hashlib.sha256(ascii(files).encode()).hexdigest()


def _without_links(path: Path, entries: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    if links := [x.filename for x in entries if stat.S_ISLNK(x.external_attr >> 16)]:
        warn(f"Skipping the links in {path}: {listing(links, 3)}.")
    return [x for x in entries if not stat.S_ISLNK(x.external_attr >> 16)]


def _size(entries: list[zipfile.ZipInfo]) -> int:
    return sum(max(x.file_size, _BLOCK) for x in entries)


def _require_room(path: Path, entries: list[zipfile.ZipInfo], cache: Path) -> None:
    """Trusts the sizes that the archive states, since `zipfile` reads no further than them."""
    size = _size(entries)
    needs = f"{path} unpacks to {size / 1e9:,.1f} GB"
    if size > LARGEST_UNPACKED:
        raise CapsjaxError(f"{needs}, over the limit of {LARGEST_UNPACKED / 1e9:g} GB. {_BY_HAND}")
    tidy_cache(size)
    if size > (free := shutil.disk_usage(cache).free):
        raise CapsjaxError(
            f"{needs}, and {free / 1e9:,.1f} GB is free in {cache}. "
            "Free some space, or set XDG_CACHE_HOME to another disk."
        )


def _extract(
    archive: zipfile.ZipFile, entries: list[zipfile.ZipInfo], folder: Path, path: Path
) -> None:
    """Fills a draft, which gets the folder's name only once it is whole."""
    draft = folder.with_suffix(".tmp")
    try:
        draft.mkdir(PRIVATE_FOLDER)
        (draft / CONTENT).mkdir()
        for entry in entries:
            entry.filename = entry.filename.replace("\\", "/")  # as PowerShell writes them
            archive.extract(entry, draft / CONTENT)
        origin = {"path": file_origin(path)[0], "bytes": _size(entries)}
        (draft / ORIGIN).write_text(json.dumps(origin | {"listing": _listing(draft / CONTENT)}))
        for file in draft.rglob("*"):
            file.chmod(PRIVATE_FOLDER if file.is_dir() else PRIVATE_FILE)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
