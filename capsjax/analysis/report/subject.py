"""A report is about a run, one split of its images, and any run to compare it with."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from capsjax.analysis.outcomes import Mistakes, rank_mistakes
from capsjax.analysis.probe import (
    Split,
    counting_seen,
    gather,
    in_memory,
    require_one_class,
    scores_of,
    untrained,
)
from capsjax.data.pictures import Chosen
from capsjax.data.preprocess import prepare
from capsjax.errors import CapsjaxError, listing
from capsjax.runs.run import Run
from capsjax.runs.scoring import Locating, Segmenting, scoring
from capsjax.tasks import assessment
from capsjax.tasks.base import Statistics, Table
from capsjax.tasks.by_group import group_tables
from capsjax.tasks.classification import Classification, label_text
from capsjax.tasks.multi_label import MultiLabel

# The page offers one row of images, or two if the user names more. Each adds to its size.
CHOSEN, MOST_CHOSEN = 8, 16
OFFERED_MISTAKES = 3  # which are offered beside those, since most of those are classified rightly
# Routing is judged on the whole split up to this `Anatomy.work` times images. That admits the quick
# start's network on 10,000 images. Counting work and not time gives every machine the same images.
QUICK_WORK = 1e11
# Some 40 changed copies of each sampled image pass through the network. A pretrained backbone makes
# only a few passes a second on a CPU.
SAMPLED, SAMPLED_UNDER_BACKBONE = 500, 16

Finding = dict[str, Any]  # the plots and values of one part of the page


class Subject:
    """Holds the runs and images that every finding draws on.

    Attributes:
      test: all the images of the split, which `description` names.
      chosen: rows of `test` to look at closely, with those that the user named first. The first is
        in other plots too.
      sample: that image, then others drawn at random, for the measurements that take many passes.
    """

    def __init__(
        self,
        run: Run,
        other: Run | None,
        data: str | None,
        chosen: Sequence[int],
        examples: int | None,
        split: str | None = None,
        resize: bool | None = None,
        explained: str | None = None,
    ) -> None:
        costly = any(x and x.anatomy.backbone for x in (run, other))
        if explained not in (None, *run.class_names) or (explained and run.task.labels_are_masks):
            raise CapsjaxError(
                f"Cannot --explain {explained}. Name one of a classifier's classes or a "
                f"regression's targets. This run has {listing(run.class_names)}."
            )
        if other and (odd := set(run.class_names) ^ set(other.class_names)):
            raise CapsjaxError(
                f"{other.path} has other classes than {run.path}: only one has "
                f"{listing(sorted(odd))}. Compare runs of the same data."
            )
        if other and type(other.task) is not type(run.task):
            raise CapsjaxError(
                f"{other.path} has another task than {run.path}. Compare runs of one."
            )
        # The examples pass the gate once, below, and not again in each measurement.
        self.run = counting_seen(run.calibrated())
        self.other = counting_seen(other.calibrated()) if other else None
        self.task: Any = self.run.task
        if self.other and isinstance(self.other.task, Classification):
            name = getattr(self.task, "positive_class", None)
            self.other.task = self.other.task.about(name, "--positive-class")
        self.explained = explained
        self.multiple = isinstance(run.task, MultiLabel)
        self.description, found, self.left_out, own_way = run.labelled(data, split, other)
        self.examples: Any = found
        self.resize = own_way if resize is None else resize
        originals = getattr(found, "originals", None)
        self.pictures = originals.pictures if originals else []
        self.way = scoring(run, self.pictures, False, self.resize) if originals else None
        if isinstance(self.way, Locating):
            raise CapsjaxError(
                "A classifier's report shows images of the training size. For larger pictures, "
                "use capsjax predict --no-resize --output FOLDER."
            )
        self.test, self.groups = in_memory(found), found.identity.groups
        if examples is None:
            examples = SAMPLED_UNDER_BACKBONE if costly else SAMPLED
        size = len(self.test.labels)
        if len(chosen) > MOST_CHOSEN or not all(0 <= row < size for row in chosen):
            raise CapsjaxError(
                f"Cannot show --image {listing(chosen)}. "
                f"Give up to {MOST_CHOSEN} images, each by a number from 0 to {size - 1}."
            )
        usual = [row for row in self.spread(CHOSEN) if row not in chosen]
        self.named = named = list(dict.fromkeys(chosen))
        self.chosen = [*named, *usual][: max(CHOSEN, len(named))]
        others = np.random.default_rng(0).permutation(np.delete(np.arange(size), self.chosen[0]))
        self.sampled = rows = np.array([self.chosen[0], *others[: examples - 1]])
        self.sample = Split(self.test.images[rows], self.test.labels[rows])

    def spread(self, count: int) -> list[int]:
        """Gives the rows of the first images, skipping any whose class is ahead of another's."""
        labels = self.task.strata(self.test.labels)
        order = np.argsort(labels, kind="stable")
        ranks = np.empty(len(labels), int)
        ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
        return np.argsort(ranks, kind="stable")[:count].tolist()

    @property
    def routing_sample(self) -> Split:
        """Gives the images that judge routing: all if that is quick, since its effect is small."""
        quick = self.run.anatomy.work * len(self.test.labels) <= QUICK_WORK
        return self.test if quick else self.sample

    @cached_property
    def scores(self) -> np.ndarray:
        return scores_of(self.run, self.test.images)

    @cached_property
    def statistics(self) -> Statistics:
        if isinstance(self.way, Segmenting):  # whose scores would not all fit in memory
            return self.way.statistics(self.examples)
        return assessment.statistics_on_host(self.task, self.scores, self.test.labels)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return assessment.assess(self.task, self.statistics, self.test.labels, self.groups)

    @cached_property
    def group_tables(self) -> list[tuple[str, Table]]:
        return group_tables(self.task, self.metrics)

    @cached_property
    def wrong(self) -> np.ndarray:
        """Says of each image whether a classifier gets it wrong."""
        return ~self.task.matching(self.task.predict(self.scores), self.test.labels)

    @cached_property
    def mistakes(self) -> Mistakes:
        return rank_mistakes(self.run, *self.test, self.scores)

    @cached_property
    def offered(self) -> list[int]:
        """Gives the rows that a reader can choose from: the chosen ones, and the worst mistakes."""
        return list(dict.fromkeys([*self.chosen, *self.mistakes.rows[:OFFERED_MISTAKES].tolist()]))

    @cached_property
    def scores_are_lengths(self) -> bool:
        scores, capsules = gather(self.run, self.test.images[:1], "scores", "capsules")
        if capsules is None or capsules.shape[:-1] != scores.shape:
            return False
        return np.allclose(scores, np.linalg.norm(np.float32(capsules), axis=-1), atol=0.01)

    def prediction_of(self, row: int) -> str:
        return self.spelt(self.task.predict(self.scores[[row]])[0])

    def label_of(self, row: int) -> str:
        return self.spelt(self.test.labels[row])

    def spelt(self, label: Any) -> str:
        if isinstance(self.task, Classification):
            return label_text(label, self.run.class_names)
        return ", ".join(f"{x:.{4 + self.task.shared_digits}g}" for x in label)

    @cached_property
    def untrained(self) -> Run:
        return untrained(self.run)

    @cached_property
    def runs(self) -> dict[str, Run]:
        """Gives the runs by folder name, or by path if that is the same for both."""
        name = self.run.path.resolve().name
        if self.other is None:
            return {name: self.run}
        other = self.other.path.resolve().name
        if other == name:
            name, other = str(self.run.path), f"{self.other.path} (compared)"
        return {name: self.run, other: self.other}

    def labels_for(self, run: Run, labels: np.ndarray) -> np.ndarray:
        """Puts labels into the order of this run's classes or targets."""
        order = [self.run.class_names.index(x) for x in run.class_names]
        return np.argsort(order)[labels] if labels.ndim == 1 else labels[:, order]

    def of_each(self, measure: Callable[..., Any], *options: Any) -> dict[str, Any]:
        """Applies `measure` to each run on the sample, which each prepares in its own way."""
        require_one_class(self.run)
        results, (images, labels) = {}, self.sample
        for name, run in self.runs.items():
            if run is not self.run and len(self.pictures):
                images = prepare(Chosen(self.pictures, self.sampled), run.record.preprocessing)
            results[name] = measure(run, images, self.labels_for(run, labels), *options)
        return results
