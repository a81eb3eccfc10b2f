"""Reads a config from a file, and applies overrides from the command line."""

import ast
import difflib
import json
import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, listing
from capsjax.training.checks import RULES, check_together, check_value
from capsjax.training.defaults import default_config

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the configs inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_WORDS = {"true": True, "false": False, "none": None}


def read_config(spec: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """`spec` is NAME, FILE.py or a run's config.json. The first two may end in :VARIANT."""
    path, variant = find_config(spec)
    try:
        values = _values_in(path, variant)
    except Exception as error:  # the file is the user's code, and may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = " ".join(str(error).split()).rstrip(".")
        raise CapsjaxError(f"Cannot use {spec}{''.join(lines[-1:])}: {cause}.") from error
    config = complete(values)

    overrides = overrides or {}
    for key, other in (("num_steps", "num_epochs"), ("num_epochs", "num_steps")):
        if key in overrides:
            config[other] = None
    if "data.name" in overrides:
        config.data.path = None
    for key, text in overrides.items():
        _assign(config, key, _parse(config, key, text))
    if overrides.keys() >= {"num_steps", "num_epochs"} and config.num_steps and config.num_epochs:
        raise CapsjaxError("Both num_steps and num_epochs set the run's length. Give only one.")
    check_together(config, overrides)
    return config


def find_config(spec: str) -> tuple[Path, str]:
    """The file, and the variant or ""."""
    match = re.fullmatch(r"(.+):(\w+)", spec)
    name, variant = match.groups() if match else (spec, "")
    for path in (Path(name).expanduser(), SHIPPED / f"{name}.py"):
        if path.is_file():
            return path, variant
    shipped = sorted(path.stem for path in SHIPPED.glob("*.py"))
    raise CapsjaxError(f"There is no config {name}. Give a file, or one of {listing(shipped, 30)}.")


def _values_in(path: Path, variant: str) -> Mapping[str, Any]:
    if path.suffix == ".json":
        return dict(json.loads(path.read_bytes()))
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise ValueError("it must define get_config()")
    if variant and not get_config.__code__.co_argcount:
        raise ValueError(f"it has no variants; leave out :{variant}")
    config = get_config(variant) if variant else get_config()
    if not isinstance(config, ConfigDict):
        raise ValueError("get_config() must return a ConfigDict")
    return config.to_dict()


def complete(values: Mapping[str, Any]) -> ConfigDict:
    """The defaults, with `values` checked and laid over them."""
    config = default_config()
    for key, value in flatten(values).items():
        _assign(config, key, tuple(value) if isinstance(value, list) else value)
    return config


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """{"data": {"path": x}} as {"data.path": x}."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": x for inner, x in flatten(value).items()})
        else:
            flat[key] = value
    return flat


def _require_key(key: str) -> None:
    if key not in RULES:
        near = [known for known in RULES if known.endswith("." + key.rpartition(".")[2])]
        near = near or difflib.get_close_matches(key, RULES, n=1)
        remedy = f"Did you mean {near[0]}?" if near else "`capsjax train --help` lists the keys."
        raise CapsjaxError(f"There is no config key {key}. {remedy}")


def _assign(config: ConfigDict, key: str, value: Any) -> None:
    _require_key(key)
    if value is not None or _DEFAULTS[key] is not None:
        check_value(key, value)
    config.update_from_flattened_dict({key: value})


def _parse(config: ConfigDict, key: str, text: str) -> Any:
    """The value that `text` spells, or else the text itself."""
    _require_key(key)
    group, _, name = key.rpartition(".")
    kind = (config[group] if group else config).get_type(name)
    if kind is str:
        return None if text == "None" else text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text.replace("x", ","))
    except (ValueError, SyntaxError):
        return text
    if kind is bool and value in (0, 1):
        return bool(value)
    if kind is tuple and type(value) is int:
        return (value,)
    return tuple(value) if isinstance(value, list) else value


_DEFAULTS = flatten(default_config().to_dict())
