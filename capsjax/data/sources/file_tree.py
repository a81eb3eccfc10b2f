"""Lists the images in a tree of folders, and keeps account of whatever is passed over."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from PIL import Image

from capsjax.data.image_files import REMEDIES
from capsjax.data.volume_files import is_volume
from capsjax.errors import listing, warn

# What macOS, Windows, Python and network drives leave behind.
_LITTER = {
    "__macosx",
    "__pycache__",
    "$recycle.bin",
    "system volume information",
    "@eadir",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "icon\r",
}
_NOT_PICTURES = {".pdf", ".eps", ".ps", ".h5", ".hdf", ".mpg", ".mpeg"}  # though Pillow knows them
_SHORTCUTS = (".lnk", ".url", ".webloc")  # only a desktop can follow these


def visible(names: Iterable[str]) -> list[str]:
    """Sorts names, and leaves out hidden entries and litter."""
    return sorted(
        name
        for name in names
        if not name.startswith(".")
        and name.lower() not in _LITTER
        and not name.endswith("Zone.Identifier")
    )


def is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    known = suffix in Image.registered_extensions() and suffix not in _NOT_PICTURES
    return known or suffix in REMEDIES


class Skipped:
    """The paths that a reader has passed over, under the words that describe them."""

    def __init__(self) -> None:
        self.paths: dict[str, list[Path]] = {}

    def add(self, what: str, paths: Iterable[Path]) -> None:
        for path in paths:
            self.paths.setdefault(what, []).append(path)


@contextmanager
def reporting() -> Iterator[Skipped]:
    """Ends with one warning for each kind of thing skipped, which may also explain an error."""
    skipped = Skipped()
    try:
        yield skipped
    finally:
        for what, paths in skipped.paths.items():
            # A file is one of many, but each folder may be a whole class or split.
            most = 10 if os.path.isdir(paths[0]) else 3
            warn(f"Skipping {what}: {listing(dict.fromkeys(paths), most)}.")


class Folder:
    """A folder, which is listed when first asked. Links are followed unless they lead in a loop.

    With `volumes`, its images are its NIfTI files.
    """

    def __init__(self, path: Path, volumes: bool = False, above: tuple[Path, ...] = ()) -> None:
        self.path, self.name, self.volumes = path, path.name, volumes
        self._trail = (*above, Path(os.path.realpath(path)))

    @cached_property
    def _entries(self) -> dict[str, list[Path]]:
        with os.scandir(self.path) as scan:
            entries = {entry.name: entry for entry in scan}
        kinds: dict[str, list[Path]] = {}
        for name in visible(entries):
            kinds.setdefault(self._kind_of(entries[name]), []).append(self.path / name)
        return kinds

    def _kind_of(self, entry: os.DirEntry) -> str:
        if entry.is_symlink():
            if not os.path.exists(entry):
                return "broken links"
            target = os.path.realpath(entry)
            if entry.is_dir() and any(folder.is_relative_to(target) for folder in self._trail):
                return "links that lead back to a folder above them"
        if entry.is_dir():
            return "folders"
        if (is_volume if self.volumes else is_image)(Path(entry.name)):
            return "images"
        if entry.name.lower().endswith(_SHORTCUTS):
            return "shortcuts (put what they point to in their place)"
        return "files without an image suffix"

    @cached_property
    def folders(self) -> list["Folder"]:
        return [
            Folder(path, self.volumes, self._trail) for path in self._entries.get("folders", [])
        ]

    @property
    def images(self) -> list[Path]:
        return self._entries.get("images", [])

    @property
    def other_files(self) -> list[Path]:
        return self._entries.get("files without an image suffix", [])

    def walk(self) -> Iterator["Folder"]:
        """Gives this folder and all below it, in a fixed order."""
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def has_images(self) -> bool:
        return any(folder.images for folder in self.walk())

    def note_others(self, skipped: Skipped) -> None:
        """Notes the entries that are neither images nor folders."""
        for kind, paths in self._entries.items():
            if kind not in ("images", "folders"):
                skipped.add(kind, paths)


def image_files(path: Path, volumes: bool = False) -> list[Path]:
    """Gives every image at any depth, in a fixed order. Other visible files get a warning."""
    folders = list(Folder(path, volumes).walk())
    with reporting() as skipped:
        for folder in folders:
            folder.note_others(skipped)
    return [image for folder in folders for image in folder.images]
