"""--import: runs the user's own module, which registers a network, rule or backbone."""

import importlib
import sys
import traceback
from pathlib import Path

from capsjax.errors import CapsjaxError


def import_module(name: str) -> None:
    """`name` is a module that is installed or in the working directory, or a .py file."""
    folder, module = (
        (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
    )
    sys.path.insert(0, str(folder.expanduser().resolve()))
    try:
        importlib.import_module(module)
    except Exception as error:  # the module is the user's code, and may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.name == "<module>"]
        cause = " ".join(str(error).split()).rstrip(".")
        remedy = "" if lines else " Give an importable module's name, or the path of a .py file."
        raise CapsjaxError(f"Cannot import {name}{''.join(lines[:1])}: {cause}.{remedy}") from error
