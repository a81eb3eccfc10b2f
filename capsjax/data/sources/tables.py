"""CSV files: a list of image paths with labels or masks, or a label and values in each row."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.image_files import warn_of_frames
from capsjax.data.source import Expected, Part, Pictures, Source
from capsjax.data.sources.arrays import check_targets, class_name, has_fractions, require_classes
from capsjax.data.sources.columns import HEADERS, Table, plain
from capsjax.data.sources.csv_files import open_table
from capsjax.data.sources.groups import NO_GROUPS, group_column
from capsjax.data.sources.headers import is_file
from capsjax.data.sources.image_lists import listed_files
from capsjax.data.sources.mask_pairs import checked_pairs
from capsjax.data.sources.rows import has_pixels, is_binary, read_pixels
from capsjax.data.sources.signal_rows import read_signals
from capsjax.data.sources.split_names import splits_among
from capsjax.errors import CapsjaxError, listing, setting, warn

USUAL_CLASS = 5  # examples. Beside classes of so many, a row that is alone in its own is suspect
# As pandas, R, databases and spreadsheets write a missing value. `none` and `Na` may be classes.
_MISSING = re.compile(r"|-?nan|NaN|NAN|n/a|#?N/A|#?NA|<NA>|NULL|null|None|\\N|#[A-Z/0]+[!?]")


def read_table(path: Path, expected: Expected) -> Source:
    table = open_table(path, expected)
    roles = table.roles
    masked = expected.task == "segmentation" or (
        expected.task is None and "label" not in roles and "mask" in roles
    )
    if masked:
        table = table.with_roles(mask=roles.get("mask", roles.get("label")), label=None)
    else:
        table = table.with_roles(mask=None)
    if expected.literal or not masked:
        table = table.with_roles(view=None)

    pictures: Pictures
    used: list[int] = []
    settled: dict[str, Any] = {}
    if expected.signals:
        kind, (pictures, used, table, settled) = "the signals", read_signals(table, expected)
    elif not masked and has_pixels(table):
        kind, (pictures, used, table, settled) = "rows of pixels", read_pixels(table, expected)
        if expected.labelled and is_binary(pictures):  # so that training measures their range
            pictures = np.asarray(pictures, np.int16)
    else:
        of_files = [i for i, cell in enumerate(table.cells[0]) if is_file(path, cell.strip())]
        if len(of_files) == 1 and not expected.labelled and "path" not in table.named:
            table = table.with_roles(path=of_files[0])
        kind, table = "the images listed", table.with_roles(pixels=None)
        pictures = listed_files(table, expected.volumes)
    if not expected.labelled:
        return replace(Source.unlabelled(path, pictures), is_table=True)

    if "split" in table.roles and not (
        _is_meant(table, "split") or splits_among(table.column("split"))
    ):
        table = table.with_roles(split=None)
    splits = _splits(table)
    whole, bare = _whole(table, pictures, splits, masked, expected, settled)
    table = _with_groups(table, whole, used, expected)
    if "group" in table.roles:
        name, whole.groups = table.header[table.roles["group"]], _groups(table)
        settled |= {"groups": f"the column {name}", "group_column": plain(name)}
    table.warn_of_unused(used)
    present = [x for x in sorted(set(splits.tolist())) if x not in bare]
    parts = {x: whole.take(np.flatnonzero(splits == x)) for x in present}
    if len(set(splits.tolist())) == 1:
        parts = {present[0]: whole}
    names = None
    if whole.task == "regression" and not table.is_numbered():
        names = [table.header[i] for i in (table.roles["label"], *table.more_labels)]
    return Source(f"{kind} in {path}", parts, names, is_table=True, settled=settled)


def is_labelled_list(path: Path, expected: Expected) -> bool:
    """Tells whether a file has the columns of a list of images, and not of some other table."""
    try:
        roles = open_table(path, Expected(columns=expected.columns)).roles
    except CapsjaxError:
        return False
    return "path" in roles and ("label" in roles or "mask" in roles)


def label_in(cell: str) -> str:
    """Spells a number as a label, whether it was written as 7, 7.0 or 7.00E+00."""
    as_float = re.fullmatch(r"-?\d+(\.0+|(\.\d+)?[eE]\+\d+)", cell)
    return class_name(float(cell) if as_float else cell)


def _whole(
    table: Table,
    pictures: Pictures,
    splits: np.ndarray,
    masked: bool,
    expected: Expected,
    settled: dict[str, Any],
) -> tuple[Part, list[str]]:
    """Gives all rows as one part, and the splits that have no labels. It may add to `settled`."""
    ids, present = np.arange(len(pictures)), sorted(set(splits.tolist()))
    if isinstance(pictures, list):
        ids = np.array(table.column("path"))
        _refuse_repeats(table, pictures)
        warn_of_frames(pictures)
    if masked:
        files, views = (
            listed_files(table, expected.volumes, x) if x in table.roles or x == "mask" else []
            for x in ("mask", "view")
        )
        masks = checked_pairs(pictures, files, expected, settled, views)
        return Part(pictures, masks, ids, task="segmentation"), []
    missing = np.array([bool(_MISSING.fullmatch(cell)) for cell in table.column("label")])
    bare = [x for x in present if x != "train" and missing[splits == x].all() and not missing.all()]
    if bare:
        warn(f"Skipping the {listing(bare)} rows of {table.path}, which have no labels.")
    if len(gaps := np.flatnonzero(missing & ~np.isin(splits, bare))):
        cell = table.column("label")[gaps[0]]
        hint = f" If {cell} is a class, give it another name." if cell else ""
        raise CapsjaxError(
            f"{table.line(gaps[0])} has no label. Fill it in or remove the row.{hint}"
        )
    labels, task = _labels(table, missing, expected)
    return Part(pictures, labels, ids, task=task), bare


def _refuse_repeats(table: Table, files: list[Path]) -> None:
    seen: dict[Path, int] = {}
    for line, file, name in zip(table.lines, files, table.column("path"), strict=True):
        if seen.setdefault(file, line) != line:
            raise CapsjaxError(
                f"Lines {seen[file]} and {line} of {table.path} both list {name}. Keep one "
                "row for each image: multi-label targets are not supported."
            )


def _spaced(cell: str) -> str:
    """Makes every kind of space a plain one, so that names which look alike are one name."""
    return re.sub(r"\s", " ", cell)


def _is_meant(table: Table, role: str) -> bool:
    """Tells whether a column was surely given for its role, and has not just a usual name."""
    name = table.header[table.roles[role]].lower()
    return role in table.named or name == role or table.is_numbered()


def _labels(table: Table, missing: np.ndarray, expected: Expected) -> tuple[np.ndarray, str]:
    """Gives class names, or numbers with 0 in the `missing` rows, and the task for them."""
    columns, task = [table.roles["label"], *table.more_labels], expected.task
    labels = np.array([label_in(_spaced(cell)) for cell in table.column("label")])
    if task != "regression" and not table.more_labels:
        _refuse_label_lists(table.path, set(labels.tolist()), may_be_numbers=task is None)
        if task:
            return labels, "classification"
    numbers = np.where(missing[:, None], 0, table.numbers(columns))
    are_numbers = np.isfinite(numbers)
    if not (task or table.more_labels or (has_fractions(numbers) and are_numbers.mean() > 0.5)):
        if not expected.literal:
            _require_plain_classes(table, labels, missing)
        return labels, "classification"
    if not are_numbers.all():
        row, column = np.argwhere(~are_numbers)[0]
        raise CapsjaxError(
            f"{table.line(row)} has the target {table.cells[row, columns[column]]!r}. Give every "
            f"row a number, or set {setting('task', 'classification')}."
        )
    return check_targets(numbers, str(table.path)), "regression"


def _require_plain_classes(table: Table, labels: np.ndarray, missing: np.ndarray) -> None:
    """Refuses labels that may be amounts, and a class that may be a header or a total."""
    name = plain(table.header[table.roles["label"]])
    says_classes = table.is_numbered() or name == "y" or any(x in name for x in HEADERS["label"])
    require_classes(labels[~missing], table.path, may_be_indices=says_classes)
    _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
    ends = [row for row in (0, -1) if counts[kinds[row]] == 1 and (row or table.is_numbered())]
    others = np.delete(counts, kinds[ends])
    if ends and "path" not in table.roles and len(others) > 1 and others.min() >= USUAL_CLASS:
        raise CapsjaxError(
            f"{table.line(ends[0])} is the only one of its class, {labels[ends[0]]}. If it is a "
            f"total, remove it. If it is a header, set {setting('data.header', True)}. If it is "
            f"an example, set {setting('task', 'classification')}."
        )


def _splits(table: Table) -> np.ndarray:
    if "split" not in table.roles:
        return np.full(len(table.cells), "train")
    splits = splits_among(set(cells := table.column("split")))
    for row, cell in enumerate(cells):
        if cell not in splits:
            raise CapsjaxError(f"{table.line(row)} has the split {cell!r}. Use train, val or test.")
    return np.array([splits[cell] for cell in cells])


def _with_groups(table: Table, whole: Part, used: list[int], expected: Expected) -> Table:
    if "group" in table.roles:
        return table
    spare = {table.header[i]: i for i in table.unused(used) if table.header[i]}
    if known := [name for name in spare if plain(name) == expected.settled.get("group_column")]:
        return table.with_roles(group=spare[known[0]])
    columns = {name: np.char.strip(table.cells[:, i].astype(str)) for name, i in spare.items()}
    name = group_column(columns, whole.labels, whole.task, table.path, expected)
    return table.with_roles(group=spare[name]) if name else table


def _groups(table: Table) -> np.ndarray:
    groups = [class_name(_spaced(cell)) for cell in table.column("group")]
    for row, group in enumerate(groups):
        if _MISSING.fullmatch(group):
            raise CapsjaxError(
                f"{table.line(row)} has no group in the column "
                f"{table.header[table.roles['group']]}. Give every row one, or set "
                f"{setting('data.group_column', NO_GROUPS)}."
            )
    return np.array(groups)


def _refuse_label_lists(path: Path, labels: set[str], may_be_numbers: bool) -> None:
    """Among numbers with decimal commas, a few such as 11,7 are made of two others by chance."""
    split = {label: re.split(r"\s*[|;,]\s*", label) for label in sorted(labels)}
    joined = {label: pieces for label, pieces in split.items() if len(pieces) > 1}
    lists = [label for label, pieces in joined.items() if labels.issuperset(pieces)]
    are_numbers = may_be_numbers and all(re.fullmatch(r"-?\d+,\d+", x) for x in joined)
    if lists and not (are_numbers and len(lists) < len(joined)):
        raise CapsjaxError(
            f"The label {lists[0]!r} in {path} lists several classes: multi-label targets are not "
            "supported. Give each image one class, or name the combination with + instead. If it "
            f"is a number, set {setting('task', 'regression')}."
        )
