"""Opens the pictures and masks that a table of examples names."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.cache import file_origin
from capsjax.data.examples import ExampleTable, codes_of
from capsjax.data.formats.arrays import read_mat, read_npz
from capsjax.data.formats.cifar import ARCHIVE, read_cifar10
from capsjax.data.formats.idx import find_idx, read_idx
from capsjax.data.formats.images import Decoding
from capsjax.data.formats.masks import OUTSIDE, MaskFile, read_mask
from capsjax.data.formats.named import read_named
from capsjax.data.formats.table import Parsing, read_values
from capsjax.data.formats.ts import read_ts
from capsjax.data.formats.zip import unpacked
from capsjax.data.pictures import Channels, Chosen, Part, Picture, Pictures
from capsjax.data.preprocess import Preprocessing
from capsjax.data.shapes import Kind, check_images, check_masks
from capsjax.data.stored import Stored
from capsjax.data.storing import Origin, is_large, store
from capsjax.errors import CapsjaxError, listing

IN_PYTHON = "arrays"  # stands for a file, in the paths of arrays that a program has given


@dataclass
class Opener:
    """A path leads to an image or a volume, to a table, or into a file of arrays: x.npz/x_train.

    Attributes:
      root: where paths start. It may be a folder, a .zip, or the one file that holds everything.
      tables, tile, dataset, stereo: as in the plan.
      bundles: the arrays of each file that has been opened.
    """

    root: Path = Path()
    kind: Kind = field(default_factory=Kind)
    how: Decoding = field(default_factory=Decoding)
    tables: dict[str, Parsing] = field(default_factory=dict)
    tile: int | None = None
    dataset: str | None = None
    stereo: bool = False
    bundles: dict[Path, dict[str, Any]] = field(default_factory=dict)
    _home: Path | None = None
    _arrays: dict[str, Pictures] = field(default_factory=dict)
    _loaded: dict[Preprocessing, list[tuple[np.ndarray, Stored]]] = field(default_factory=dict)

    def file(self, name: str) -> Path:
        if self._home is None:
            is_zip = self.root.suffix.lower() == ".zip" and self.root.is_file()
            self._home = unpacked(self.root) if is_zip else self.root
        path = self._home / name
        return Path(os.path.normpath(path)) if name[:2] == ".." and not path.exists() else path

    def exists(self, name: str, has_rows: bool) -> bool:
        path = self.file(name)
        return bool(self._holder(path)) if has_rows else os.path.exists(path)

    def bundle(self, path: Path) -> dict[str, Any]:
        if path not in self.bundles:
            self.bundles[path] = self.read(path)
        return self.bundles[path]

    def read(self, path: Path) -> dict[str, Any]:
        """Gives a file's arrays by name. A table has just one, whose name is empty."""
        if self.dataset:
            return read_named(self.dataset, self.stereo)
        if how := next((x for name, x in self.tables.items() if self.file(name) == path), None):
            return {"": read_values(path, how, self.kind.signals)}
        if path.is_dir():
            return read_idx(find_idx(path))
        if path.name.removesuffix(".gz") == ARCHIVE:
            return read_cifar10(path)
        if path.suffix.lower() == ".ts":
            return {"": read_ts(path)[0]}
        return read_mat(path) if path.suffix.lower() == ".mat" else read_npz(path)

    def _holder(self, path: Path) -> Path | None:
        for x in (path, path.parent):
            if x in self.bundles or (self.dataset and x == Path(self.dataset)):
                return x
        is_idx = path.name[:2] == "x_" and find_idx(path.parent)
        return path if path.is_file() else path.parent if path.parent.is_file() or is_idx else None

    def array(self, name: str) -> Any:
        path = self.file(name)
        arrays = self.bundle(holder) if (holder := self._holder(path)) else {}
        if (member := "" if holder == path else path.name) not in arrays:
            raise CapsjaxError(f"Cannot find {path} among {listing(arrays) or 'the files'}.")
        return arrays[member]

    def batch(self, name: str) -> Pictures:
        """Gives all the pictures of an array."""
        if name not in self._arrays:
            x, where = self.array(name), str(self.file(name))
            self._arrays[name] = check_images(x, where, self.kind) if hasattr(x, "shape") else x
        return self._arrays[name]

    def pictures(self, table: ExampleTable) -> Pictures:
        names, rows, tiles = table["path"], table["row"], table["tile"]
        if len(table) and rows.all() and not tiles.any() and (names == names[0]).all():
            return Chosen(self.batch(names[0]), rows.astype(int))
        cells = zip(rows, tiles, *(table[x] for x in table.names("path")), strict=True)
        pictures = [self._picture(row, tile, own) for row, tile, *own in cells]
        return np.array(pictures) if len(table) and tiles.all() else pictures

    def _picture(self, row: str, tile: str, names: list[str]) -> Picture:
        if tile:
            if (key := f"padded {names[0]}") not in self._arrays:
                whole = self.large_image(row, names)
                pads = [(0, -side % (self.tile or 1)) for side in whole.shape[:2]]
                self._arrays[key] = np.pad(whole, [*pads, (0, 0)], "symmetric")
            return np.asarray(self._arrays[key])[self._place(tile)]
        if row:
            return self.batch(names[0])[int(row)]
        files = tuple(self.file(name) for name in names if name)
        return Channels(files) if len(files) > 1 else files[0]

    def large_image(self, row: str, names: list[str]) -> np.ndarray:
        """Gives the image from which tiles are cut, which may be a whole array."""
        if row or self.file(names[0]).exists():
            return self.how.pixels(self._picture(row, "", names))
        cube = self.array(names[0])
        return check_images(cube[None], names[0], Kind(channels=cube.shape[2]))[0]

    def _place(self, tile: str) -> tuple[slice, ...]:
        return tuple(slice(int(x), int(x) + (self.tile or 0)) for x in tile.split("x"))

    def masks(self, table: ExampleTable) -> np.ndarray:
        """Gives a `MaskFile` or an array for each example."""
        known: dict[str, np.ndarray] = {}

        def mask(path: str, name: str, row: str, tile: str, view: str, turn: str) -> Any:
            if tile:
                if (key := f"whole {name}") not in known:
                    codes = read_mask(mask(path, name, row, "", view, turn)).codes.astype(np.int64)
                    known[key] = np.pad(codes, (0, self.tile or 0), constant_values=OUTSIDE)
                return known[key][self._place(tile)]
            if row and name not in known:
                where, like = str(self.file(name)), np.asarray(self.batch(path))
                known[name] = check_masks(self.array(name), like, where)
            if row:
                return known[name][int(row)]
            if not self.file(name).exists():  # the map of one large image
                return check_masks(x := self.array(name)[None], x, str(self.file(name)))[0]
            field_of_view = MaskFile(self.file(view), int(turn or 1)) if view else None
            return MaskFile(self.file(name), int(turn or 1), field_of_view)

        columns = (table[x] for x in ("path", "mask", "row", "tile", "fov", "mask_turn"))
        return np.fromiter(map(mask, *columns), object, len(table))

    def part(self, table: ExampleTable, task: str) -> Part:
        """An example without a group is a group of its own, unless most examples have none."""
        groups, ids = None, table.ids
        if 2 * np.count_nonzero(named := table["group"]) > len(table):
            groups = np.where(named == "", ids.astype(str), named).astype(str)
        if task == "segmentation":
            return Part(self.pictures(table), self.masks(table), ids, groups, task)
        labels = np.stack([table[name] for name in table.names("label")], 1)
        return Part(self.pictures(table), labels, ids, groups, task)

    def blocks(self, table: ExampleTable) -> list[ExampleTable]:
        """Parts a table into the rows of each array, and all others."""
        in_array = (table["row"] != "") | (table["tile"] != "")
        codes = codes_of(np.where(in_array, table["path"], ""))
        return [table.take(codes == code) for code in np.unique(codes)]

    def load(self, table: ExampleTable, to: Preprocessing) -> list[tuple[np.ndarray, Stored]]:
        """Prepares each block, and gives it with its places. It keeps them for later calls."""
        known = self._loaded.get(to)
        if not known or not np.isin(table.places, np.concatenate([x for x, _ in known])).all():
            self._loaded, known, large = {}, [], is_large(len(table), to)
            for x in self.blocks(table):
                known.append((x.places, store(self.pictures(x), to, large, self._origin(x))))
            self._loaded = {to: known}
        return known

    def stored(self, table: ExampleTable, to: Preprocessing) -> Stored:
        """Gives some of the examples that `load` has prepared, without labels."""
        for places, stored in self._loaded.get(to, []):
            if np.isin(table.places, places).all():
                return stored.subset(np.searchsorted(places, table.places))
        return store(self.pictures(table), to)

    def _origin(self, block: ExampleTable) -> Origin | None:
        name, path = block["path"][0], self.file(block["path"][0])
        if not block["row"][0] or block["tile"][0]:
            return None
        if (holder := self._holder(path)) and holder.is_file():
            place, version = file_origin(holder)
            return f"{path.name} in {place}", f"{version} {self.tables.get(name)}"
        return getattr(self.array(name), "origin", None)

    def at(self, root: Path, **changes: Any) -> "Opener":
        return replace(self, root=root, _home=None, _arrays={}, _loaded={}, **changes)
