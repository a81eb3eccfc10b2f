"""Trains variants of a config, over seeds and folds."""

import itertools
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
from ml_collections import ConfigDict

from capsjax.errors import CapsjaxError, Diverged, argument, held_back, log, setting, warn
from capsjax.runs.folder import RunFolder
from capsjax.sweeps.results import Result, Row, Settings, unnamed, variant_name
from capsjax.tasks.base import Task
from capsjax.training.api import config_for, train
from capsjax.training.trainer import prepare

# These decide which images a fold holds, so variants that differ in one cannot be paired.
SPLITTING_KEYS = (
    "data.name",
    "data.path",
    "data.split_seed",
    "data.group_column",
    "data.group_pattern",
    "data.split_column",
)


@dataclass
class Sweep:
    """Each run has a folder of its own, so a sweep resumes because its runs do."""

    spec: Any
    overrides: dict[str, Any]
    folder: Path
    seeds: int | None = None
    folds: int | None = None
    arrays: Any = None
    task: Task = field(init=False)  # whose headline ranks the runs

    def run(self, variants: list[Settings], trials: list[Settings]) -> list[Row]:
        """Gives a row for each variant, in their order. Call `check` first."""
        folds = range(self.folds) if self.folds else [None]
        rows = [
            Row(x, [y for k in folds for y in self._results(unnamed(x), trials, k)])
            for x in variants
        ]
        if self.folds:
            for row in rows:
                own = {x.fold: x for x in row.results if x.summary}.values()
                tested = [y for x in own for y in RunFolder(x.folder).held_out()["test"]]
                if len(set(tested)) < len(tested):
                    raise CapsjaxError(
                        f"The folds in {self.folder} overlap, since another version of capsjax or "
                        f"of scikit-learn made some. Start again in another {argument('workdir')}."
                    )
        return rows

    def check(self, variants: list[Settings], trials: list[Settings]) -> None:
        """Finds mistakes in any run's config before the first run starts."""
        for name, value, least in (("seeds", self.seeds, 1), ("folds", self.folds, 2)):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise CapsjaxError(f"{argument(name)} is {value}. It must be {least} or more.")
        if RunFolder(self.folder).is_run():
            raise CapsjaxError(
                f"{self.folder} is a run, not a sweep. Choose another {argument('workdir')}."
            )
        names, variants = list(map(variant_name, variants)), list(map(unnamed, variants))
        if twice := [x for x in names if names.count(x) > 1]:
            raise CapsjaxError(f"Two variants are called {twice[0]!r}. Give each its own name.")
        for variant, trial in itertools.product(variants, trials):
            if "seed" in variant | trial:
                raise CapsjaxError(f"A sweep varies the seed itself. Pass {argument('seeds')}.")
            if both := variant.keys() & trial.keys():
                raise CapsjaxError(f"{min(both)} is both varied and tuned. Choose one.")
            if self.folds:
                _require_shared_folds(variant | trial, self.overrides)
            self._config(variant | trial)
        first = self._config(variants[0] | trials[0] | self._fold(0))
        begun = (x for x in map(RunFolder, sorted(self.folder.glob("*"))) if x.has_results())
        if run := next(begun, None):
            self.task = run.record().task
            return
        with held_back():  # each run gives the data's warnings itself
            _, data, record = prepare(first, RunFolder(self.folder), self.arrays)
        self.task = record.task
        if not len(data.validation.labels):
            raise _no_validation()

    def _results(self, variant: Settings, trials: list[Settings], fold: int | None) -> list[Result]:
        """Tunes within the fold, since its test images are among the other folds' validation."""
        firsts = [self._train(variant, trial, fold, 0) for trial in trials]
        if not (finished := [x for x in firsts if x.summary]):
            return [firsts[0]._replace(tuned={})]
        first = max(finished, key=lambda x: Row(variant, [x]).merit(self.task.headline))
        later = range(1, self.seeds or (1 if self.folds else 3))
        return [first, *(self._train(variant, first.tuned, fold, n) for n in later)]

    def _fold(self, fold: int | None) -> Settings:
        return {"data.folds": str(self.folds), "data.fold": str(fold)} if self.folds else {}

    def _recipe(self, settings: Settings) -> tuple[Any, dict[str, Any]]:
        """Gives the config and its overrides. The key "config" chooses another config."""
        overrides = self.overrides | settings
        return overrides.pop("config", self.spec), overrides

    def _config(self, settings: Settings) -> ConfigDict:
        return config_for(*self._recipe(settings), self.arrays)

    def _train(self, variant: Settings, trial: Settings, fold: int | None, index: int) -> Result:
        seed = self._config(variant | trial).seed + index
        words = [f"{key}={quote(value, safe='')}" for key, value in (variant | trial).items()]
        words += [f"fold={fold}of{self.folds}"] if self.folds else []
        name = "+".join([*words, f"seed={seed}"])
        spec, overrides = self._recipe(variant | trial | self._fold(fold) | {"seed": str(seed)})
        folder = RunFolder(self.folder / name)
        if folder.has_results():  # of another length, it could not be ranked beside a new run
            config = config_for(spec, overrides, self.arrays)
            steps = prepare(config, folder, self.arrays, overrides)[0].num_steps
            name += "" if steps == folder.config().num_steps else f"+steps={steps}"
        log.info(f"\n== {name}")
        result = Result(trial, fold, seed, self.folder / name, {})
        try:
            summary = train(spec, result.folder, self.arrays, overrides=overrides).summary
        except Diverged as error:
            warn(f"{name} diverged. {error}")
            return result
        finally:
            jax.clear_caches()  # or every run's compiled steps stay in memory
        if not summary or summary[f"validation_{self.task.headline.name}"] is None:
            raise _no_validation()
        return result._replace(summary=summary)


def _require_shared_folds(varied: Settings, overrides: Settings) -> None:
    if own := (varied.keys() | overrides.keys()) & {"data.folds", "data.fold"}:
        raise CapsjaxError(f"{argument('folds')} sets {min(own)} itself. Leave it out.")
    if splitting := varied.keys() & SPLITTING_KEYS:
        raise CapsjaxError(
            f"Variants share their folds, so {min(splitting)} cannot vary. Make a sweep for each."
        )


def _no_validation() -> CapsjaxError:
    return CapsjaxError(
        "A sweep ranks on validation images, and there are none. "
        f"Raise {setting('data.validation_fraction')}."
    )
