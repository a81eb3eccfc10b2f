"""Gives an old run the table of examples that it lacks.

Such a run knows its data only by a fingerprint. So this lists the data in each way in which its
release may have read it, and takes the one whose fingerprint fits.
"""

import csv
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SEEN, SPLITS, ExampleTable, letters_of
from capsjax.data.formats.table import TABLES
from capsjax.data.opening import Opener
from capsjax.data.plan import Reading
from capsjax.data.planned import Planned
from capsjax.data.planner import as_listed
from capsjax.data.stored import Stored, in_pieces
from capsjax.errors import CapsjaxError, held_back, warn
from capsjax.runs.assemble import assemble
from capsjax.runs.folder import PREDICTIONS, RunFolder
from capsjax.runs.old_formats import format_1
from capsjax.runs.planning import keys_of, with_share
from capsjax.runs.seen import Trained, unseen

_TOTALS = r"(grand|sub)?totals?|sum|mean|average|avg|median|std|min|max|count|summe|somme|gesamt"


def read_as_then(folder: RunFolder, data: Any) -> Dataset:
    config = folder.config()
    record = folder.record()
    plan = folder.plan()
    held_out = folder.held_out()
    folds = config.data.folds
    for table, opener, reading in _listings(folder, data):
        split = _with_splits(table, held_out, folds) if len(table) == record.examples else None
        if not split:
            continue
        has_files = opener.root != Path() or (isinstance(data, str | Path) and not opener.dataset)
        folder_of_data = str(opener.root) if has_files else None
        reading = replace(reading, channel_names=plan.reading.channel_names)
        own = replace(plan, folder=folder_of_data, tables=opener.tables, reading=reading)
        with suppress(CapsjaxError, KeyError):  # a label that is none of the run's classes
            found = assemble(config, with_share(config, Planned(split, own, opener)))[0]
            if _fingerprint(record.first_format, found, table, folds) == record.fingerprint:
                return _without_seen(found, folder)
    raise CapsjaxError("The images or labels have changed.")


def _listings(folder: RunFolder, data: Any) -> Iterator[tuple[ExampleTable, Opener, Reading]]:
    config, first_format, plan = folder.config(), folder.record().first_format, folder.plan()
    if first_format == 1 and (listed := format_1.listed(data, plan)):
        yield listed
    keys = keys_of(config) | {key: x for key, x in asdict(plan.reading).items() if x is not None}
    ways: dict[str, Any] = {"task": [plan.task]}
    known: dict[str, Any] = {"totals_in": _totals}
    if plan.task == "multi_label":
        ways["task"] = "classification", plan.task
    if first_format < 3:
        keys["mask_orientation"], known = "upright", {"totals_in": lambda _: [], "suffixes": TABLES}
        ways["header"] = dict.fromkeys([keys["header"], False, True])
        ways["label_column"] = dict.fromkeys([keys["label_column"], "first", "last"])
    for way in itertools.product(*ways.values()):
        own = keys | dict(zip(ways, way, strict=True))
        try:
            with held_back():
                listed = as_listed(data, own, folder.opener(plan, Path()), **known)
        except CapsjaxError:
            continue
        yield listed


def _totals(lines: list[str]) -> list[int]:
    """Format 3 dropped any of the last ten rows that alone had a word such as Total or Max."""
    filled = [n for n, line in enumerate(lines, 1) if letters_of(line)]
    cells = {
        n: [letters_of(x) for x in re.split("[,;\t|]", lines[n - 1])] for n in filled[2:][-10:]
    }
    words = {x for own in cells.values() for x in own if re.fullmatch(_TOTALS, x)}
    counts = Counter(x for x in words for line in lines if x in letters_of(line))
    return [n for n, own in cells.items() if any(counts[x] == 1 for x in own)]


def _with_splits(
    table: ExampleTable, held_out: dict[str, list], folds: int | None
) -> ExampleTable | None:
    """splits.json names tiles, rows, the cells of a list, or paths below any wrapping folder."""
    if folds:
        note = "the folds do not use the data's own test split"
        table = table.set(table["split"] == "test", note=note)
    train = table.used("train")
    ids = (train["given"] if train["given"].any() else train.ids).tolist()
    ids = [x.replace("x", ",") for x in train["tile"]] if train["tile"].any() else ids
    for depth in range(1 + max(str(x).count("/") for x in ids)):
        names = (x.split("/", depth)[-1] if depth else x for x in ids)
        places = dict(zip(names, train.places.tolist(), strict=True))
        if all(x in places for own in held_out.values() for x in own):
            for split, own in held_out.items():
                table = table.set([places[x] for x in own], split=split)
            return table
    return None


def _fingerprint(first_format: int, data: Dataset, listed: ExampleTable, folds: int | None) -> str:
    (_, plan, opener), digest = data.planned, hashlib.sha256()
    splits: Any = {x: getattr(data, x) for x in SPLITS}
    if first_format == 1:  # which hashed the shape and the bytes of every array of every split
        digest.update(repr(plan.classes).encode())
        for split in splits.values():
            for name in (x for x in ("images", "labels", "objects") if x in split.fields):
                digest.update(repr((len(split.labels), *split.fields[name].shape)).encode())
                for rows in in_pieces(len(split.labels), split.fields["images"].shape):
                    digest.update(np.ascontiguousarray(split.take(rows)[name]).data)
        return digest.hexdigest()
    if first_format == 2 and data.origin is not None:
        data = replace(data, **{name: _with_float32_labels(x) for name, x in splits.items()})
    if not data.patches:
        return replace(data, details="").fingerprint(plan.classes)
    given = [x for x in dict.fromkeys(listed["split"]) if not (folds and x == "test")]
    for split in sorted(given) if listed.file else given:
        for mask in opener.masks(listed.used(split)):
            digest.update(np.ascontiguousarray(plan.masks.indices(mask)).data)
    return replace(data, details=digest.hexdigest()).fingerprint(plan.classes)


def _with_float32_labels(examples: Any) -> Any:
    if isinstance(examples, Stored):
        return replace(examples, labels=examples.labels.astype(np.float32))
    scene = examples.scene
    return replace(examples, scene=replace(scene, source=_with_float32_labels(scene.source)))


def _without_seen(data: Dataset, folder: RunFolder) -> Dataset:
    """Leaves out what that release did, and what today's gate finds. A few more matches may be
    false, and should not change the metrics that the run has had."""
    config, planned, own = folder.config(), data.planned, Trained.of(data)
    (table, plan, _), note = planned, f"{SEEN}a copy of it or its group is in training"
    for split in SPLITS[1:]:
        stored, rows = data.unstaged[split], table.used(split)
        if plan.stays_whole(split):
            continue
        was_new = unseen([own._replace(sketches=None)], stored, plan.preprocessing)
        if split == "test" and folder.record().first_format == 3 and not data.scene:
            was_new &= _were_scored(folder, rows)
        is_new = was_new
        if not (config.data.folds or plan.dataset):  # since folds must test each example once
            nameless = own._replace(names=own.names[:0])
            is_new = was_new & unseen([nameless], stored, plan.preprocessing)
        is_few = np.sum(was_new & ~is_new) <= max(1, 0.01 * len(is_new))
        planned = planned.leaving_out(rows.places[~(was_new if is_few else is_new)], note)
    return assemble(config, planned)[0]


def _were_scored(folder: RunFolder, test: ExampleTable) -> Any:
    with suppress(OSError), (folder.path / PREDICTIONS).open(newline="", encoding="utf-8") as file:
        scored = [row[0] for row in list(csv.reader(file))[1:] if row]
        names = test["given"] if test["given"].any() else test.ids.astype(str)
        ours, theirs = (max((x.count("/") for x in own), default=0) for own in (names, scored))
        found = np.isin([x.split("/", max(0, ours - theirs))[-1] for x in names], scored)
        if found.sum() == len(scored):
            return found
    return True


def trained_then(folder: RunFolder) -> list[Trained]:
    """Format 2 kept only the digests of its training examples, and format 1 nothing."""
    try:
        digests = np.load(folder.path / "trained.npy", allow_pickle=False)
    except (OSError, EOFError, ValueError):
        return []
    return [Trained(folder.plan().preprocessing, digests)]


def unseen_by_name(held_out: dict[str, list], examples: Stored) -> np.ndarray:
    """If the data of a run of format 1 has changed, its held-out paths may do."""
    held = [x for ids in held_out.values() for x in ids if isinstance(x, str)]
    if held and set(held) <= set(examples.identity.ids.tolist()):
        warn("This older run knows its held-out images alone, so it leaves out all others.")
        return np.isin(examples.identity.ids, held)
    warn("This older run cannot tell which images it trained on. Make sure that these are new.")
    return np.ones(len(examples.labels), bool)
