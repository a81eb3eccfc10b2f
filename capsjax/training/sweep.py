"""Many runs of one config, and the table that compares them."""

import itertools
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, Diverged, warn
from capsjax.training.config import read_config
from capsjax.training.folder import RunFolder
from capsjax.training.resolve import load_data
from capsjax.training.trainer import train

Settings = dict[str, str]  # overrides, as on the command line
Summary = dict[str, Any]
ACCURACIES = ("validation_accuracy", "test_accuracy")
COSTS = ("parameters", "step_seconds", "step_bytes")


class Row(NamedTuple):
    variant: Settings
    tuned: Settings
    summaries: list[Summary]  # of the seeds that finished
    diverged: int

    def mean(self, key: str) -> float | None:
        values = [summary[key] for summary in self.summaries if summary.get(key) is not None]
        return statistics.fmean(values) if values else None

    def deviation(self, key: str) -> float | None:
        """The sample standard deviation over seeds."""
        values = [summary[key] for summary in self.summaries]
        return statistics.stdev(values) if len(values) > 1 else None


@dataclass
class Sweep:
    """Each run has a folder of its own, so a sweep resumes because its runs do."""

    spec: str
    overrides: Settings
    folder: Path
    seeds: int

    def run(self, variants: list[Settings], trials: list[Settings]) -> list[Row]:
        """A row for each variant, the best on validation first."""
        self._check(variants, trials)
        rows = [self._row(variant, trials) for variant in variants]
        return sorted(rows, key=lambda row: (row.diverged, -(row.mean(ACCURACIES[0]) or 0)))

    def _check(self, variants: list[Settings], trials: list[Settings]) -> None:
        """Finds mistakes in any run's config before the first run starts."""
        if RunFolder(self.folder).is_run():
            raise CapsjaxError(f"{self.folder} is a run, not a sweep. Choose another --workdir.")
        for variant, trial in itertools.product(variants, trials):
            if "seed" in variant | trial:
                raise CapsjaxError("A sweep varies the seed itself. Pass --seeds=N.")
            if both := variant.keys() & trial.keys():
                raise CapsjaxError(f"{min(both)} is both varied and tuned. Choose one.")
            config = self._config(variant | trial)
            if not config.data.validation_fraction and not len(load_data(config).validation.labels):
                raise _no_validation()

    def _row(self, variant: Settings, trials: list[Settings]) -> Row:
        firsts = [(trial, self._train(variant | trial, 0)) for trial in trials]
        finished = [(trial, summary) for trial, summary in firsts if summary]
        if not finished:
            return Row(variant, {}, [], 1)
        tuned, first = max(finished, key=lambda pair: pair[1]["validation_accuracy"])
        results = [first, *(self._train(variant | tuned, n) for n in range(1, self.seeds))]
        return Row(variant, tuned, [x for x in results if x], results.count(None))

    def _config(self, settings: Settings) -> ConfigDict:
        return read_config(self.spec, self.overrides | settings)

    def _train(self, settings: Settings, index: int) -> Summary | None:
        config = self._config(settings)
        config.seed += index
        words = [f"{key}={quote(value, safe='')}" for key, value in settings.items()]
        name = "+".join([*words, f"seed={config.seed}"])
        print(f"\n== {name}")
        try:
            summary = train(config, self.folder / name)
        except Diverged as error:
            warn(f"{name} diverged. {error}")
            return None
        finally:
            jax.clear_caches()  # or every run's compiled steps stay in memory
        if summary["validation_accuracy"] is None:
            raise _no_validation()
        return summary


def _no_validation() -> CapsjaxError:
    return CapsjaxError(
        "A sweep ranks on validation images, and there are none. "
        "Raise --config.data.validation_fraction."
    )


def _words(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def figures_table(rows: list[Row]) -> list[list[str]]:
    """Plain numbers, for a program."""
    accuracies = [f"{key}_{what}" for key in ACCURACIES for what in ("mean", "std")]
    table = [["variant", "tuned", "seeds", "diverged", *accuracies, *COSTS]]
    for row in rows:
        figures: list[float | None] = [len(row.summaries), row.diverged]
        figures += [x for key in ACCURACIES for x in (row.mean(key), row.deviation(key))]
        cells = ["" if x is None else f"{x:.10g}" for x in (*figures, *map(row.mean, COSTS))]
        table.append([_words(row.variant) or "as configured", _words(row.tuned), *cells])
    return table


def readable_table(rows: list[Row]) -> list[list[str]]:
    def shown(value: float | None, unit: float, style: str) -> str:
        return "" if value is None else format(value / unit, style)

    table = [["variant", "tuned", "seeds", "validation, %", "test, %"]]
    table[0] += ["parameters", "step, ms", "step, MB"]
    for row in rows:
        seeds = str(len(row.summaries)) + (f", {row.diverged} diverged" if row.diverged else "")
        cells = [_words(row.variant) or "as configured", _words(row.tuned), seeds]
        for key in ACCURACIES:
            both = (shown(x, 0.01, ".2f") for x in (row.mean(key), row.deviation(key)))
            cells.append(" ± ".join(filter(None, both)))
        units = zip(COSTS, (1, 1e-3, 1e6), strict=True)
        table.append(cells + [shown(row.mean(key), unit, ",.0f") for key, unit in units])
    if not any(row.tuned for row in rows):
        return [[cells[0], *cells[2:]] for cells in table]
    return table
