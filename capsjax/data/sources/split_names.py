"""Tells which split a folder's name or a table's cell stands for."""

import re
from collections.abc import Iterable

from capsjax.data.source import SPLIT_NAMES

# Words that say nothing of what a folder holds, as in `training_set` or `PublicTest`.
_FILLERS = (
    "dataset",
    "data",
    "set",
    "split",
    "images",
    "image",
    "imgs",
    "img",
    "public",
    "private",
)
_FILLER = "|".join(_FILLERS)
_SPLIT_WORD = re.compile(f"(?:{_FILLER})?({'|'.join(SPLIT_NAMES)})(?:{_FILLER})?")


def words_of(name: str) -> list[str]:
    """Gives the words of a name in lower case, however they are joined, and without numbers."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_and_rest(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Gives the one split that a name mentions, if any, and its other telling words."""
    words = [word for word in words_of(name) if word not in _FILLERS]
    found = {word: SPLIT_NAMES[x[1]] for word in words if (x := _SPLIT_WORD.fullmatch(word))}
    splits = set(found.values())
    return splits.pop() if len(splits) == 1 else None, tuple(x for x in words if x not in found)


def split_of(name: str) -> str | None:
    """Gives the split of a name that says nothing else: `test_set` has one, `test_tube` none."""
    split, rest = split_and_rest(name)
    return None if rest else split


def splits_among(names: Iterable[str]) -> dict[str, str]:
    """Gives the split of each name that has one, judged beside the others.

    `seg_train` counts beside `seg_test`, which differs from it in the split alone. A public test
    beside a private one is for validation, as in competitions.
    """
    parsed = {name: split_and_rest(name) for name in names}
    found = {name: (split, rest) for name, (split, rest) in parsed.items() if split}
    kinds = set(found.values())
    splits = {
        name: split
        for name, (split, rest) in found.items()
        if not rest or any(rest == words and split != other for other, words in kinds)
    }
    tests = [name for name, split in splits.items() if split == "test"]
    if any("private" in name.lower() for name in tests):
        splits |= {name: "validation" for name in tests if "public" in name.lower()}
    return splits
