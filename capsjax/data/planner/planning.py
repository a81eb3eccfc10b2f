"""From a user's data to a table of examples and its plan. `make_plan` has the steps in order."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from capsjax.data.examples import ExampleTable, with_word
from capsjax.data.formats.images import Decoding
from capsjax.data.opening import Opener
from capsjax.data.pictures import Pictures
from capsjax.data.plan import TASKS, Plan, Reading
from capsjax.data.planned import Planned
from capsjax.data.planner.copies import find_copies
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.groups import decide_groups
from capsjax.data.planner.labels import decide_classes, kinds_of, spelt_alike, strata_of
from capsjax.data.planner.listing import list_examples, warn_of_skipped
from capsjax.data.planner.masks import decide_values
from capsjax.data.planner.scaling import decide_scaling
from capsjax.data.planner.sizes import decide_size
from capsjax.data.planner.splits import decide_splits, given_away
from capsjax.data.preprocess import Preprocessing
from capsjax.errors import CapsjaxError, setting, warn


def make_plan(data: Any, keys: Mapping[str, Any]) -> Planned:
    """Takes a path, arrays, or None for a published set. `keys` are the task and `config.data`."""
    found = Findings(keys, Opener(how=Decoding(keys["pages"])))
    with found.asking():
        try:
            listed = list_examples(data, found)
        finally:
            warn_of_skipped(found)  # which may also explain an error
        task, (table, aside) = _task_of(keys["task"], found), set_aside(listed, found)
        opener, values, masks = found.opener, None, np.zeros(0)
        if task == "segmentation":
            values, kinds = decide_values(opener.masks(table), found)
            masks = opener.masks(table.used("train"))
        else:
            table = table if task == "regression" else spelt_alike(table, found)
            kinds = kinds_of(table, task)
        to = decide_size(*pictures_of(table, opener), masks, values, found)
        to = decide_scaling(
            *pictures_of(table, opener), kinds[table["split"] == "train"], to, found
        )
        copies = copies_in(table, kinds, to, found)
        table = with_splits(decide_groups(table, kinds, copies, found), copies, found)
        if task in ("classification", "multi_label"):
            decide_classes(table, found)
        # It is measured again, so that it owes nothing to a test example.
        if (to.keeps_floats or to.value_range) and not found.questions:
            train = table["split"] == "train"
            to = decide_scaling(*pictures_of(table, opener), kinds[train], to, found)
        found.keys.channel_names = _channel_names(table)
    found.fields |= {"tables": opener.tables, "tile": opener.tile, "reasons": found.reasons}
    plan = Plan(task=task, preprocessing=to, reading=found.reading, **found.fields)
    return Planned(ExampleTable.joined([table, aside]), plan, opener)


def as_listed(
    data: Any, keys: Mapping[str, Any], opener: Opener, **known: Any
) -> tuple[ExampleTable, Opener, Reading]:
    """Lists examples and finds their groups, and takes the likelier answer to every question.

    `known` has attributes of `Findings`.
    """
    found = Findings(keys, opener)
    vars(found).update(known)
    table = ExampleTable.of((listed := list_examples(data, found).used()).columns, listed.file)
    kinds = kinds_of(table, "classification")
    return decide_groups(table, kinds, table.places, found), found.opener, found.reading


def _task_of(asked: str | None, found: Findings) -> Any:
    if asked == "classification" != found.task:
        raise CapsjaxError(
            f"This run gives each image one class, but the data has {found.task.replace('_', '-')} "
            f"targets. Give each image one label, or train with {setting('task')} unset."
        )
    form = {
        "segmentation": "the examples have masks",
        "multi_label": "some examples have several classes",
    }
    reason = found.reasons.get("task") or form.get(found.task, "the labels show it")
    found.decide("task", "the config sets it" if asked else reason)
    return asked if asked in TASKS else found.task


def set_aside(table: ExampleTable, found: Findings) -> tuple[ExampleTable, ExampleTable]:
    """Parts the examples to plan for from those that a note leaves out."""
    if found.keys.folds and len(test := table.used("test")):
        warn("The folds are made from the training images. The data's own test split stays unseen.")
        table = table.set(test.places, note="the folds do not use the data's own test split")
    if not len(table.used("train")):
        raise CapsjaxError(
            f"Found no training images among {found.reasons['data']}. Add a train split."
        )
    return ExampleTable.of(table.used().columns, table.file), table.take(table["note"] != "")


def pictures_of(table: ExampleTable, opener: Opener) -> tuple[list[Pictures], list[Pictures]]:
    """Gives the blocks of the training split, and those of the others."""
    is_train = table["split"] == "train"
    train, others = (opener.blocks(table.take(x)) for x in (is_train, ~is_train))
    return list(map(opener.pictures, train)), list(map(opener.pictures, others))


def copies_in(
    table: ExampleTable, kinds: np.ndarray, to: Preprocessing, found: Findings
) -> np.ndarray:
    """Masks tell no look-alikes apart, and a published set is taken at its word."""
    kinds = 0 * kinds if found.task == "segmentation" else kinds
    return find_copies(table, found.opener, to, kinds, exactly=bool(found.opener.dataset))


def with_splits(table: ExampleTable, copies: np.ndarray, found: Findings) -> ExampleTable:
    """Also notes the examples that training gives away, and names each set of copies as a group."""
    if found.task == "segmentation":  # where only a tile has a stratum, its rarest class
        strata = table["stratum"].astype(int if found.opener.tile else str)
    else:
        strata = strata_of(table, found.task)
    table = decide_splits(table, strata, copies, found)
    # This is `Plan.stays_whole`, before there is a plan.
    stays_whole = found.opener.dataset and "test" not in found.fields["held_out"]
    table = table.set(note=given_away(table, copies, bool(stays_whole)))
    if (count := np.sum(table["split"] == "test")) and not len(table.used("test")):
        remedy = f"give new ones, or set {setting('data.folds', 5)} to test on training examples"
        if "test" in found.fields["held_out"]:
            remedy = f"add new examples, or set {setting('data.test_fraction', 0)} to test on none"
        if about := found.reasons.get("groups"):
            remedy += (
                f". If {about} should not hold groups, set {setting('data.group_column', NONE)}"
            )
        raise CapsjaxError(
            f"None of the {count:,} test examples can be scored, since each has a copy or its "
            f"group in training. To go on, {remedy}."
        )
    kept = np.flatnonzero(table["note"] == "")
    alike = kept[np.bincount(copies[kept], minlength=len(table))[copies[kept]] > 1]
    if len(alike) and not table["group"].any() and not found.opener.dataset:
        names = {x: f"like {table.name(x)}" for x in set(copies[alike].tolist())}
        table = table.set(alike, group=[names[x] for x in copies[alike].tolist()])
        about = f"{len(alike):,} examples are copies or frames of others"
        found.decide("groups", f"their looks, since {about}")
    return table


def _channel_names(table: ExampleTable) -> tuple[str, ...] | None:
    """Finds the word by which the files of each example's channels differ, such as t1 and flair."""
    columns = [table[x] for x in table.names("path")]
    words = [re.findall(r"[^\W_]+", x[0]) for x in columns]
    names = next((x for x in zip(*map(reversed, words), strict=False) if len(set(x)) > 1), None)
    pairs = zip(names or (), columns, strict=False)
    fit = names and all(
        with_word(x, names[0], name) == y
        for name, own in pairs
        for x, y in zip(columns[0], own, strict=True)
    )
    return names if fit else None
