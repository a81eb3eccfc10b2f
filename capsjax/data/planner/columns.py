"""Works out what each column of a table is for, and which ones hold pixels or samples."""

import math
import re
from collections import Counter

import numpy as np

from capsjax.data.examples import label_key, letters_of
from capsjax.data.formats.table import is_number, number_in, numbers_in_cell
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.headers import HEADERS, MIN_PIXELS, MIN_SAMPLES, Sheet, is_file
from capsjax.errors import CapsjaxError, listing, setting

ROLES = ("path", "label", "split", "group")  # in the order of a list without a header
_INDEX_NAMES = ("", "id", "index", "unnamed: 0")  # as pandas and Kaggle number the rows
_PIXEL_NAME = re.compile(r"(pixel|pix|px|p)?[ _.]?\d+(x\d+)?")
_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?(?:e[-+]\d+)?")
NEIGHBOURS = 8  # samples, beside which the first or the last of a signal should look alike


def assign_roles(table: Sheet, found: Findings) -> None:
    """Goes by the config, then by the usual headers, or by position in a list that has none."""
    names, roles = [letters_of(name) for name in table.header], table.roles
    present = [i for i, name in enumerate(table.header) if name]
    ends = {"first": [0] if _has_blank_corner(table) else present[:1], "last": present[-1:]}

    def column(name: str) -> list[int]:
        exact = [i for i in present if table.header[i] == name]
        return exact or [i for i in present if names[i] == letters_of(name)] or ends.get(name, [])

    for role in ROLES:
        if (name := getattr(found.keys, f"{role}_column")) in (None, NONE):
            continue
        is_list = role in ("path", "label") and name not in table.header
        asked = name.split(",") if is_list else [name]
        own = [x[0] for x in map(column, asked) if len(x) == 1 and x[0] in free_of(table, True)]
        if len(set(own)) == len(asked):
            roles[role] = own
        elif not found.earlier:
            raise CapsjaxError(
                f"{setting(f'data.{role}_column')} is {name!r}, and must name a column of its own. "
                f"{table.path} has {listing(filter(None, table.header))}."
            )
    if table.is_numbered:
        if len(present) <= len(ROLES) and not found.keys.signals:
            free = ([i] for i in free_of(table))
            roles |= dict(zip([x for x in ROLES if x not in roles], free, strict=False))
    else:
        for role, usual in HEADERS.items():
            own = [i for i in free_of(table, True) if names[i] in usual]
            if own and role not in roles:
                roles[role] = [min(own, key=lambda i: usual.index(names[i]))]
                if names.count(names[roles[role][0]]) > 1:
                    raise CapsjaxError(f"{table.path} has two {role} columns. Remove one.")
    if found.keys.group_column == NONE:
        roles.pop("group", None)


def free_of(table: Sheet, even_indices: bool = False) -> list[int]:
    """Gives the columns that have no role, and do not just number the rows."""
    taken = {i for own in table.roles.values() for i in own}
    free = [i for i in range(len(table.header)) if i not in taken]
    return [i for i in free if even_indices or table.header[i].lower() not in _INDEX_NAMES]


def _has_blank_corner(table: Sheet) -> bool:
    """Tells whether the header is all numbers, such as wavelengths, but for a blank first cell."""
    corner, *rest = table.header
    return not (corner or table.is_numbered) and all(map(is_number, rest))


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def pixel_columns(table: Sheet, found: Findings) -> list[int]:
    """Gives none for a list of files. Beside pixels, a column such as `id` may name no file."""
    first, paths = table.cells[0], table.roles.get("path")
    if paths and (found.keys.path_column or is_file(table.path, first[paths[0]].strip())):
        return []
    cell = table.roles.pop("pixels", None)
    if cell and (not paths or len(numbers_in_cell(first[cell[0]])) >= MIN_PIXELS):
        counts = [len(numbers_in_cell(x)) for x in table.cells[:, cell[0]]]
        is_image = counts[0] >= MIN_PIXELS and _is_square(counts[0])
        if odd := [n for n, x in enumerate(counts) if x != counts[0] or not is_image]:
            raise CapsjaxError(
                f"{table.line(odd[0])} has {counts[odd[0]]:,} pixels. Give every row a square "
                "grey image of one size, or save other shapes as an .npz file."
            )
        return cell
    names, columns = [name.lower() for name in table.header], free_of(table)
    by_name = [i for i in columns if _PIXEL_NAME.fullmatch(names[i])]
    if len(by_name) >= MIN_PIXELS and (_is_square(len(by_name)) or by_name == columns):
        columns = sorted(by_name, key=lambda i: [int(x) for x in re.findall(r"\d+", names[i])])
    are_an_image = _is_square(len(columns)) and all(map(is_number, first[columns]))
    if len(columns) < MIN_PIXELS or (paths and not are_an_image):
        return []
    if "label" not in table.roles and table.is_numbered and _is_square(len(columns) - 1):
        columns = _without_label(table, columns, found)
    if not _is_square(len(columns)):
        raise CapsjaxError(
            f"{table.path} has {len(columns):,} pixel columns, which is no square greyscale "
            f"image. Name the label column with {setting('data.label_column')}, or save other "
            "shapes as an .npz file."
        )
    return columns


def _without_label(table: Sheet, columns: list[int], found: Findings) -> list[int]:
    """Gives the label's role to the end that is less like the values."""

    def are_whole(numbers: np.ndarray) -> bool:
        return not np.any(numbers[np.isfinite(numbers)] % 1)

    def unlikeness(cells: np.ndarray) -> int:
        """It has names, or another kind of number, or at least it varies, as no padding does."""
        numbers = table.numbers(cells)
        words = sum(x.strip().lower() not in ("", "nan") for x in cells[np.isnan(numbers)])
        if 2 * words > len(cells):
            return 3
        known = numbers[np.isfinite(numbers)]
        varies = 2 * len(known) > len(cells) and np.ptp(known) > 0
        return 1 + (are_whole(known) != inner) if varies else 0

    inner = are_whole(table.numbers(table.cells[:, columns[1 : -1 : 1 + len(columns) // 32]]))
    front, back = (unlikeness(table.cells[:, columns[n]]) for n in (0, -1))
    # Beside fractions, a constant end could be the label of a file that has only one class.
    if {front, back} == {0, 1} and not inner and found.keys.task != "regression":
        front = back
    end = found.keys.label_end
    if not end and front == back:
        raise CapsjaxError(
            f"Either end of the rows of {table.path} could be the label. To train, set "
            f"{setting('data.label_column')} to first or last. To predict, remove that column."
        )
    if not end or min(front, back) < 2 <= max(front, back):
        end = "last" if back > front else "first"
        found.add("reading", f"the label is the {end} column, which is unlike the values")
    found.keys.label_end = found.keys.label_end or end
    table.roles["label"] = [label := columns[-1 if end == "last" else 0]]
    return [i for i in columns if i != label]


def sample_columns(table: Sheet, found: Findings, labelled: bool) -> list[int]:
    """A table without a header has its label at one end, unless it is a bare one to predict on."""
    to = found.earlier.preprocessing if found.earlier else None
    length, width = (to and to.signal_length) or 0, sum(map(bool, table.header))
    is_short = width < length and to and to.padded
    is_bare = not labelled and table.is_numbered and (width == length or is_short)
    table.roles = {k: x for k, x in table.roles.items() if k in ROLES[1:] and not is_bare}
    columns = free_of(table)
    if is_bare:
        return columns
    has_label = labelled or length == len(columns) - 1
    if has_label and "label" not in table.roles and table.is_numbered and len(columns) > 2:
        columns = _without_label(table, columns, found)
    columns = _samples_among(table, columns, found)
    if not table.is_numbered:
        # If just one column is left beside the samples and it holds names, those are the labels.
        left = list(set(free_of(table)) - set(columns)) or ([0] if _has_blank_corner(table) else [])
        if len(left) == 1 and not np.isfinite(table.numbers(table.cells[:, left])).any():
            table.roles.setdefault("label", left)
        names = tuple(label_key(table.header[i]) for i in columns)
        if not found.keys.samples and len(set(names)) == len(names):
            found.keys.samples = names
    if len(columns) < MIN_SAMPLES:
        raise CapsjaxError(
            f"{table.path} has {len(columns)} columns of values, and the config says that it holds "
            "signals. Give each row a label and one whole series."
        )
    first, last = table.header[columns[0]], table.header[columns[-1]]
    found.add("reading", f"the samples are the columns {first} to {last}")
    return columns


def _samples_among(table: Sheet, columns: list[int], found: Findings) -> list[int]:
    """Gives the columns that hold the samples, in the order of time."""
    keys = [label_key(name) for name in table.header]
    if (names := found.keys.samples) and not table.is_numbered:
        lacking = tuple(name for name in names if name not in keys)
        may_be_shorter = not found.earlier or found.earlier.preprocessing.padded
        if lacking and not (may_be_shorter and names[-len(lacking) :] == lacking != names):
            raise CapsjaxError(
                f"{table.path} lacks the columns {listing(lacking, 3)}, which the training signals "
                "have. Give it the same header."
            )
        return [keys.index(name) for name in names if name in keys]
    if span := found.keys.signal_columns:
        ends = [label_key(name) for name in span.split(":")]
        if span == "all" or (len(ends) == 2 and set(ends) <= set(keys)):
            first, last = (0, len(keys)) if span == "all" else map(keys.index, ends)
            return [i for i in columns if first <= i <= last]
        if not found.earlier:
            raise CapsjaxError(
                f"{setting('data.signal_columns')} is {span!r}. Write FIRST:LAST or all. "
                f"{table.path} has the columns {listing(filter(None, table.header))}."
            )
    return (_with_like_ends if table.is_numbered else _numbered_series)(table, columns)


def _unclear(table: Sheet, cause: str, columns: list[int]) -> CapsjaxError:
    span = f"{table.header[columns[0]]}:{table.header[columns[-1]]}"
    return CapsjaxError(
        f"{cause} Name the first and last columns of the signal, as in "
        f"{setting('data.signal_columns', span)}, or set it to all."
    )


def _numbered_series(table: Sheet, columns: list[int]) -> list[int]:
    """Picks the columns whose names differ only in a number, such as t0 to t99 or 400 to 700 nm.

    Several such series of one length, such as x, y and z, are joined.
    """
    stems = {i: _NUMBER.sub("#", table.header[i].casefold()) for i in columns}
    sizes = {x: n for x, n in Counter(stems.values()).items() if "#" in x and n >= MIN_SAMPLES}
    chosen = [i for i in columns if stems[i] in sizes]
    is_plain = len(set(sizes.values())) == 1 and 2 * len(chosen) >= len(columns)
    if len(columns) >= MIN_SAMPLES and not is_plain:
        longest = [i for i in chosen if sizes[stems[i]] == max(sizes.values())] or columns
        cause = f"The header of {table.path} does not show which columns are samples."
        raise _unclear(table, cause, longest)
    if len(sizes) != 1 or next(iter(sizes)).count("#") > 1:
        return chosen
    times = {i: number_in(_NUMBER.findall(table.header[i].casefold())[0]) for i in chosen}
    are_distinct = len(set(times.values())) == len(times)
    return sorted(chosen, key=times.__getitem__) if are_distinct else chosen


def _with_like_ends(table: Sheet, columns: list[int]) -> list[int]:
    """Without a header, refuses a first or last sample that looks like an ID or a second target."""
    if len(columns) <= NEIGHBOURS:
        return columns
    for order in columns, columns[::-1]:
        numbers = table.numbers(table.cells[:, order[: NEIGHBOURS + 1]])
        numbers = numbers[np.isfinite(numbers).all(1)]
        if len(numbers) < NEIGHBOURS or not np.ptp(end := numbers[:, 0]):
            continue
        inner = numbers[:, 1:]
        low, high = inner.min() - np.ptp(inner), inner.max() + np.ptp(inner)
        alone_is_whole = not np.any(end % 1) and np.mean(inner % 1 > 0) > 0.5
        is_far = np.ptp(inner) > 0 and not low <= np.median(end) <= high
        if alone_is_whole or is_far or (np.diff(end) == 1).all():
            cause = f"Column {table.header[order[0]]} of {table.path}, counted from 0, is unlike"
            raise _unclear(table, f"{cause} the samples beside it, as an ID is.", sorted(order[1:]))
    return columns
