"""Finds what several examples share, such as a patient, and which must stay in one split."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from capsjax.data.source import Expected, Part
from capsjax.data.sources.split_names import words_of
from capsjax.errors import CapsjaxError, listing, setting

# A column of one of these names holds the groups, whatever its values.
GROUP_NAMES = ("group", "group_id", "patient_id", "patient", "subject_id", "lesion_id", "case_id")
NO_GROUPS = "none"  # the value of a key that says that there are none
_OWNER = (
    "patient|subject|sub|participant|person|speaker|writer|volunteer|donor|user|animal|mouse"
    "|case|study|exam|session|recording|video|slide|specimen|instance|house"
)
_ID_NAME = re.compile(
    rf"(?:.* )?(?:{_OWNER})s?(?: ?(?:name|no|nr|num|number|code))?|(?:.* |{_OWNER})?u?u?ids?|id .*"
)
_ID_VALUE = re.compile(r"[^\W\d]\D*\d+\D?")  # such as P017
_ID_IN_NAME = re.compile(rf"(?<![a-z])(?:{_OWNER})[ _-]?\d+")
FEWEST_GROUPS = 5  # fewer are more likely sites or scanners, and hardly fill three splits
FEWEST_IN_CLASS = 3  # one for each split
BY_CHANCE = 1e-4  # a column that goes with the labels more closely than this is no accident


def group_column(
    columns: Mapping[str, np.ndarray],
    labels: np.ndarray,
    task: str,
    where: object,
    expected: Expected,
) -> str | None:
    """Picks the repeated ID among columns of text that nothing else uses, if there is one."""
    if expected.literal or expected.columns.get("group") == NO_GROUPS:
        return None
    if (known := expected.settled.get("group_column")) in columns:
        return known
    repeated = {name: x for name, x in columns.items() if 1 < len(set(x)) < len(x)}
    if task == "classification":  # whose classes a column may only spell in another way
        repeated = {name: x for name, x in repeated.items() if not _settles(labels, x)}
    ids = [name for name in repeated if _ID_NAME.fullmatch(" ".join(words_of(name)))]
    for name in ids:
        holds_the_others = all(_settles(repeated[x], repeated[name]) for x in ids)
        if holds_the_others and len(set(repeated[name])) >= FEWEST_GROUPS:
            return name
    suspects = ids or [
        name
        for name, x in repeated.items()
        if (len(set(x)) >= FEWEST_GROUPS and all(map(_ID_VALUE.fullmatch, set(x))))
        or (task != "segmentation" and _gives_away(x, _numbered(labels)))
    ]
    if suspects and expected.is_own:
        raise CapsjaxError(
            f"Several examples of {where} share a value of {listing(suspects)}. If that is a "
            f"patient or the like, set {setting('data.group_column', suspects[0])} to keep it in "
            f"one split. If not, set {setting('data.group_column', NO_GROUPS)}."
        )
    return None


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()


def _settles(first: np.ndarray, second: np.ndarray) -> bool:
    """Tells whether examples with one value of `first` always have one value of `second`."""
    return len(set(zip(first.tolist(), second.tolist(), strict=True))) == len(set(first.tolist()))


def _gives_away(column: np.ndarray, labels: np.ndarray) -> bool:
    """Tells whether a network could learn the labels by recognising the column's values."""
    repeats, shares = len(column) - len(set(column)), np.bincount(labels) / len(labels)
    is_many = len(set(column)) >= FEWEST_GROUPS
    return is_many and _settles(column, labels) and float(shares @ shares) ** repeats < BY_CHANCE


def groups_in_paths(
    parts: Mapping[str, Part],
    folders: Mapping[str, Sequence[tuple[str, ...]]],
    where: object,
    expected: Expected,
) -> dict[str, object]:
    """Gives groups to parts of files, by a folder for each patient or by names like patient7_1.png.

    Args:
      folders: for each file, the folders above it that tell neither its split nor its class.

    Returns:
      what `Source.settled` should say of that.
    """
    choice = expected.keys.get("group_folders")
    if expected.literal or NO_GROUPS in (choice, expected.columns.get("group")):
        return {}
    ids = np.concatenate([part.ids for part in parts.values()]).tolist()
    places = [x for split in parts for x in folders[split]]
    kinds = [
        x if part.task == "classification" else "" for part in parts.values() for x in part.labels
    ]
    names, settled = None, dict(expected.settled)
    if (depth := settled.get("group_depth", _first_branching(places, kinds))) is not None:
        # A file outside any such folder is a group of its own.
        names = [x[depth] if len(x) > depth else own for x, own in zip(places, ids, strict=True)]
        if "group_depth" not in settled and len(set(names)) == len(names):
            names = None
        elif not (choice or "group_depth" in settled or _are_ids(names, kinds)):
            if expected.is_own:
                raise _unclear_folders(sorted({x[depth] for x in places if len(x) > depth}), where)
            names = None
    if names:
        found: dict[str, object] = {"groups": f"folders such as {names[0]}", "group_depth": depth}
    elif all(matches := [_ID_IN_NAME.search(PurePath(x).stem.lower()) for x in ids]):
        names = [x[0] for x in matches if x]
        is_repeated = len(set(names)) < len(names) and _are_ids(names, kinds)
        if not (is_repeated or settled.get("group_in_name")):
            return {}
        found = {"groups": f"file names such as {names[0]}", "group_in_name": True}
    else:
        return {}
    ends = np.cumsum([len(part) for part in parts.values()])
    for part, own in zip(parts.values(), np.split(np.array(names), ends[:-1]), strict=True):
        part.groups = own
    return found


def _first_branching(places: list[tuple[str, ...]], kinds: list[str]) -> int | None:
    """Gives the first depth at which the files of one class lie in several folders."""
    for depth in range(max(map(len, places))):
        pairs = {(kind, x[depth]) for kind, x in zip(kinds, places, strict=True) if len(x) > depth}
        if len(pairs) > len(dict(pairs)):
            return depth
    return None


def _are_ids(names: list[str], kinds: list[str]) -> bool:
    """Tells whether names are numbered, and so many that every split can have each class."""
    sizes = Counter(kind for kind, _ in set(zip(kinds, names, strict=True)))
    are_many = len(set(names)) >= FEWEST_GROUPS and min(sizes.values()) >= FEWEST_IN_CLASS
    return are_many and all(re.search(r"\d", name) for name in set(names))


def _unclear_folders(names: list[str], where: object) -> CapsjaxError:
    return CapsjaxError(
        f"The images in {where} lie in folders such as {listing(names, 3)}. If each is a patient "
        f"or the like, set {setting('data.group_folders', 'inner')} to keep it in one split. If "
        f"not, set {setting('data.group_folders', NO_GROUPS)}."
    )
