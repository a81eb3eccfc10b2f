"""`capsjax.sweep`, whose work the sweep command does too."""

import itertools
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from capsjax.config.reading import flatten
from capsjax.errors import CapsjaxError, argument, listing, log
from capsjax.files import replace_text, replacing
from capsjax.runs.ensemble import BEST, Ensemble
from capsjax.runs.run import Run
from capsjax.sweeps import results
from capsjax.sweeps.results import Row, Settings
from capsjax.sweeps.running import Sweep
from capsjax.tables import csv_text, latex_text, markdown_text
from capsjax.training.api import with_path

SUFFIXES = (".md", ".csv", ".predictions.csv", ".tex", ".pdf", ".png")  # of all that it may write


def sweep(
    config: Any,
    workdir: str | os.PathLike[str] | None = None,
    data: Any = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    variants: Sequence[Mapping[str, Any]] = (),
    tune: Mapping[str, Sequence[Any]] | None = None,
    against: Sequence[Mapping[str, Any]] = (),
    metrics: Sequence[str] = (),
    seeds: int | None = None,
    folds: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Trains variants of a config, writes their results, and gives what `capsjax.load` gives.

    That is the runs of the variant that did best on validation, as one model. Its `path` holds
    results.csv and the other tables. The same call resumes a sweep.

    Args:
      config, workdir, data, overrides: as for `capsjax.train`. They apply to every run.
      vary: the values of each key. Every combination of them is a variant.
      variants: further variants, each a dict of keys. The key "name" says what to call it.
      tune: values that each variant tries on its first seed, of which it keeps the best.
      against: each gives the settings by which a variant's control differs from it.
      metrics: the columns of results.tex, such as "auc" or "pgd@0.1".
      seeds: how many each variant is trained on. The default is 3, or with folds, 1.
      folds: how many folds to cross-validate on.
    """
    settings, arrays = with_path(flatten(overrides or {}), data)
    folder = Path(tempfile.mkdtemp(prefix="capsjax-") if workdir is None else workdir).expanduser()
    runs = Sweep(config, settings, folder, seeds, folds, arrays)
    try:
        compare(runs, vary or {}, variants, tune or {}, against, metrics)
    except CapsjaxError:
        if workdir is None:
            shutil.rmtree(folder)
        raise
    best = Ensemble(folder)
    if workdir is None:
        weakref.finalize(best, shutil.rmtree, folder, ignore_errors=True)
    return best


def compare(
    runs: Sweep,
    vary: Mapping[str, Any],
    further: Sequence[Mapping[str, Any]],
    tune: Mapping[str, Any],
    against: Sequence[Mapping[str, Any]],
    names: Sequence[str],
) -> None:
    """Trains the runs, and writes their tables."""
    from capsjax.sweeps import measures  # late, since it loads matplotlib

    variants = _grid(vary, "vary") if vary or not further else []
    variants += _each_spelt(further, "variants")
    trials, pairs = (
        _grid(tune, "tune"),
        results.pairs_against(variants, _each_spelt(against, "against")),
    )
    if not pairs and not runs.folds and runs.seeds != 1:
        pairs = [(index, 0) for index in range(1, len(variants))]
    runs.check(variants, trials)
    headline, names = runs.task.headline, [names] if isinstance(names, str) else names
    chosen = measures.metrics_named(names or [headline.name], runs.task)
    rows = [
        measures.with_robustness(row, chosen, runs.arrays) for row in runs.run(variants, trials)
    ]

    metrics = tuple(dict.fromkeys([*runs.task.metrics, *chosen]))
    page, paper = (
        markdown_text(results.readable_table(rows, headline)),
        results.paper_table(rows, chosen),
    )
    texts = {".csv": csv_text(results.metrics_table(rows, metrics)), ".tex": latex_text(paper)}
    if names:
        page += f"\nOn the test split:\n\n{markdown_text(paper)}"
    if runs.folds:
        page += f"\nOver {runs.folds} folds:\n\n{markdown_text(results.folds_table(rows, metrics))}"
        texts[".predictions.csv"] = csv_text(results.predictions_table(rows))
    for metric in chosen if pairs else ():
        differences = markdown_text(results.differences_table(rows, pairs, metric))
        of = f", in {metric.title}" if names else ""
        page += f"\nPaired by {'fold' if runs.folds else 'seed'}{of}:\n\n{differences}"
    log.info(f"\n{page}")
    contents = {
        x: text.encode(errors="backslashreplace") for x, text in ({".md": page} | texts).items()
    }
    finished = results.ranked([row for row in rows if row.seeds], headline)
    _write_results(
        runs.folder, contents | (measures.curves_as_files(rows, headline) if finished else {})
    )
    if not finished:
        raise CapsjaxError("Every variant diverged. Lower the learning rate.")
    _name_the_best(runs.folder, finished[0])


def _name_the_best(folder: Path, row: Row) -> None:
    names = [x.folder.name for x in row.results if x.summary]
    replace_text(folder / BEST, json.dumps({"variant": row.name, "runs": names}, indent=2) + "\n")
    log.info(f"That folder predicts by the mean of the best variant's runs: {row.name}.")


def _write_results(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes the results, and keeps any others that are there under a numbered name."""
    files = {folder / f"results{suffix}": content for suffix, content in contents.items()}
    if any(file.exists() and file.read_bytes() != content for file, content in files.items()):
        names = (f"results-{number}" for number in itertools.count(1))
        name = next(name for name in names if not any(folder.glob(f"{name}.*")))
        for file in filter(Path.exists, (folder / f"results{x}" for x in SUFFIXES)):
            file.rename(file.with_name(name + file.name.removeprefix("results")))
        log.info(f"The earlier results are now {name}.md, {name}.csv and so on.")
    for file, content in files.items():
        with replacing(file) as stream:
            stream.write(content)
    log.info(f"Wrote {listing(file.name for file in files)} in {folder}.")


def _grid(axes: Mapping[str, Any], name: str) -> list[Settings]:
    if not isinstance(axes, Mapping) or not all(
        hasattr(x, "__len__") and len(x) and not isinstance(x, str) for x in axes.values()
    ):
        raise CapsjaxError(
            f"Give {argument(name)} a list for each key, as in {{'batch_size': [8, 16]}}."
        )
    return _each_spelt(
        [dict(zip(axes, x, strict=True)) for x in itertools.product(*axes.values())], name
    )


def _each_spelt(each: Sequence[Mapping[str, Any]], name: str) -> list[Settings]:
    """Spells values as the command line does, so that either resumes the other's sweep."""

    def spelt(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "x".join(map(spelt, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    if not all(isinstance(x, Mapping) for x in each):
        raise CapsjaxError(f"Give {argument(name)} a list of dicts, as in [{{'batch_size': 8}}].")
    return [{key: spelt(x) for key, x in flatten(settings).items()} for settings in each]
