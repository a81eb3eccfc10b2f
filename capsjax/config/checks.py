"""The kinds of value that a config key may take, and how the command line spells them."""

import ast
import math
from collections.abc import Callable
from typing import Any, NamedTuple

_WORDS = {"true": True, "false": False, "none": None}


class Check(NamedTuple):
    kind: type
    accepts: Callable[[Any], bool]
    wording: str

    def parse(self, text: str) -> Any:
        """Gives the value that `text` spells, or else the text itself."""
        if self.kind is str:
            return None if text == "None" else text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        try:
            value = ast.literal_eval(text if text[:1] in "'\"" else text.replace("x", ","))
        except (ValueError, SyntaxError):
            return text
        if self.kind is bool and value in (0, 1):
            return bool(value)
        return (value,) if self.kind is tuple and type(value) in (int, float) else value


def whole(least: int) -> Check:
    wording = f"a whole number, {least} or more"
    return Check(int, lambda x: type(x) is int and least <= x < 2**31, wording)  # JAX's int32


def number(test: Callable[[float], bool], wording: str) -> Check:
    return Check(float, lambda x: type(x) in (int, float) and math.isfinite(x) and test(x), wording)


def one_of(*names: str) -> Check:
    return Check(str, lambda x: x in names, "one of " + ", ".join(names))


def is_storable(value: Any) -> bool:
    """Tells whether a value comes back from JSON as it went in, once lists are tuples."""
    if type(value) is tuple:
        return all(map(is_storable, value))
    return value is None or type(value) in (bool, int, float, str)


def like(default: Any) -> Check:
    """Makes the check for an option of a network or rule, from the type of its default."""
    checks = {
        bool: SWITCH,
        int: Check(
            int, lambda x: type(x) in (int, float), "a number"
        ),  # `rate: float = 0` is common
        float: Check(float, lambda x: type(x) in (int, float), "a number"),
        str: Check(str, lambda x: type(x) is str, "text"),
        tuple: Check(tuple, lambda x: type(x) is tuple and is_storable(x), "a list, such as 32,64"),
    }
    return checks.get(type(default), STORABLE)


COUNT = whole(1)
COUNTS = Check(
    tuple, lambda x: type(x) is tuple and all(map(COUNT.accepts, x)), "whole numbers, such as 32,64"
)
SIZE = Check(
    object,
    lambda x: COUNT.accepts(x) or (COUNTS.accepts(x) and len(x) in (2, 3)),
    "a side such as 64, or height and width such as 48x64",
)
WINDOW = SIZE._replace(wording="a number such as 3, or rows and columns such as 7x1")
WINDOWS = Check(
    tuple,
    lambda x: type(x) is tuple and all(map(SIZE.accepts, x)),
    "whole numbers, such as 5,3, or pairs of rows and columns, such as (7,1),(5,1)",
)
BLOCKS = Check(object, lambda x: x == "all" or whole(0).accepts(x), "a number of blocks, or all")
POSITIVE = number(lambda x: x > 0, "a number above 0")
AMOUNT = number(lambda x: x >= 0, "a number, 0 or more")
FRACTION = number(lambda x: 0 <= x < 1, "a number from 0 to below 1")
SHARE = number(lambda x: 0 < x <= 1, "a number above 0, up to 1")
UNIT = number(lambda x: 0 <= x <= 1, "a number from 0 to 1")
SWITCH = Check(bool, lambda x: type(x) is bool, "true or false")
TEXT = Check(str, lambda x: type(x) is str and x != "", "a name or a path")
STORABLE = Check(object, is_storable, "a number, text, true, false, or a list of those")
