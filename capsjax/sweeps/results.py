"""What a sweep's runs add up to: means, spreads, intervals, and the tables that show them."""

import csv
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from capsjax.errors import CapsjaxError
from capsjax.runs.folder import PREDICTIONS
from capsjax.tasks.base import Metric, Metrics, Table
from capsjax.tasks.intervals import Interval, over_runs

Settings = dict[str, str]  # overrides, as on the command line
NAME = "name"  # in a variant, this key is no setting, and says what to call it
COSTS = ("parameters", "step_seconds", "step_bytes")


class Result(NamedTuple):
    """Describes one run. Its summary is empty if it diverged."""

    tuned: Settings
    fold: int | None
    seed: int
    folder: Path
    summary: Metrics

    def predictions(self) -> Table:
        with (self.folder / PREDICTIONS).open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file))


class Row(NamedTuple):
    variant: Settings
    results: list[Result]

    @property
    def name(self) -> str:
        return variant_name(self.variant)

    @property
    def tuned(self) -> str:
        """This is the chosen trial, or each fold's if they differ."""
        chosen = list({x.fold: _words(x.tuned) for x in self.results}.values())
        return "; ".join(chosen) if len(set(chosen)) > 1 else chosen[0]

    @property
    def seeds(self) -> int:
        return len({x.seed for x in self.results if x.summary})

    @property
    def diverged(self) -> int:
        return sum(not x.summary for x in self.results)

    @property
    def folds(self) -> int:
        return len({x.fold for x in self.results} - {None})

    def values(self, key: str) -> dict[int, float]:
        """Gives a metric by seed, or if there are folds, each fold's mean over its seeds."""
        found: dict[int, list[float]] = {}
        for x in (x for x in self.results if x.summary.get(key) is not None):
            found.setdefault(x.seed if x.fold is None else x.fold, []).append(x.summary[key])
        return {unit: statistics.fmean(values) for unit, values in found.items()}

    def mean(self, key: str) -> float | None:
        return statistics.fmean(values.values()) if (values := self.values(key)) else None

    def deviation(self, key: str) -> float | None:
        """Gives the sample standard deviation."""
        return statistics.stdev(values.values()) if len(values := self.values(key)) > 1 else None

    def interval(self, metric: Metric) -> Interval:
        ends = over_runs(list(self.values(f"test_{metric.name}").values()), self.folds)
        return [min(max(x, 0), 1) for x in ends] if ends and metric.is_bounded else ends

    def merit(self, metric: Metric) -> float:
        """Gives the mean metric on validation, with the sign that makes higher better."""
        mean = self.mean(f"validation_{metric.name}") or 0
        return mean if metric.higher_is_better else -mean

    def lead_over(self, other: "Row", metric: Metric) -> tuple[float | None, Interval]:
        """Gives the mean difference in a test metric, paired by fold or seed, and its interval."""
        ours, theirs = (row.values(f"test_{metric.name}") for row in (self, other))
        gaps = [ours[unit] - theirs[unit] for unit in ours if unit in theirs]
        if other is self or not gaps or not self._shares_folds_with(other):
            return None, None
        return statistics.fmean(gaps), over_runs(gaps, self.folds)

    def _shares_folds_with(self, other: "Row") -> bool:
        """Two configs may split the images differently, and then their runs are no pairs."""
        ours, theirs = (
            {x.fold: [line[0] for line in x.predictions()] for x in row.results if x.summary}
            for row in (self, other)
        )
        return all(ours[fold] == theirs[fold] for fold in ours.keys() & theirs.keys())


def variant_name(variant: Settings) -> str:
    return variant.get(NAME) or _words(variant) or "as configured"


def unnamed(variant: Settings) -> Settings:
    return {key: value for key, value in variant.items() if key != NAME}


def pairs_against(variants: list[Settings], controls: list[Settings]) -> list[tuple[int, int]]:
    """Pairs the index of each variant with that of its control, for each of `controls`.

    The control is the variant that differs from it only in those settings, or failing that, the
    one that has those settings alone. A control may also be given by its name.
    """
    pairs: list[tuple[int, int]] = []
    names, variants = [x.get(NAME) for x in variants], list(map(unnamed, variants))
    for control in controls:
        earlier = len(pairs)
        for index, variant in enumerate(variants):
            wanted = [variant | control, control]
            if NAME in control:
                wanted = [
                    x for x, name in zip(variants, names, strict=True) if name == control[NAME]
                ]
            other = next((x for x in wanted if x in variants), variant)
            pairs += [(index, variants.index(other))] if other != variant else []
        if len(pairs) == earlier:
            raise CapsjaxError(
                f"No variant can be set against {_words(control)}. "
                "Write it as one of the values that you vary, or as a variant."
            )
    return pairs


def _words(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def ranked(rows: list[Row], metric: Metric) -> list[Row]:
    return sorted(rows, key=lambda row: (row.diverged, -row.merit(metric)))


def metrics_table(rows: list[Row], metrics: tuple[Metric, ...]) -> Table:
    """Gives plain numbers, for a program."""
    table = []
    for row in ranked(rows, metrics[0]):
        measured: dict[str, float | None] = {"seeds": row.seeds, "diverged": row.diverged}
        for key in (f"validation_{metrics[0].name}", f"test_{metrics[0].name}"):
            measured |= {f"{key}_mean": row.mean(key), f"{key}_std": row.deviation(key)}
        measured |= {key: row.mean(key) for key in COSTS}
        measured |= {"folds": row.folds} if row.folds else {}
        for metric in metrics:
            key = f"test_{metric.name}"
            measured |= {f"{key}_mean": row.mean(key), f"{key}_std": row.deviation(key)}
            if row.folds:
                lead, paired = row.lead_over(rows[0], metric)
                measured |= _ends(key, row.interval(metric)) | {f"{key}_difference": lead}
                measured |= _ends(f"{key}_difference", paired)
        cells = ("" if x is None else f"{x:.10g}" for x in measured.values())
        table.append([row.name, row.tuned, *cells])
    return [["variant", "tuned", *measured], *table]


def _ends(key: str, interval: Interval) -> dict[str, float | None]:
    return dict(zip((f"{key}_low", f"{key}_high"), interval or (None, None), strict=True))


def paper_table(rows: list[Row], metrics: Sequence[Metric]) -> Table:
    """Gives the test metrics of the variants, in the order in which they were listed."""
    titles = (x.heading + (" (%)" if x.is_share else "") for x in metrics)
    table = [["Variant", *titles, "Parameters"]]
    for row in rows:
        name = row.name + (f" ({row.diverged} diverged)" if row.diverged else "")
        size = f"{row.mean('parameters'):,.0f}" if row.seeds else ""
        table.append([name, *(_spread(row, "test", x) or "n/a" for x in metrics), size])
    return table


def readable_table(rows: list[Row], metric: Metric) -> Table:
    """Ranks the variants."""
    label = "%" if metric.is_share else metric.title
    table = [["variant", "tuned", "seeds", f"validation, {label}", f"test, {label}"]]
    table[0] += ["parameters", "step, ms", "step, MB"]
    for row in ranked(rows, metric):
        seeds = str(row.seeds) + (f", {row.diverged} diverged" if row.diverged else "")
        spreads = (_spread(row, split, metric) for split in ("validation", "test"))
        costs = zip(map(row.mean, COSTS), (1, 1e-3, 1e6), strict=True)
        shown = ("" if x is None else f"{x / unit:,.0f}" for x, unit in costs)
        table.append([row.name, row.tuned, seeds, *spreads, *shown])
    if not any(row.tuned for row in rows):
        return [[cells[0], *cells[2:]] for cells in table]
    return table


def folds_table(rows: list[Row], metrics: tuple[Metric, ...]) -> Table:
    """Gives each test metric over the folds, with its paired difference from the first variant."""
    table = [["test metric", "variant", "mean ± std", "95% interval"]]
    table[0] += [f"less {rows[0].name}", "its 95% interval"]
    for metric in metrics:
        for row in rows:
            lead, paired = row.lead_over(rows[0], metric)
            own, paired_ends = (
                " to ".join(_number(x, metric, sign) for x in ends or ())
                for ends, sign in ((row.interval(metric), ""), (paired, "+"))
            )
            title = f"{metric.title}, %" if metric.is_share else metric.title
            cells = [title if row is rows[0] else "", row.name, _spread(row, "test", metric), own]
            table.append([*cells, _number(lead, metric, "+"), paired_ends])
    return table if len(rows) > 1 else [cells[:4] for cells in table]


def differences_table(rows: list[Row], pairs: list[tuple[int, int]], metric: Metric) -> Table:
    """Gives the paired difference in a test metric for each pair of indices into `rows`."""
    table = [["variant", "less", f"test, {'points' if metric.is_share else metric.title}"]]
    table[0] += ["95% interval"]
    for ours, theirs in ((rows[a], rows[b]) for a, b in pairs):
        lead, ends = ours.lead_over(theirs, metric)
        shown = " to ".join(_number(x, metric, "+") for x in ends or ())
        table.append([ours.name, theirs.name, _number(lead, metric, "+"), shown])
    return table


def predictions_table(rows: list[Row]) -> Table:
    """Joins the folds' test predictions, which have each example once for a variant and seed."""
    lines: list[dict[str, str]] = []
    for name, x in ((row.name, x) for row in rows for x in row.results if x.summary):
        header, *own = x.predictions()
        about = {"variant": name, "seed": str(x.seed), "fold": str(x.fold)}
        lines += (about | dict(zip(header, line, strict=True)) for line in own)
    names = list(dict.fromkeys(name for line in lines for name in line))  # an older run has fewer
    return [names, *([line.get(name, "") for name in names] for line in lines)]


def _spread(row: Row, split: str, metric: Metric) -> str:
    both = row.mean(f"{split}_{metric.name}"), row.deviation(f"{split}_{metric.name}")
    return " ± ".join(_number(x, metric) for x in both if x is not None)


def _number(value: float | None, metric: Metric, sign: str = "") -> str:
    if value is None:
        return ""
    if metric.is_bounded:
        return f"{100 * value:{sign}.2f}" if metric.is_share else f"{value:{sign}.4f}"
    return f"{value:{sign}.4g}"
