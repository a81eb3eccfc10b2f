"""Unpacks a zip file into the cache, once."""

import hashlib
import lzma
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

import filelock

from capsjax.data.sources.file_tree import Folder, visible
from capsjax.data.storing import file_origin
from capsjax.errors import CapsjaxError, listing, warn
from capsjax.files import cache_folder

LARGEST_UNPACKED = 20 * 10**9  # bytes. Where anything larger should lie is for its owner to choose.
_BLOCK = 4096  # bytes of the disk that even the smallest file takes
_BY_HAND = "Unpack it yourself, and name the folder."


def unpacked(path: Path) -> Path:
    """Gives the folder with the archive's contents, which is reused until the archive changes."""
    name, version = (hashlib.sha256(ascii(x).encode()).hexdigest()[:12] for x in file_origin(path))
    folder = cache_folder() / "archives" / f"{name}-{version}"
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            entries = _without_links(path, archive.infolist())
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder.with_name(f"{name}.lock")):  # so that one process unpacks
                if not folder.exists():
                    for outdated in folder.parent.glob(f"{name}-*"):
                        shutil.rmtree(outdated)
                    _require_room(path, entries, folder.parent)
                    _extract(archive, entries, folder)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise CapsjaxError(f"{path} is damaged ({error}). Download or copy it again.") from None
    except UnicodeDecodeError:
        raise CapsjaxError(f"The names in {path} are not UTF-8. {_BY_HAND}") from None
    except RuntimeError:
        raise CapsjaxError(f"{path} has a password or a rare compression. {_BY_HAND}") from None
    except OSError as error:
        raise CapsjaxError(f"Cannot unpack {path} into the cache: {error}. {_BY_HAND}") from None
    return folder


def top_of(folder: Path) -> tuple[Path, list[Path]]:
    """Gives the first level of an unpacked archive with more than a folder, and its files."""
    paths = [folder / name for name in visible(x.name for x in folder.iterdir())]
    if len(paths) == 1 and Folder(folder).folders:
        return top_of(paths[0])
    return folder, [path for path in paths if path.is_file()]


def _without_links(path: Path, entries: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    if links := [x.filename for x in entries if stat.S_ISLNK(x.external_attr >> 16)]:
        warn(f"Skipping the links in {path}: {listing(links, 3)}.")
    return [x for x in entries if not stat.S_ISLNK(x.external_attr >> 16)]


def _require_room(path: Path, entries: list[zipfile.ZipInfo], cache: Path) -> None:
    """Trusts the sizes that the archive states, since `zipfile` reads no further than them."""
    size, free = sum(max(x.file_size, _BLOCK) for x in entries), shutil.disk_usage(cache).free
    needs = f"{path} unpacks to {size / 1e9:,.1f} GB"
    if size > LARGEST_UNPACKED:
        raise CapsjaxError(f"{needs}, over the limit of {LARGEST_UNPACKED / 1e9:g} GB. {_BY_HAND}")
    if size > free:
        raise CapsjaxError(
            f"{needs}, and {free / 1e9:,.1f} GB is free in {cache}. "
            "Free some space, or set XDG_CACHE_HOME to another disk."
        )


def _extract(archive: zipfile.ZipFile, entries: list[zipfile.ZipInfo], folder: Path) -> None:
    """Fills a draft, which gets the folder's name only once it is whole."""
    draft = folder.with_suffix(".tmp")
    try:
        draft.mkdir()
        for entry in entries:
            entry.filename = entry.filename.replace("\\", "/")  # as PowerShell writes them
            archive.extract(entry, draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
