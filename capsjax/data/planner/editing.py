"""Takes a plan as its user has left it, and names whatever in it cannot be right."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import SEEN, ExampleTable, numbered
from capsjax.data.formats.table import decimal_mark, numbers_in
from capsjax.data.plan import PLAN, TASKS, Plan
from capsjax.data.planned import Planned
from capsjax.data.planner.copies import find_copies
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.labels import kinds_of, spelt_as
from capsjax.data.planner.mask_pairs import check_pairs
from capsjax.data.planner.planning import copies_in, pictures_of, set_aside, with_splits
from capsjax.data.planner.rows import checked_rows
from capsjax.data.planner.scaling import decide_scaling
from capsjax.data.planner.splits import given_away
from capsjax.errors import CapsjaxError, setting


def as_edited(planned: Planned) -> Planned:
    """Checks each row, and gives its split and its labels their one spelling."""
    plan, opener = planned.plan, planned.opener
    table = checked_rows(planned.table, opener)
    if not len(table.used("train")):
        raise CapsjaxError(f"{table.file} has no row in the train split. Add some.")
    used = table.used()
    if plan.task == "segmentation":
        if len(bare := np.flatnonzero(used["mask"] == "")):
            raise CapsjaxError(f"{used.where(bare[0])} has no mask. Give it one, or write a note.")
        files = used.take((used["row"] == "") & (used["tile"] == ""))
        check_pairs(opener.pictures(files), opener.masks(files), plan.preprocessing.pages)
        return planned._replace(table=table)
    names = used.names("label")
    if len(names) != (needed := len(plan.classes) if plan.task == "regression" else 1):
        raise CapsjaxError(
            f"{table.file} has {len(names)} label columns, and {PLAN} calls for {needed}. Make "
            "them agree."
        )
    if plan.task != "regression":
        labels = {"label": spelt_as(used, plan.classes, plan.task)["label"]}
    else:
        cells = np.stack([used[x] for x in names], 1)
        numbers = numbers_in(cells, decimal_mark(cells, cells, table.file))
        if len(faults := np.argwhere(~np.isfinite(numbers))):
            where, cell = used.where(faults[0, 0]), cells[*faults[0]]
            raise CapsjaxError(f"{where} has the target {cell!r}. Give it a number.")
        labels = numbered("label", numbers.T.astype(str))
    return planned._replace(table=table.set(used.places, **labels))


def from_plan(folder: Path, keys: Mapping[str, Any]) -> Planned:
    """Opens a plan for a new run, which may only make folds of its training split."""
    table, plan, opener = as_edited(Planned.read(folder))
    _require_fit(plan, keys, folder / PLAN)
    to = plan.preprocessing
    if not keys["folds"]:
        used = table.used()
        copies = find_copies(used, opener, to, used.places, exactly=True)
        if (notes := given_away(used, copies, plan.stays_whole("test"))).any():
            row = np.argmax(notes != "")
            raise CapsjaxError(
                f"{used.where(row)} is in the {used['split'][row]} split, and is "
                f"{notes[row].removeprefix(SEEN)}. Put both in one split, change its group, or "
                "write a note to leave it out."
            )
        return Planned(table, plan, opener)
    found = Findings(dict(keys) | {"channels": to.channels}, opener)
    found.task, found.reasons = plan.task, plan.reasons
    with found.asking():
        table, aside = set_aside(table, found)
        kinds = kinds_of(table, plan.task)
        table = with_splits(table.set(stratum="0"), copies_in(table, kinds, to, found), found)
    if to.keeps_floats and not to.each_standardised:  # or they would owe something to the fold
        found.keys.scaling = "clip" if to.clips else "shared"
        kinds = kinds[table["split"] == "train"]
        own = decide_scaling(*pictures_of(table, opener), kinds, to, found)
        to = replace(to, mean=own.mean or to.mean, deviation=own.deviation or to.deviation)
    plan = replace(plan, preprocessing=to, held_out=found.fields["held_out"])
    return Planned(ExampleTable.joined([table, aside]), plan, opener)


def _require_fit(plan: Plan, keys: Mapping[str, Any], file: Path) -> None:
    """The plan decides, so a key that says otherwise is a mistake. A user's own task may fit."""
    to, size = plan.preprocessing, keys["given_size"]
    sides = to.sides[:1] if to.signal_length else to.sides
    planned = to.kind._asdict() | {"channels": to.channels, "patches": to.windowed}
    unfit = {f"data.{key}": keys[key] for key, x in planned.items() if keys[key] not in (None, x)}
    if keys["task"] in TASKS and keys["task"] != plan.task:
        unfit = {"task": keys["task"]}
    if size and tuple(np.resize(size, len(sides))) != sides:
        unfit["data.image_size"] = size
    if unfit:
        key, value = next(iter(unfit.items()))
        raise CapsjaxError(
            f"{setting(key)} is {value}, which does not fit {file}. Use the config that the plan "
            "was made with, or edit the plan."
        )
