"""Lists the images in a tree of folders, and keeps account of whatever is passed over."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from PIL import Image

from capsjax.data.formats.images import REMEDIES
from capsjax.data.formats.volumes import NIFTI, OF_ITK, is_dicom
from capsjax.errors import CapsjaxError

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
DEEPEST = 150  # folders, which is far more than any data set has, and safe to recurse through
Row = dict[str, str]  # an example, as a layout lists it


def visible(names: Iterable[str]) -> list[str]:
    """Sorts names, and leaves out hidden entries and litter."""
    return sorted(
        name
        for name in names
        if not name.startswith(".")
        and name.lower() not in _LITTER
        and not name.endswith("Zone.Identifier")
    )


def is_image(name: str) -> bool:
    suffix = os.path.splitext(name)[1].lower()
    known = suffix in Image.registered_extensions() and suffix not in _NOT_PICTURES
    return known or suffix in REMEDIES


def is_volume_file(name: str) -> bool:
    return name.lower().endswith(NIFTI + OF_ITK)


class Skipped(dict[Path, str]):
    """The paths that a layout has passed over, and the words that describe each."""

    def add(self, what: str, paths: Iterable[Path]) -> None:
        self.update(dict.fromkeys(paths, what))


class Folder:
    """A folder, which is listed when first asked. Links are followed unless they lead in a loop.

    With `volumes`, its images are its files of volumes, and its folders of DICOM slices.
    """

    def __init__(self, path: Path, volumes: bool = False, above: tuple[Path, ...] = ()) -> None:
        self.path, self.name, self.volumes = path, path.name, volumes
        if len(above) > DEEPEST:
            raise CapsjaxError(f"{above[1]} is over {DEEPEST} folders deep. Move its images up.")
        self._trail = (*above, Path(os.path.realpath(path)))

    @cached_property
    def _entries(self) -> dict[str, list[Path]]:
        with os.scandir(self.path) as scan:
            entries = {entry.name: entry for entry in scan}
        kinds: dict[str, list[Path]] = {}
        for name in visible(entries):
            stem, _, suffix = name.removesuffix(".gz").rpartition(".")
            if suffix in ("raw", "zraw") and {f"{stem}.mhd", f"{stem}.nhdr"} & entries.keys():
                continue  # the voxels that belong to that header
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
            return "images" if self.volumes and is_series(Path(entry)) else "folders"
        if (is_volume_file if self.volumes else is_image)(entry.name):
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


def is_series(folder: Path) -> bool:
    """Tells whether a folder holds DICOM slices, and no further folders or volumes."""
    paths = [folder / name for name in visible(os.listdir(folder))]
    is_flat = all(x.is_file() and not is_volume_file(x.name) for x in paths)
    return is_flat and any(map(is_dicom, paths))
