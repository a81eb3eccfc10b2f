"""Opens the data that a run was trained on, by the table and the plan in its folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.data.examples import SEEN, ExampleTable
from capsjax.data.opening import IN_PYTHON
from capsjax.data.planned import Planned, plan_folder
from capsjax.data.planner import as_edited, bundle_of, other_examples
from capsjax.errors import CapsjaxError, held_back, log
from capsjax.runs.assemble import assemble
from capsjax.runs.folder import RunFolder
from capsjax.runs.old_formats import tables as old_tables
from capsjax.runs.planning import keys_of
from capsjax.runs.record import Record
from capsjax.runs.seen import Trained, unseen


class OtherData(CapsjaxError):
    """The data is not what the run was trained on. The message says how it differs."""


def own_data(folder: RunFolder, data: Any = None) -> Dataset:
    """Reads the run's examples from `data`, a path or arrays, or else from where they were.

    That is first the same place beside the run, since a whole project may have moved.
    """
    config, record, causes = folder.config(), folder.record(), []
    for place in [data] if data is not None else [None, *filter(None, [config.data.path])]:
        try:
            with held_back() as warnings:  # which hold only if it is the run's data
                found = _read(folder, config, record, place)
        except CapsjaxError as error:
            causes.append(str(error))
            continue
        for warning in warnings:
            log.handle(warning)
        return found
    raise OtherData(causes[0])


def _read(folder: RunFolder, config: ConfigDict, record: Record, data: Any) -> Dataset:
    if not folder.has_table():
        return old_tables.read_as_then(folder, config.data.path if data is None else data)
    planned = folder.planned()
    if isinstance(data, str | os.PathLike):
        plan = plan_folder(path := Path(data).expanduser())
        planned = planned.moved_to(Planned.read(plan).opener.root if plan else path)
    elif data is not None:
        planned.opener.bundles[Path(IN_PYTHON)] = bundle_of(data, config.data.signals)
        planned = planned._replace(opener=planned.opener.at(Path(), dataset=None))
    found, task = assemble(config, as_edited(planned))
    if found.fingerprint(task.class_names) != record.fingerprint:
        raise CapsjaxError("The images, their labels or their voxel spacing have changed.")
    return found


def changes_in(data: Any, own: Dataset, config: ConfigDict) -> tuple[str | None, int]:
    """Names an example that `data` now labels otherwise, and counts those that the run lacks."""

    def labels(table: ExampleTable) -> dict[tuple[str, ...], tuple[str, ...]]:
        names = "path", "row", "tile", "note", *table.names("label")
        each = zip(*(table[x] for x in names), strict=True)
        return {x[:3]: () if x[3] else x[4:] for x in each}

    ours, plan = labels(own.planned.table), own.planned.plan
    with held_back(), suppress(CapsjaxError):  # the run needs no more of it than its own examples
        table = other_examples(data, keys_of(config) | {"task": plan.task}, plan).table
        theirs = labels(table)
        differ = [ours.get(key) not in (None, (), x) for key, x in theirs.items()]
        rows = np.flatnonzero(differ)
        return next(map(table.name, rows), None), len(theirs.keys() - ours.keys())
    return None, 0


def history_of(folder: RunFolder, own: Dataset | None = None) -> list[Trained]:
    """Gives all that a run's weights were trained on.

    An older folder needs its `own` data for that, and may otherwise know less, or nothing.
    """
    if (history := folder.history()) and folder.has_table():
        return history
    with held_back(), suppress(OtherData):
        own = own or own_data(folder)
    if history:
        return [history[0].with_verdicts(own), *history[1:]] if own else history
    history = [Trained.of(own).with_verdicts(own)] if own else old_tables.trained_then(folder)
    source = RunFolder(folder.config().init_from or folder.path)
    started_there = source.is_run() and not source.path.samefile(folder.path)
    return history + (history_of(source) if started_there else [])


def seen_by(history: list[Trained], data: Dataset) -> list[int]:
    """Gives the places of the validation and test examples that other runs have seen.

    A published test split loses only the very examples that some other run was trained on.
    """
    (table, plan, _), places = data.planned, []
    for split in "validation", "test":
        stored, stays_whole = data.unstaged[split], plan.stays_whole(split)
        is_new = unseen(history, stored, plan.preprocessing, stays_whole)
        if stays_whole:
            is_new |= np.isin(stored.digests, data.unstaged["train"].digests)
        places += table.used(split).places[~is_new].tolist()
    return places


def without(places: list[int], config: ConfigDict, data: Dataset) -> Dataset:
    note = f"{SEEN}an earlier run was trained on it, on a copy of it or on its group"
    return assemble(config, data.planned.leaving_out(places, note))[0] if places else data
