"""Finds the image files that the rows of a table name."""

import functools
from collections.abc import Iterator
from pathlib import Path

from capsjax.data.sources.columns import Table
from capsjax.data.sources.file_tree import Folder
from capsjax.data.sources.headers import is_file
from capsjax.data.sources.masks import holds_masks
from capsjax.data.sources.split_names import split_and_rest
from capsjax.data.volume_files import stem_of
from capsjax.errors import CapsjaxError, listing

# How far below the table a bare name is sought: as far as train/train/CLASS, and no whole disk.
_DEPTH = 3


def listed_files(table: Table, volumes: bool, role: str = "path") -> list[Path]:
    """Gives each row's file. Its cell may lack the suffix, and all the cells may lack a folder."""
    home, cells = table.path.parent, table.column(role)

    @functools.cache
    def by_name(folder: Path, depth: int) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for file in _images(Folder(folder, volumes), depth) if folder.is_dir() else ():
            for name in (file.name, stem_of(file)):
                index.setdefault(name, []).append(file)
        return index

    def in_place(cell: str) -> list[Path]:
        path = home / cell.replace("\\", "/")
        if is_file(table.path, cell):
            return [path]
        try:
            return by_name(path.parent, 0).get(path.name, []) if cell else []
        except OSError:  # the cell is too long to be a path
            return []

    def among_masks(file: Path) -> bool:
        return any(map(holds_masks, file.relative_to(home).parts[:-1]))

    def anywhere(cell: str) -> list[Path]:
        files, split = by_name(home, _DEPTH).get(cell, []), split_and_rest(table.path.stem)[0]
        if "mask" in table.roles:  # an image and its mask may have one name
            files = [x for x in files if among_masks(x) == (role == "mask")] or files
        tops = [split_and_rest(file.relative_to(home).parts[0])[0] for file in files]
        return [x for x, top in zip(files, tops, strict=True) if split and top == split] or files

    # One way serves all rows, so that a missing file is never replaced by a namesake elsewhere.
    find = in_place if any(map(in_place, cells)) else anywhere
    return [_only(f"{table.line(row)} names {x!r}", find(x)) for row, x in enumerate(cells)]


def _images(folder: Folder, depth: int) -> Iterator[Path]:
    yield from folder.images
    for below in folder.folders if depth else ():
        yield from _images(below, depth - 1)


def _only(where: str, files: list[Path]) -> Path:
    if not files:
        raise CapsjaxError(
            f"{where}, which is not a file. Paths are absolute, or relative to the CSV's folder."
        )
    if len(files) > 1:
        raise CapsjaxError(
            f"{where}, which could be any of {listing(files, 3)}. Write its folder and suffix too."
        )
    return files[0]
