"""Lists the examples of a path, of a published set or of a program's arrays, as they are given."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from capsjax.data.examples import EXAMPLES, ExampleTable
from capsjax.data.formats.cifar import ARCHIVE
from capsjax.data.formats.idx import find_idx
from capsjax.data.formats.images import warn_of_frames
from capsjax.data.formats.table import TABLES
from capsjax.data.formats.zip import unpacked
from capsjax.data.layouts.names import split_and_rest, split_of
from capsjax.data.layouts.scene import list_scene
from capsjax.data.layouts.tree import Folder, is_volume_file, visible
from capsjax.data.opening import IN_PYTHON
from capsjax.data.planner.arrays import bundle_of, list_arrays
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.folders import list_folder
from capsjax.data.planner.mask_pairs import in_tiles, with_turns
from capsjax.data.planner.rows import list_own_table, refuse_repeats
from capsjax.data.planner.signal_files import list_signals
from capsjax.data.planner.tables import is_labelled_list, list_table
from capsjax.errors import CapsjaxError, listing, setting, warn

OF_ARRAYS = ".npz", ".npy"


def list_examples(data: Any, found: Findings) -> ExampleTable:
    """Takes a path, arrays, or None for the set that `data.name` names.

    It leaves `found.opener` at the root of the table's paths.
    """
    opener, keys, root = found.opener, found.keys, None
    if isinstance(data, str | os.PathLike):
        root, home, inner = places_of(data, found)
        table = _list_path(inner, found)
        found.decide("data", found.reasons["data"].replace(str(home), str(root)))
    elif data is not None:
        opener.bundles[Path(IN_PYTHON)] = bundle_of(data, keys.signals)
        table = list_arrays(Path(IN_PYTHON), found)
        found.decide("data", "arrays given in Python")
    else:
        table = _list_named(keys.name, found)
    if not len(table.used()):
        raise CapsjaxError(f"Found no labelled images among {found.reasons['data']}. Add some.")
    if found.task == "segmentation":
        table = with_turns(table, found)
        is_one = len(table.used("train")) == 1 and not keys.volumes
        if is_one and (not found.earlier or found.earlier.tile or table["tile"].any()):
            table = in_tiles(table, found)
    refuse_repeats(used := table.used())
    warn_of_frames(map(Path, used["path"][used["row"] == ""]))
    skipped = [{"path": str(x), "note": f"skipped: {what}"} for x, what in found.skipped.items()]
    table = ExampleTable.joined([table, ExampleTable.of_rows(skipped)])
    return _from_root(table, root, home, found) if root else table


def places_of(data: Any, found: Findings, labelled: bool = True) -> tuple[Path, Path, Path]:
    """Gives the path, where its files are, and what to read. They differ only for a .zip."""
    if not (root := Path(data).expanduser()).exists():
        raise CapsjaxError(f"{root} does not exist. Check the path to the data.")
    if root.suffix.lower() != ".zip" or root.is_dir():
        return root, root, root
    return root, (home := unpacked(root)), _inside_archive(home, found, labelled)


def _from_root(table: ExampleTable, root: Path, home: Path, found: Findings) -> ExampleTable:
    """Makes paths start at the data, or at its folder if it is a file that names others."""

    def relative(name: str) -> str:
        start = "" if home == Path() else os.path.join(home, "")
        return "." if name == str(home) else name.removeprefix(start).replace(os.sep, "/")

    named = {x for name in (*table.names("path"), "mask", "fov") for x in table[name]} - {""}
    if root == home and root.is_file() and not all(Path(x).is_relative_to(root) for x in named):
        root = home = root.parent
    tables = {relative(name): x for name, x in found.opener.tables.items()}
    found.opener, found.fields["folder"] = found.opener.at(root, tables=tables), str(root)
    return table.with_paths(relative)


def warn_of_skipped(found: Findings) -> None:
    kinds = defaultdict(list)
    for path, what in found.skipped.items():
        kinds[what].append(path)
    for what, paths in kinds.items():
        # A file is one of many, but each folder may be a whole class or split.
        warn(f"Skipping {what}: {listing(paths, 10 if os.path.isdir(paths[0]) else 3)}.")


def _list_named(name: str | None, found: Findings) -> ExampleTable:
    keys = found.keys
    if name is None:
        raise CapsjaxError(
            f"No data is named. Set {setting('data.path')} to a folder, .zip, .npz or .csv, or "
            f"{setting('data.name')} to a tensorflow-datasets name."
        )
    if keys.signals or keys.volumes:
        key = "data.signals" if keys.signals else "data.volumes"
        raise CapsjaxError(f"{name} holds images. Unset {setting(key)}.")
    found.opener.dataset, found.opener.stereo = name, keys.stereo
    keys.task = keys.task or "classification"
    table, about = list_arrays(Path(name), found), f"{name} from tensorflow-datasets"
    if name == "mnist_sample":
        about = "a sample of MNIST, not the full data set"
    found.decide("data", about, dataset=name, stereo=keys.stereo)
    return table


def _inside_archive(folder: Path, found: Findings, labelled: bool) -> Path:
    """Gives an unpacked archive's one list of images, or its one data file, or else its folder."""
    paths = [folder / name for name in visible(os.listdir(folder))]
    if len(paths) == 1 and paths[0].is_dir() and not split_of(paths[0].name):
        inner = _inside_archive(paths[0], found, labelled)
        return inner if inner.is_file() or found.keys.signals or find_idx(inner) else folder
    # In an archive, a .txt is more likely a readme than a table.
    files = [x for x in paths if x.suffix.lower() in (".csv", ".tsv", ".ts", *OF_ARRAYS)]
    if Folder(folder, found.keys.volumes).has_images():
        tables = (x for x in files if labelled and x.suffix.lower() in TABLES)
        files = [x for x in tables if is_labelled_list(x, found)]
        if len(files) > 1:  # as Kaggle puts sample_submission.csv beside train.csv
            files = [x for x in files if split_and_rest(x.stem)[0] == "train"]
    elif len(files) == 1:
        found.skipped.add(f"what lies beside {files[0].name}", (x for x in paths if x != files[0]))
    elif files and not (found.keys.signals and labelled):
        raise CapsjaxError(
            f"The archive holds {listing(x.name for x in files)}. Unpack it, and name one of them."
        )
    return files[0] if len(files) == 1 else folder


def _list_path(path: Path, found: Findings) -> ExampleTable:
    keys, suffix = found.keys, "" if path.is_dir() else path.suffix.lower()
    own = path / EXAMPLES if path.is_dir() else path
    if own.name == EXAMPLES and own.is_file() and (table := list_own_table(own, found)):
        return table
    if keys.signals and suffix in (*TABLES, ".ts", ""):
        return list_signals(path, found)
    if suffix in TABLES:
        return list_table(path, found)
    roles = ["path", "label", "split"] + ([] if suffix in OF_ARRAYS else ["group"])
    given = [f"data.{x}_column" for x in roles if getattr(keys, f"{x}_column") not in (None, NONE)]
    if given and not found.earlier:
        named = listing(map(setting, given))
        raise CapsjaxError(f"Cannot use {named}, since {path} is no CSV file. Leave that out.")
    may_be_scene = keys.task in (None, "segmentation") and not (keys.signals or keys.volumes)
    if may_be_scene and suffix in ("", ".mat", ".npz") and (row := list_scene(path, found.opener)):
        found.task, found.reasons["data"] = "segmentation", f"the image and its map in {path}"
        return ExampleTable.of_rows([row | {"split": "train"}])
    if not suffix and find_idx(path):
        found.skipped.add("what lies beside the IDX files", (x.path for x in Folder(path).folders))
        found.decide("data", f"IDX files in {path}")
    elif suffix in OF_ARRAYS or path.name.removesuffix(".gz") == ARCHIVE:
        found.decide("data", f"{'arrays' if suffix in OF_ARRAYS else 'CIFAR-10'} in {path}")
    elif path.is_dir():
        return list_folder(Folder(path, keys.volumes), found)
    elif suffix == ".ts" or (is_volume_file(path.name) and not keys.volumes):
        config = "signals" if suffix == ".ts" else "volumes"
        raise CapsjaxError(f"Cannot read {path}. Use configs/{config}.py.")
    else:
        raise CapsjaxError(
            f"{path} is no kind of data that capsjax reads. Name a folder of classes or of IDX "
            "files, an .npz, a .csv or a .zip. Unpack any other archive first."
        )
    return list_arrays(path, found)
