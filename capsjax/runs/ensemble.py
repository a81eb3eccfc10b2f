"""The runs of a sweep's best variant, used as one model."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.errors import CapsjaxError, argument
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import Scorable, listed, of_other_data
from capsjax.runs.run import Run
from capsjax.runs.validated import Validated, with_classes

BEST = "best.json"  # in a sweep's folder, names the best variant and its runs
_OF_ONE_RUN = ("model", "variables", "step", "last_step")


class Ensemble(Run):
    """Its scores are the mean of its `members`' scores. An example counts as seen if any of them
    has seen it. For whatever looks inside a network, use one of the members.

    Attributes:
      members: a `Run` for each seed and fold.
      variant: the name of the variant, which did best on validation.
    """

    def __init__(self, path: str | os.PathLike[str], positive_class: str | None = None) -> None:
        self.path, self.summary = Path(path).expanduser(), None
        try:
            best = json.loads((self.path / BEST).read_bytes())
            self.variant, names = best["variant"], [Path(x).name for x in best["runs"]]
            first = Run(self.path / names[0], positive_class)
        except CapsjaxError:
            raise
        except (FileNotFoundError, LookupError, TypeError, ValueError):
            raise CapsjaxError(
                f"The sweep in {self.path} has no {BEST} that can be read. Give its command again, "
                "which trains only what is missing."
            ) from None
        self._members = [first, *(Run(self.path / name) for name in names[1:])]
        if odd := [x.path for x in self.members if x.class_names != first.class_names]:
            raise CapsjaxError(f"{odd[0]} has other classes than {first.path}. Use one of them.")
        self.config, self.record, self.task = first.config, first.record, first.task
        self.class_names, self.image_shape = first.class_names, first.image_shape
        self._reading = first._reading

    def __repr__(self) -> str:
        return f"<capsjax sweep in {self.path}: {self.variant}>"

    def __getattr__(self, name: str) -> Any:
        raise self._needs_one_run() if name in _OF_ONE_RUN else AttributeError(name)

    def _needs_one_run(self) -> CapsjaxError:
        return CapsjaxError(
            f"That needs one network, and {self.path} is a sweep. Name one of its runs, such as "
            f"{self.members[0].path}."
        )

    @property
    def members(self) -> list[Any]:
        return self._members

    @property
    def about(self) -> dict[str, Any]:
        return {"variant": self.variant, "runs": len(self.members)}

    @property
    def title(self) -> str:
        runs = f"mean of {len(self.members)} runs" if self.members[1:] else "one run"
        return f"The {runs} of the best variant ({self.variant})"

    def labelled(
        self, data: Any = None, split: str | None = None, other: Run | None = None
    ) -> Scorable:
        """Each fold has trained the other folds' runs, so only data beyond the folds will do."""
        if not self.config.data.folds:
            return super().labelled(data, split, other)
        keys, folders = self.config.data, self.folders(other)
        whole = None
        if data is not None or keys.path or keys.name:
            whole = listed(folders[0], keys.path if data is None else data)
        if whole is None or (data is None and "test" not in whole.table["split"]):
            raise CapsjaxError(
                f"The folds have used up the data, and {self.path / 'results.md'} has their "
                f"metrics. To score their runs as one, give new examples as {argument('data')}."
            )
        return of_other_data(folders, whole, split)

    def calibration(self, data: Any = None) -> Any:
        """Prepares each member's probabilities. Novelty is for one run, so this gives None."""
        self.validated(data)

    def novelties(self, pixels: np.ndarray, invert: bool) -> Any:
        raise self._needs_one_run()

    def validated(self, data: Any = None, keep: bool = True) -> Validated:
        """No example is new to all the runs of some folds, so each run brings its own."""
        if self._validated is None:
            each = [x.validated(data, keep)[1:3] for x in self.members]
            scores, present = map(np.concatenate, zip(*each, strict=True))
            self._validated = Validated.of(with_classes(self.task), 0, scores, present)
        return self._validated


def load(path: str | os.PathLike[str], positive_class: str | None = None) -> Run:
    """Opens the newest checkpoint of a run, finished or not. It runs no code from the folder.

    Args:
      path: a run's folder. A sweep's gives the runs of its best variant as one, whose scores are
        the mean of theirs, and which has them as `members`.
      positive_class: of two classes, the one that sensitivity and a threshold refer to, in place
        of any that the config named.
    """
    folder = RunFolder(path)
    is_sweep = not folder.is_run() and any(folder.path.glob("*seed=*/run.json"))
    return (Ensemble if is_sweep else Run)(path, positive_class)
