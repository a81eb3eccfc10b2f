"""Trains variants of a config over several seeds or folds, and ranks them on validation."""

import argparse
import shlex
from pathlib import Path

from capsjax.cli.process import keep_freed_memory
from capsjax.cli.train import default_workdir
from capsjax.errors import CapsjaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "--config.KEY=VALUE applies to every run. Inside VALUES, write a list as 32x64. "
        "The KEY config swaps the whole config, as in --vary config=photos,custom."
    )
    parser.add_argument("--config", required=True, help="as for train")
    parser.add_argument("--workdir", type=Path, help="default: runs/NAME[-VARIANT][-DATA]-sweep")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="a variant for each comma-separated value; several of these make a grid",
    )
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="'KEY=VALUE ...'",
        help="one more variant, outside the grid; name=TEXT says what to call it",
    )
    parser.add_argument(
        "--tune",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="each variant tries these on its first seed, and keeps the best on validation",
    )
    parser.add_argument(
        "--against",
        action="append",
        default=[],
        metavar="'KEY=VALUE ...'",
        help="compare each variant with the one that differs from it by these settings; "
        "default: with the first variant",
    )
    parser.add_argument(
        "--metrics",
        metavar="A,B",
        help="the columns of results.tex, such as accuracy,auc,pgd@0.1; default: the first metric",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="default: 3, or with folds, 1")
    parser.add_argument(
        "--folds",
        type=int,
        metavar="K",
        help="cross-validate, and pair each variant with the first",
    )


def run(arguments: argparse.Namespace) -> None:
    vary, tune = _axes(arguments.vary), _axes(arguments.tune)
    variants, against = (list(map(_settings, x)) for x in (arguments.variant, arguments.against))
    metrics = (arguments.metrics or "").lower().replace(",", " ").split()
    default = f"{default_workdir(arguments.config, arguments.overrides)}-sweep"
    folder = Path(arguments.workdir or default).expanduser()
    keep_freed_memory()

    from capsjax.sweeps.api import compare
    from capsjax.sweeps.running import Sweep

    runs = Sweep(arguments.config, arguments.overrides, folder, arguments.seeds, arguments.folds)
    compare(runs, vary, variants, tune, against, metrics)


def _axes(texts: list[str]) -> dict[str, list[str]]:
    pairs = [_pair(text) for text in texts]
    if len(dict(pairs)) < len(pairs):
        raise CapsjaxError("A key is given twice. List all its values at once, as KEY=A,B,C.")
    return {key: [value.strip() for value in values.split(",")] for key, values in pairs}


def _settings(text: str) -> dict[str, str]:
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""  # a name may have # or \\
    try:
        return dict(map(_pair, list(words)))
    except ValueError as error:
        remedy = (
            """Put a name with spaces in quotes, as in --variant 'name="Our rule" KEY=VALUE'."""
        )
        raise CapsjaxError(f"{str(error).rstrip('.')}. {remedy}") from None


def _pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key or not value:
        raise CapsjaxError(f"Cannot read {text!r}. Write KEY=VALUE, such as model.routing=em.")
    return key.removeprefix("config."), value
