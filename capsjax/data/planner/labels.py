"""Works out the task and the classes from the labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from capsjax.data.examples import (
    BETWEEN_CLASSES,
    SPLITS,
    ExampleTable,
    class_name,
    classes_in,
    codes_of,
    each_distinct,
    label_key,
    letters_of,
    numbered,
)
from capsjax.data.formats.table import numbers_in
from capsjax.data.planner.findings import Findings
from capsjax.errors import CapsjaxError, listing, setting, warn

# As pandas, R, databases and spreadsheets write a missing value. `none` and `Na` may be classes.
MISSING = re.compile(r"|-?nan|NaN|NAN|n/a|#?N/A|#?NA|<NA>|NULL|null|None|\\N|#[A-Z/0]+[!?]")
FEW_CLASSES = 12  # as the months. More numbers than this may well be amounts, such as ages
USUAL_CLASS = 5  # examples. Beside classes of so many, a row that is alone in its own is suspect
BINS = 10  # of a regression's targets, which then stand for classes


def label_in(cell: str) -> str:
    """Spells a number as a label, whether it was written as 7, 7.0 or 7.00E+00."""
    as_float = re.fullmatch(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d+)", cell)
    return class_name(float(cell) if as_float else cell)


def decide_task(
    table: ExampleTable,
    found: Findings,
    names: Sequence[str] | None = None,
    numbers_of: Callable[[np.ndarray], np.ndarray] | None = None,
) -> ExampleTable:
    """Spells the labels as `examples.csv` has them. `names` are the headers of their columns."""
    asked = found.task or found.keys.task
    numbers_of = numbers_of or partial(numbers_in, mark="point")
    if table.file:
        table = _without_bare_splits(table, may_be_blank=asked == "multi_label")
    rows, columns = table["note"] == "", table.names("label")
    cells = np.stack([table[name][rows] for name in columns], 1)
    may_be_several = len(columns) == 1 and asked in (None, "multi_label")
    if may_be_several and (parts := _parts(set(cells.flat), table, found)):
        found.task, found.reasons["task"] = "multi_label", "some labels name several classes"
        labels = each_distinct(lambda x: BETWEEN_CLASSES.join(parts[x]), cells[:, 0])
        return table.set(rows, label=labels)
    if len(columns) == 1 and asked not in (None, "regression"):
        has_none = asked == "multi_label" and not cells.all()
        found.task = "multi_label" if has_none else "classification"
        return table
    numbers = numbers_of(cells)
    if len(columns) > 1 and asked != "regression" and np.isin(numbers, (0, 1)).all():
        known, is_one_hot = np.array(names or range(len(columns)), str), (numbers.sum(1) == 1).all()
        found.task = "classification" if is_one_hot else "multi_label"
        found.decide("task", "each column of 0 and 1 is a class")
        labels = np.array([BETWEEN_CLASSES.join(known[row > 0]) for row in numbers], object)
        kept = {name: x for name, x in table.columns.items() if name not in columns[1:]}
        return ExampleTable.of(kept, table.file).set(rows, label=labels)
    are_numbers = np.isfinite(numbers)
    has_fractions = are_numbers.mean() > 0.5 and np.any(numbers[are_numbers] % 1)
    if not (asked or len(columns) > 1 or has_fractions):
        found.task, found.reasons["task"] = "classification", "each example has one label"
        if not _may_be_amounts(table.take(rows), names, found) or not are_numbers.all():
            return table
    if len(faults := np.argwhere(~are_numbers | (abs(numbers) > np.finfo("f").max))):
        row, column = faults[0]
        raise CapsjaxError(
            f"{table.take(rows).where(row)} has the target {cells[row, column]!r}. Give every "
            f"example a number, or set {setting('task', 'classification')}."
        )
    usual = [f"target_{n}" for n in range(len(columns))] if len(columns) > 1 else ["target"]
    found.task = "regression"
    found.reasons["task"] = "the labels have fractions, or several columns"
    found.decide("classes", "the targets' names", classes=tuple(names or usual))
    return table.set(rows, **numbered("label", numbers.T.astype(str)))


def _without_bare_splits(table: ExampleTable, may_be_blank: bool) -> ExampleTable:
    missing = each_distinct(MISSING.fullmatch, table["label"]).astype(bool) & (table["note"] == "")
    for split in SPLITS[1:]:
        if (own := table["split"] == split).any() and missing[own].all() and not missing.all():
            warn(f"Skipping the {split} rows of {table.file}, which have no labels.")
            table = table.set(own, note="has no label")
    missing &= (table["note"] == "") & ((table["label"] != "") | (not may_be_blank))
    if missing.any():
        cell = table["label"][row := missing.argmax()]
        hint = f" If {cell} is a class, give it another name." if cell else ""
        raise CapsjaxError(f"{table.where(row)} has no label. Fill it in or remove the row.{hint}")
    return table


def _parts(labels: set[str], table: ExampleTable, found: Findings) -> dict[str, list[str]]:
    """Divides labels that name several classes. A comma or a space may also be part of one name."""
    marks = next((x for x in ("|", ";", ",", " ") if any(x in label for label in labels)), None)
    if not marks or (table.file is None and found.keys.task != "multi_label"):
        return {}
    parts = {x: [y.strip(" '\"") for y in x.strip("[]").split(marks) if y.strip()] for x in labels}
    joined = sorted(x for x in labels if len(parts[x]) > 1)
    alone = {own[0] for own in parts.values() if len(own) == 1}
    whole = [x for x in joined if alone.issuperset(parts[x])]
    are_numbers = marks == "," and all(re.fullmatch(r"-?[\d.\s]+,[\d.]+", x) for x in joined)
    if found.earlier and all(x in found.earlier.classes for x in joined):
        return {}
    if found.keys.task or marks in "|;" or (len(whole) == len(joined) and not are_numbers):
        return parts
    is_open = whole or len({y for own in parts.values() for y in own}) < len(labels) - 1
    if len(whole) == len(joined) or (is_open and not are_numbers):
        other = "regression" if are_numbers else "classification"
        raise CapsjaxError(
            f"The label {(whole or joined)[0]!r} in {table.file} could name several classes. If "
            f"so, set {setting('task', 'multi_label')}, and if not, {setting('task', other)}."
        )
    return {}


def _may_be_amounts(table: ExampleTable, names: Sequence[str] | None, found: Findings) -> bool:
    """Asks about labels that may be amounts, and about a class that may be a header or a total."""
    sizes, either = Counter(table["label"].tolist()), setting("task", "classification")
    are_rare = len(sizes) > FEW_CLASSES / 2 and 3 * list(sizes.values()).count(1) > len(sizes)
    are_many = len(sizes) > FEW_CLASSES and all(re.fullmatch(r"-?\d+", x) for x in sizes)
    header = letters_of(names[0]) if names else "label"
    if are_many and re.search("^y$|label|class|target|categ|diagn|species", header):
        numbers = list(map(int, sizes))  # those of classes count from 0 or 1, and skip few
        are_many = min(numbers) not in (0, 1) or max(numbers) > 1.25 * len(sizes)
    if are_rare or are_many:
        found.ask(
            f"The {len(table):,} labels have {len(sizes):,} values, such as "
            f"{listing(sorted(sizes), 3)}. If they are amounts, write them as plain numbers and "
            f"set {setting('task', 'regression')}. If not, set {either}."
        )
    ends = {table["label"][row]: row for row in ([-1] if names else [0, -1])}
    ends = {label: row for label, row in ends.items() if sizes[label] == 1}
    others = [n for x, n in sizes.items() if x not in ends]
    if ends and table.file and table["row"][0] and len(others) > 1 and min(others) >= USUAL_CLASS:
        label, row = next(iter(ends.items()))
        found.ask(
            f"{table.where(row)} is the only one of its class, {label}. If it is a total, remove "
            f"it. If it is a header, set {setting('data.header', True)}. If it is an example, set "
            f"{either}."
        )
    return are_rare or are_many


def spelt_alike(table: ExampleTable, found: Findings) -> ExampleTable:
    """Gives each class its commonest spelling. Single letters may well differ by case alone."""
    sizes = Counter(x for label in table["label"].tolist() for x in classes_in(label, found.task))
    usual: dict[str, str] = {}
    spellings = {x: usual.setdefault(_as_spoken(x), x) for x, _ in sizes.most_common()}
    for name, other in [x for x in spellings.items() if x[0] != x[1]]:
        if len(name) > 1:
            found.add("classes", f"{name!r} is another spelling of {other!r}")
            warn(f"Taking the label {name!r} for {other!r}. If they differ, rename one.")
            continue
        spellings[name] = name
        if not found.keys.task:
            found.ask(
                f"The labels {other!r} and {name!r} could be one class or two. Spell them alike, "
                f"or to keep them apart, set {setting('task', found.task)}."
            )

    def respelt(label: str) -> str:
        return BETWEEN_CLASSES.join(spellings[x] for x in classes_in(label, found.task))

    return table.set(label=each_distinct(respelt, table["label"]))


def _as_spoken(name: str) -> str:
    """Takes away letter case, the width of letters, and a full stop after a word."""
    return re.sub(r"(?<=\w\w)\.$", "", unicodedata.normalize("NFKC", name).casefold())


def kinds_of(table: ExampleTable, task: str) -> np.ndarray:
    """Numbers the examples so that those with like labels have one number."""
    if task != "regression":
        return codes_of(table["label"])
    targets = table["label"].astype(float)
    return codes_of(np.searchsorted(np.quantile(targets, np.arange(1, BINS) / BINS), targets))


def strata_of(table: ExampleTable, task: str) -> np.ndarray:
    """Gives each example the kind of which every split should have its share: its rarest class."""
    if task == "regression":
        return np.zeros(len(table), int)
    if task != "multi_label":
        return table["label"].astype(str)
    sizes = Counter(x for label in table["label"].tolist() for x in classes_in(label, task))
    order = {name: n for n, name in enumerate(_in_order(set(sizes)))}
    each = ([(sizes[x], order[x]) for x in classes_in(y, task)] for y in table["label"].tolist())
    return np.array([min(own)[1] if own else -1 for own in each])


def _in_order(names: set[str]) -> list[str]:
    are_numbers = all(name.removeprefix("-").isdecimal() for name in names)
    return sorted(names, key=lambda name: (int(name) if are_numbers else 0, name))


def decide_classes(table: ExampleTable, found: Findings) -> None:
    """The classes are those of the training split, in any order that the data gives them."""
    labels = {split: set(table["label"][table["split"] == split].tolist()) for split in SPLITS}
    present = {k: {x for y in own for x in classes_in(y, found.task)} for k, own in labels.items()}
    names, order = present["train"], found.fields.get("classes", ())
    if not names:
        raise CapsjaxError("Every training label is a row of zeros. Mark the classes with ones.")
    are_single = all(len(classes_in(x, found.task)) == 1 for x in labels["train"])
    if found.task == "multi_label" and are_single:
        odd = (n for n, x in enumerate(table["label"]) if len(classes_in(x, found.task)) != 1)
        raise CapsjaxError(
            f"{table.where(next(odd, 0))} has several classes or none, and each training image has "
            "one. Correct its label, or add such images to the training split."
        )
    if split := next((x for x in SPLITS if present[x] - names), None):
        raise CapsjaxError(
            f"The train split lacks {_classes(present[split] - names)}, which the {split} split "
            "has. Check the spelling, or add training images."
        )
    if len(names) < 2:
        raise CapsjaxError(f"The only class is {listing(names)}. Give at least two.")
    for split in (x for x in SPLITS if present[x] and names - present[x]):
        lacking = _classes(names - present[split])
        warn(f"The {split} split lacks {lacking}, so its metrics cover the rest.")
    given = [x for x in dict.fromkeys(order) if x in names]
    found.fields["classes"] = tuple(given or _in_order(names))
    found.add("classes", "they are the labels of the training split")


def _classes(names: set[str]) -> str:
    return f"the {'classes' if len(names) > 1 else 'class'} {listing(map(repr, sorted(names)))}"


def spelt_as(table: ExampleTable, classes: Sequence[str], task: str) -> ExampleTable:
    """Matches labels to the classes of a plan, however a spreadsheet has spelt them."""
    known = {label_key(x): x for x in classes} | {x: x for x in classes}

    def respelt(label: str) -> str | None:
        names = [known.get(x) or known.get(label_key(x)) for x in classes_in(label, task)]
        return BETWEEN_CLASSES.join(x for x in names if x) if all(names) else None

    labels = each_distinct(respelt, table["label"])
    if None in labels:
        row = labels.tolist().index(None)
        raise CapsjaxError(
            f"{table.where(row)} has the label {table['label'][row]!r}, and the plan has no class "
            f"named so. Rename or remove it: the classes are {listing(classes)}."
        )
    return table.set(label=labels)
