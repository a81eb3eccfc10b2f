"""Lists the signals of one table, or of one for each split, as in the UCR archive."""

from pathlib import Path

import numpy as np

from capsjax.data.examples import SPLITS, ExampleTable
from capsjax.data.formats.ts import read_ts
from capsjax.data.layouts.names import split_and_rest
from capsjax.data.layouts.tree import Folder
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.labels import decide_task, label_in
from capsjax.data.planner.tables import list_table
from capsjax.errors import CapsjaxError, listing, warn


def list_signals(path: Path, found: Findings) -> ExampleTable:
    if path.is_dir():
        table = _list_splits(path, found)
    else:
        split, rest = split_and_rest(path.stem)
        beside = (x for x in Folder(path.parent).other_files if x.suffix == path.suffix)
        test = next((x for x in beside if split_and_rest(x.stem) == ("test", rest)), None)
        if test and split == "train" and not found.earlier:
            warn(f"Not reading {test.name}. To test on it, name the folder {path.parent}.")
        table = _list_file(path, found)
    found.decide("data", f"the signals in {path}")
    return table


def _list_splits(folder: Path, found: Findings) -> ExampleTable:
    files = Folder(folder).other_files
    tables = [x for x in files if x.suffix.lower() in found.suffixes and split_and_rest(x.stem)[0]]
    # The archives publish each split in several formats. Only the .ts files have all channels.
    tables = [x for x in tables if x.suffix.lower() == ".ts"] or tables
    splits = {split_and_rest(x.stem)[0]: x for x in tables}
    if "train" not in splits or len(splits) < len(tables):
        raise CapsjaxError(
            f"{folder} must hold one table for each split, such as NAME_TRAIN.tsv and "
            f"NAME_TEST.tsv, and has {listing(x.name for x in tables) or 'none'}. Name such a "
            "folder, or one file."
        )
    found.skipped.add("what lies beside the tables", (x for x in files if x not in tables))
    each = {split: _list_file(splits[split], found) for split in SPLITS if split in splits}
    for split, own in each.items():
        if set(own["split"]) != {"train"}:
            raise CapsjaxError(f"{splits[split]} has splits of its own. Name that file alone.")
    return ExampleTable.joined([x.set(split=split) for split, x in each.items()])


def _list_file(file: Path, found: Findings) -> ExampleTable:
    if file.suffix.lower() != ".ts":
        return list_table(file, found)
    signals, labels, regresses = read_ts(file)
    if not labels:
        raise CapsjaxError(f"{file} has no labels, so only predict reads it. Name another file.")
    found.opener.bundles[file] = {"": signals}
    found.opener.kind = found.opener.kind._replace(channels=signals.shape[2])
    found.task = found.keys.task or ("regression" if regresses else "classification")
    rows = {"path": str(file), "row": np.arange(len(labels)).astype(str), "split": "train"}
    return decide_task(ExampleTable.of(rows | {"label": list(map(label_in, labels))}), found)
