"""The part of a `Run` that rests on its validation examples: novelty, probabilities, thresholds."""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from capsjax.data.stored import pieces_of
from capsjax.errors import IN_SHELL, CapsjaxError, NotApplicable, argument, held_back
from capsjax.runs.batches import concatenated
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import examples_to_score
from capsjax.runs.inference import Inference
from capsjax.runs.novelty import Calibration, require_novelty, signs_of
from capsjax.runs.validated import Validated, with_classes, with_positive_class


class Calibrating(Inference):
    """It reads what training stored when that is first needed, or else measures it."""

    path: Path
    step: int
    summary: dict[str, Any] | None
    _calibration: Calibration | None = None
    _validated: Validated | None = None

    def threshold(self, sensitivity: float) -> float:
        """Gives the `threshold` for `predict` and `evaluate` that finds this share of the
        validation split's positive examples, with the fewest false alarms."""
        task = with_positive_class(self.task)
        return self.validated().threshold(task, sensitivity)

    def calibrated(self, threshold: float | None = None) -> Self:
        """Gives a copy whose task has this threshold, and any probabilities that can be had."""
        run = copy.copy(self)
        if threshold is None:
            with held_back(), suppress(NotApplicable):
                run.task = replace(with_classes(self.task), platt=self.validated(keep=False).platt)
            return run
        if not 0 <= threshold <= 1:
            raise CapsjaxError(f"{argument('threshold')} is {threshold:g}. Give one from 0 to 1.")
        if (task := with_classes(self.task)).has_one_class:
            with_positive_class(task)
        run.task = replace(task, platt=self.validated().platt, threshold=float(threshold))
        return run

    def novelties(self, pixels: np.ndarray, invert: bool) -> tuple[np.ndarray, np.ndarray]:
        """Gives a classifier's scores and its novelty, from one pass of the network."""
        require_novelty(self.task)
        known, (scores, errors) = (
            self.calibration(),
            self.field("scores and errors", pixels, invert),
        )
        return scores, known.novelty(signs_of(scores, errors))

    def calibration(self, data: Any = None) -> Calibration:
        """Makes `novelty` and `probabilities` ready, and gives what the first compares with.

        Training does that as it ends. An unfinished or older run needs its validation images once:
        in their place, or else as `data`.
        """
        known = self._calibration or RunFolder(self.path).calibration()
        if known is None or known.step != self.step:
            known, self._validated = self._validate(data)
        elif data is not None:
            self.validated(data)
        self._calibration = known
        return known

    def validated(self, data: Any = None, keep: bool = True) -> Validated:
        """Gives the fit of the probabilities. With `keep`, a new one goes into the folder."""
        with_classes(self.task)
        known = self._validated or RunFolder(self.path).validated()
        if known is None or known.step != self.step:
            known = self._validate(data, keep)[1]
        self._validated = known
        return known

    def _validate(self, data: Any, keep: bool = True) -> tuple[Calibration, Validated]:
        task = with_classes(self.task)
        try:
            examples = examples_to_score([RunFolder(self.path)], data, "validation").examples
        except CapsjaxError as error:
            call = "capsjax predict --data" if IN_SHELL.get() else "`data` of run.calibration(data)"
            cause = str(error).replace(argument("data"), call)
            raise NotApplicable(f"That needs the run's validation images. {cause}") from None
        pieces = (self.field("scores and errors", x["images"]) for x in pieces_of(examples))
        scores, errors = concatenated(pieces)
        calibration = Calibration(self.step, signs_of(scores, errors))
        validated = Validated.of(task, self.step, scores, task.marks(examples.labels))
        if keep and self.summary:
            with suppress(OSError):  # the folder may be read-only
                RunFolder(self.path).store_calibration(calibration)
                RunFolder(self.path).store_validated(validated)
        return calibration, validated
