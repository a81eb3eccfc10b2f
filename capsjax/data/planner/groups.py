"""Finds what several examples share, such as a patient, and which must stay in one split.

A candidate is any column, any level of folders, or any field of the file names. If it repeats and
is named like a patient, or tells the label far better than chance, it is a group or a question.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from capsjax.data.examples import ExampleTable, codes_of, each_distinct, group_key, label_key
from capsjax.data.layouts.names import words_of
from capsjax.data.planner.findings import NONE, Findings
from capsjax.errors import CapsjaxError, setting

SPARE = "spare "  # begins the name of a column that the source has, and that has no role
# A column of one of these names holds the groups, whatever its values.
GROUP_NAMES = ("group", "group_id", "patient_id", "patient", "subject_id", "lesion_id", "case_id")
OWNER = (
    "patient|subject|sub|participant|person|speaker|writer|volunteer|donor|user|animal|mouse"
    "|case|study|exam|session|recording|video|slide|specimen|instance|house"
)
_ID_NAME = (
    rf"(?:.* )?(?:{OWNER})s?(?: ?(?:name|no|nr|num|number|code))?|(?:.* |{OWNER})?u?u?ids?|id .*"
)
_CODE = r"[^\W\d]\D*\d+\D?"  # such as P017
_BY_OWNER, _BY_CODE = rf"(?<![a-z])(?:{OWNER})[ _-]?\d+", r"^(?!img)[a-z]{1,3}\d+(?=[ _-])"
_FIELD, _GAP = "[^-_. ]+", "[-_. ]+"
_FIELDS = (
    *(f"^(?:{_FIELD}{_GAP}){{{n}}}({_FIELD})" for n in range(8)),
    *(f"({_FIELD})(?:{_GAP}{_FIELD}){{{n}}}$" for n in (2, 3, 4)),
    r"^\D*\d+",
)
_BEGINNINGS = (*(f"^{_FIELD}(?:{_GAP}{_FIELD}){{{n}}}" for n in (1, 2, 3)), r"^(.*\D)\d+\D+$")
SAMPLED_NAMES = 100  # which show whether a pattern fits most names
FEWEST_GROUPS = 5  # fewer are more likely sites or scanners, and hardly fill three splits
FEWEST_IN_CLASS = 3  # one for each split
FAR_BETTER = 1 / 3  # of the way from chance to certainty, which a patient's age never comes near
SURELY = 3.7  # standard errors, which chance exceeds once in 10,000 times
FEW_REPEATS = 0.1  # of the examples. Names that repeat less than this most likely do so by accident


class Candidate(NamedTuple):
    """Setting `key` to `value` chooses it. An example that it says nothing of has an empty cell."""

    about: str
    key: str
    value: str
    cells: np.ndarray
    is_named: bool = False  # like a patient
    is_code: bool = False  # which may be a patient's

    @property
    def choice(self) -> str:
        value = {"group_folders": "inner", "group_pattern": f"'{self.value}'"}
        return setting(f"data.{self.key}", value.get(self.key, self.value))


def tells(values: np.ndarray, kinds: np.ndarray) -> bool:
    """Tells whether examples that share a value share their kind far more often than others do."""
    others = np.bincount(values)[values] - 1
    pairs = codes_of(values * (kinds.max() + 1) + kinds)
    shares, repeats = np.bincount(kinds) / len(kinds), len(values) - len(np.unique(values))
    if (chance := shares @ shares) == 1 or np.mean(others > 0) < FEW_REPEATS:
        return False
    lead = np.mean((np.bincount(pairs)[pairs] - 1)[others > 0] / others[others > 0]) - chance
    return bool(
        lead > FAR_BETTER * (1 - chance) and lead**2 * repeats > SURELY**2 * chance * (1 - chance)
    )


def _numbered(cells: np.ndarray) -> np.ndarray:
    keys = each_distinct(group_key, cells)
    return codes_of(np.where(cells == "", np.arange(len(cells)), keys))


def _matches(pattern: str, names: np.ndarray) -> np.ndarray:
    search = re.compile(pattern, re.IGNORECASE).search
    return each_distinct(lambda name: ((x := search(name)) and x[min(1, x.re.groups)]) or "", names)


def _candidates(table: ExampleTable, names: np.ndarray) -> Iterator[Candidate]:
    for column in (x for x in table.columns if x.startswith(SPARE)):
        name, cells = column.removeprefix(SPARE), table[column]
        is_named = re.fullmatch(_ID_NAME, " ".join(words_of(name))) is not None
        is_code = all(re.fullmatch(_CODE, x) for x in set(cells))
        yield Candidate(f"the column {name}", "group_column", name, cells, is_named, is_code)
    for level in range(max(x.count("/") + bool(x) for x in set(table["folders"]))):
        cells = each_distinct(lambda x, n=level: "".join(x.split("/")[n : n + 1]), table["folders"])
        is_named = all(re.search(r"\d|^$", x) for x in set(cells))
        about = f"folders such as {max(cells)}"
        yield Candidate(about, "group_folders", f"level {level + 1}", cells, is_named, True)
    some = names[:: 1 + len(names) // SAMPLED_NAMES]
    for pattern in (_BY_OWNER, _BY_CODE, *_FIELDS, *_BEGINNINGS):
        if 2 * np.count_nonzero(_matches(pattern, some)) > len(some):
            cells, kind = _matches(pattern, names), (pattern == _BY_OWNER, pattern == _BY_CODE)
            yield Candidate(_part_of(names, cells), "group_pattern", pattern, cells, *kind)


def _part_of(names: np.ndarray, parts: np.ndarray) -> str:
    row = np.argmax(parts != "")
    return f"the part {parts[row]} of file names such as {names[row]}"


def decide_groups(
    table: ExampleTable, kinds: np.ndarray, copies: np.ndarray, found: Findings
) -> ExampleTable:
    """`kinds` numbers the labels, and `copies` the look-alikes, which stay together anyway."""
    keys, asked = found.keys, (found.keys.group_column, found.keys.group_folders)
    names = each_distinct(lambda x: x.rpartition("/")[2], table["path"])
    names[table["row"] != ""] = ""
    if keys.group_pattern:
        table = _by_pattern(table, names, found)
    is_given = table["group"].any()
    if is_given and "groups" not in found.reasons:
        found.decide("groups", "the column group")
    if NONE in asked or (is_given and (any(asked) or keys.group_pattern or found.earlier)):
        return table
    classes = kinds if found.task == "classification" else np.zeros(len(table), int)
    open_ones: list[tuple[Candidate, np.ndarray]] = []
    for candidate in _candidates(table, names):
        codes = _numbered(candidate.cells)
        is_new = not any(np.array_equal(codes, x) for _, x in open_ones)
        is_asked = getattr(keys, candidate.key) == candidate.value
        if is_asked or (is_new and _repeats(candidate, codes, classes, table)):
            open_ones.append((candidate, codes))
    if not is_given and (chosen := _chosen(open_ones, classes, keys)):
        setattr(keys, chosen.key, chosen.value)
        found.decide("groups", chosen.about)
        table = table.set(group=chosen.cells)
    if not (found.earlier or any(asked)):
        _ask(table, open_ones, kinds, copies, found)
    return table


def _by_pattern(table: ExampleTable, names: np.ndarray, found: Findings) -> ExampleTable:
    key, pattern = setting("data.group_pattern"), found.keys.group_pattern
    try:
        cells = _matches(pattern, names)
    except re.error as error:
        raise CapsjaxError(f"{key} is no regular expression ({error}). Correct it.") from None
    if not (cells.all() or found.earlier):
        name = table.name(np.argmax(cells == ""))
        raise CapsjaxError(f"{key} finds nothing in the name of {name}. Make it fit every file.")
    found.decide("groups", _part_of(names, cells))
    return table.set(group=cells)


def _repeats(
    candidate: Candidate, codes: np.ndarray, classes: np.ndarray, table: ExampleTable
) -> bool:
    """Tells whether it parts the examples of a class into sets, and is not just the label again."""
    within = codes_of(codes * (classes.max() + 1) + classes)
    sets = np.sum(np.bincount(within)[np.unique(within[candidate.cells != ""])] > 1)
    count = classes.max() + 1
    if candidate.key == "group_folders":  # where even folders of one image may differ from the rest
        return sets > 0 and len(np.unique(within[candidate.cells != ""])) > count
    if candidate.is_named and codes.max() < len(codes) - 1 and within.max() + 1 > count:
        return candidate.key == "group_column" or sets > 0
    is_label = np.equal(*(each_distinct(label_key, x) for x in (candidate.cells, table["label"])))
    fewest = FEWEST_IN_CLASS if candidate.value in _BEGINNINGS else 1
    return bool(sets > count * fewest and is_label.mean() < 0.5)


def _chosen(
    candidates: list[tuple[Candidate, np.ndarray]], classes: np.ndarray, keys: Any
) -> Candidate | None:
    """Takes what the config names. Or else a named candidate whose groups hold all the others'."""
    for candidate, _ in candidates:
        is_inner = candidate.key == "group_folders" and keys.group_folders == "inner"
        if is_inner or getattr(keys, candidate.key) == candidate.value:
            return candidate
    named = [x for x in candidates if x[0].is_named]
    for candidate, codes in named:
        rivals = (x for other, x in named if other.key == candidate.key == "group_column")
        holds_all = all(len(np.unique(x * len(codes) + codes)) == x.max() + 1 for x in rivals)
        in_class = np.bincount(np.unique(np.c_[classes, codes], axis=0)[:, 0]).min()
        fills_splits = in_class >= FEWEST_IN_CLASS or candidate.key == "group_column"
        if holds_all and fills_splits and codes.max() + 1 >= FEWEST_GROUPS:
            return candidate
    return None


def _ask(
    table: ExampleTable,
    candidates: list[tuple[Candidate, np.ndarray]],
    kinds: np.ndarray,
    copies: np.ndarray,
    found: Findings,
) -> None:
    """Judges one training example of each set that is kept together already."""
    has_groups, train = table["group"].any(), np.flatnonzero(table["split"] == "train")
    for together in (copies, _numbered(table["group"])):
        train = train[np.sort(np.unique(together[train], return_index=True)[1])]
    suspects = []
    for candidate, codes in candidates:
        own = codes_of(codes[train])
        sets = np.sum(np.bincount(own) > 1)
        is_many = sets >= FEWEST_GROUPS
        is_likely = is_many or candidate.key == "group_folders"
        looks_so = candidate.is_named or (candidate.is_code and is_likely)
        if (sets and looks_so and not has_groups) or (is_many and tells(own, kinds[train])):
            suspects.append((not looks_so, sets, candidate))
    if suspects:  # the coarsest first, since that is the safest
        first, *others = (x[2] for x in sorted(suspects, key=lambda x: x[:2]))
        rest = "".join(f" Or for {x.about}, set {x.choice}." for x in others[:2])
        key = "data.group_folders" if first.key == "group_folders" else "data.group_column"
        found.ask(
            f"Several examples share {first.about}. If that is a patient or the like, set "
            f"{first.choice} to keep it in one split.{rest} If there are no groups, set "
            f"{setting(key, NONE)}."
        )
