"""Trains variants of a config over several seeds or folds, and ranks them on validation."""

import argparse
import itertools
import shlex
from pathlib import Path

from capsjax.cli.process import keep_freed_memory
from capsjax.cli.train import default_workdir
from capsjax.errors import CapsjaxError, listing
from capsjax.files import replacing
from capsjax.tables import csv_text, latex_text, markdown_text

Settings = dict[str, str]
SUFFIXES = (".md", ".csv", ".predictions.csv", ".tex", ".pdf", ".png")  # of all that it may write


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
    seeds, folds = arguments.seeds, arguments.folds
    for name, value, least in (("seeds", seeds, 1), ("folds", folds, 2)):
        if value is not None and value < least:
            raise CapsjaxError(f"--{name} is {value}. It must be {least} or more.")
    variants = _grid(arguments.vary) if arguments.vary or not arguments.variant else []
    variants += map(_settings, arguments.variant)
    keep_freed_memory()

    from capsjax.analysis.sweeps import curves_as_files, metrics_named, with_robustness
    from capsjax.training import sweep_results as results
    from capsjax.training.sweep import Sweep

    pairs = results.pairs_against(variants, list(map(_settings, arguments.against)))
    if not pairs and not folds and seeds != 1:
        pairs = [(index, 0) for index in range(1, len(variants))]
    default = f"{default_workdir(arguments.config, arguments.overrides)}-sweep"
    folder = Path(arguments.workdir or default).expanduser()
    sweep = Sweep(
        arguments.config, arguments.overrides, folder, seeds or (1 if folds else 3), folds
    )
    trials = _grid(arguments.tune)
    sweep.check(variants, trials)
    headline = sweep.task.headline
    names = (arguments.metrics or headline.name).lower().replace(",", " ").split()
    chosen = metrics_named(names, sweep.task)
    rows = [with_robustness(row, chosen) for row in sweep.run(variants, trials)]
    metrics, paper = (
        tuple(dict.fromkeys([*sweep.task.metrics, *chosen])),
        results.paper_table(rows, chosen),
    )

    page = markdown_text(results.readable_table(rows, headline))
    texts = {".csv": csv_text(results.metrics_table(rows, metrics)), ".tex": latex_text(paper)}
    if arguments.metrics:
        page += f"\nOn the test split:\n\n{markdown_text(paper)}"
    if folds:
        page += f"\nOver {folds} folds:\n\n{markdown_text(results.folds_table(rows, metrics))}"
        texts[".predictions.csv"] = csv_text(results.predictions_table(rows))
    if pairs:
        for metric in chosen:
            differences = markdown_text(results.differences_table(rows, pairs, metric))
            of = f", in {metric.title}" if arguments.metrics else ""
            page += f"\nPaired by {'fold' if folds else 'seed'}{of}:\n\n{differences}"
    print(f"\n{page}")
    contents = {
        suffix: text.encode(errors="backslashreplace")
        for suffix, text in ({".md": page} | texts).items()
    }
    finished = any(row.seeds for row in rows)
    _write_results(folder, contents | (curves_as_files(rows, headline) if finished else {}))
    if not finished:
        raise CapsjaxError("Every variant diverged. Lower the learning rate.")


def _write_results(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes the results, and keeps any others that are there under a numbered name."""
    files = {folder / f"results{suffix}": content for suffix, content in contents.items()}
    if any(file.exists() and file.read_bytes() != content for file, content in files.items()):
        names = (f"results-{number}" for number in itertools.count(1))
        name = next(name for name in names if not any(folder.glob(f"{name}.*")))
        for file in filter(Path.exists, (folder / f"results{x}" for x in SUFFIXES)):
            file.rename(file.with_name(name + file.name.removeprefix("results")))
        print(f"The earlier results are now {name}.md, {name}.csv and so on.")
    for file, content in files.items():
        with replacing(file) as stream:
            stream.write(content)
    print(f"Wrote {listing(file.name for file in files)} in {folder}.")


def _grid(axes: list[str]) -> list[Settings]:
    pairs = [_pair(axis) for axis in axes]
    if len(dict(pairs)) < len(pairs):
        raise CapsjaxError("A key is given twice. List all its values at once, as KEY=A,B,C.")
    choices = [[(key, value.strip()) for value in values.split(",")] for key, values in pairs]
    return [dict(choice) for choice in itertools.product(*choices)]


def _settings(text: str) -> Settings:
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
