"""Many runs of one config, and the table that compares them."""

import io
import itertools
import statistics
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, Diverged, setting, warn
from capsjax.runs.assemble import assemble
from capsjax.runs.folder import RunFolder
from capsjax.runs.opening import source_of
from capsjax.tasks.base import Metric
from capsjax.training.api import train
from capsjax.training.overrides import load_config
from capsjax.training.trainer import prepare

Settings = dict[str, str]  # overrides, as on the command line
Summary = dict[str, Any]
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
        """Gives the sample standard deviation over seeds."""
        values = [summary[key] for summary in self.summaries if summary[key] is not None]
        return statistics.stdev(values) if len(values) > 1 else None


@dataclass
class Sweep:
    """Each run has a folder of its own, so a sweep resumes because its runs do."""

    spec: str
    overrides: Settings
    folder: Path
    seeds: int
    metric: Metric = field(init=False)  # the task's headline, by which runs are ranked

    def run(self, variants: list[Settings], trials: list[Settings]) -> list[Row]:
        """Gives a row for each variant, the best on validation first."""
        self._check(variants, trials)
        rows = [self._row(variant, trials) for variant in variants]
        return sorted(rows, key=lambda row: (row.diverged, -self._merit(row.summaries)))

    def _merit(self, summaries: list[Summary]) -> float:
        """Gives the mean figure on validation, with the sign that makes higher better."""
        mean = statistics.fmean([x[f"validation_{self.metric.name}"] for x in summaries] or [0])
        return mean if self.metric.higher_is_better else -mean

    def _check(self, variants: list[Settings], trials: list[Settings]) -> None:
        """Finds mistakes in any run's config before the first run starts."""
        if RunFolder(self.folder).is_run():
            raise CapsjaxError(f"{self.folder} is a run, not a sweep. Choose another --workdir.")
        for variant, trial in itertools.product(variants, trials):
            if "seed" in variant | trial:
                raise CapsjaxError("A sweep varies the seed itself. Pass --seeds=N.")
            if both := variant.keys() & trial.keys():
                raise CapsjaxError(f"{min(both)} is both varied and tuned. Choose one.")
            self._config(variant | trial)
        first = self._config(variants[0] | trials[0])
        with redirect_stderr(io.StringIO()):  # each run gives the data's warnings itself
            data, task = assemble(first, source_of(first))
        if not len(data.validation.labels):
            raise _no_validation()
        self.metric = task.headline

    def _row(self, variant: Settings, trials: list[Settings]) -> Row:
        firsts = [(trial, self._train(variant | trial, 0)) for trial in trials]
        finished = [(trial, summary) for trial, summary in firsts if summary]
        if not finished:
            return Row(variant, {}, [], 1)
        tuned, first = max(finished, key=lambda pair: self._merit([pair[1]]))
        results = [first, *(self._train(variant | tuned, n) for n in range(1, self.seeds))]
        return Row(variant, tuned, [x for x in results if x], results.count(None))

    def _config(self, settings: Settings) -> ConfigDict:
        return load_config(self.spec, self.overrides | settings)

    def _train(self, settings: Settings, index: int) -> Summary | None:
        seed = self._config(settings).seed + index
        words = [f"{key}={quote(value, safe='')}" for key, value in settings.items()]
        name = "+".join([*words, f"seed={seed}"])
        overrides = self.overrides | settings | {"seed": seed}
        folder = RunFolder(self.folder / name)
        if folder.has_results():  # of another length, it could not be ranked beside a new run
            steps = prepare(load_config(self.spec, overrides), folder)[0].num_steps
            name += "" if steps == folder.config().num_steps else f"+steps={steps}"
        print(f"\n== {name}")
        try:
            summary = train(self.spec, self.folder / name, overrides=overrides).summary
        except Diverged as error:
            warn(f"{name} diverged. {error}")
            return None
        finally:
            jax.clear_caches()  # or every run's compiled steps stay in memory
        if not summary or summary[f"validation_{self.metric.name}"] is None:
            raise _no_validation()
        return summary


def _no_validation() -> CapsjaxError:
    return CapsjaxError(
        "A sweep ranks on validation images, and there are none. "
        f"Raise {setting('data.validation_fraction')}."
    )


def _words(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def figures_table(rows: list[Row], metric: Metric) -> list[list[str]]:
    """Gives plain numbers, for a program."""
    keys = f"validation_{metric.name}", f"test_{metric.name}"
    columns = [f"{key}_{what}" for key in keys for what in ("mean", "std")]
    table = [["variant", "tuned", "seeds", "diverged", *columns, *COSTS]]
    for row in rows:
        figures: list[float | None] = [len(row.summaries), row.diverged]
        figures += [x for key in keys for x in (row.mean(key), row.deviation(key))]
        cells = ["" if x is None else f"{x:.10g}" for x in (*figures, *map(row.mean, COSTS))]
        table.append([_words(row.variant) or "as configured", _words(row.tuned), *cells])
    return table


def readable_table(rows: list[Row], metric: Metric) -> list[list[str]]:
    def shown(value: float | None, unit: float, style: str) -> str:
        return "" if value is None else format(value / unit, style)

    unit, style, label = (0.01, ".2f", "%") if metric.is_share else (1, ".4g", metric.name)
    table = [["variant", "tuned", "seeds", f"validation, {label}", f"test, {label}"]]
    table[0] += ["parameters", "step, ms", "step, MB"]
    for row in rows:
        seeds = str(len(row.summaries)) + (f", {row.diverged} diverged" if row.diverged else "")
        cells = [_words(row.variant) or "as configured", _words(row.tuned), seeds]
        for key in (f"validation_{metric.name}", f"test_{metric.name}"):
            both = (shown(x, unit, style) for x in (row.mean(key), row.deviation(key)))
            cells.append(" ± ".join(filter(None, both)))
        units = zip(COSTS, (1, 1e-3, 1e6), strict=True)
        table.append(cells + [shown(row.mean(key), x, ",.0f") for key, x in units])
    if not any(row.tuned for row in rows):
        return [[cells[0], *cells[2:]] for cells in table]
    return table
