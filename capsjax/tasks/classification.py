"""One class for each image. Labels and predictions are class indices, (examples,)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.pictures import Part
from capsjax.data.plan import Plan
from capsjax.errors import CapsjaxError, listing, setting
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.tasks import class_metrics, losses
from capsjax.tasks.base import OF_CLASS, Metric, Metrics, Statistics, Table, Task, Values
from capsjax.tasks.intervals import Estimates
from capsjax.tasks.own_losses import OF_CLASSES
from capsjax.tasks.probabilities import Platt

AUC = Metric("auc", higher_is_better=True, is_share=False, is_fraction=True, spelling="AUC")
BRIER = Metric(
    "brier", higher_is_better=False, is_share=False, is_fraction=True, spelling="Brier score"
)


def share(name: str) -> Metric:
    return Metric(name, higher_is_better=True, is_share=True, spelling="F1" if name == "f1" else "")


def label_text(label: Any, class_names: Sequence[str]) -> str:
    """Spells one image's label or prediction, which is an index or a row of booleans."""
    indices = np.flatnonzero(label).tolist() if np.ndim(label) else [label]
    return " + ".join(class_names[index] for index in indices) or "(none)"


@dataclass(frozen=True)
class Classification(Task):
    """Of two classes, sensitivity, specificity and F1 are the positive one's. If none is named, the
    metrics give both by name. Of more, they are means over the classes that occur.

    Attributes:
      platt, threshold: what gives a trained run's probabilities, and from which probability it
        answers with the positive class. run.json has neither, since they are left out of `repr`.
    """

    headline = share("accuracy")
    draws_evenly = True
    baseline = (
        "majority-class baseline",
        {
            "accuracy": "majority_baseline",
            "balanced_accuracy": "balanced_baseline",
            "brier": "brier_baseline",
        },
    )
    loss_on_logits: ClassVar[str] = "cross_entropy"
    has_one_class: ClassVar[bool] = True  # for each example
    positive_class: str | None = field(default=None, kw_only=True)
    platt: Platt | None = field(default=None, kw_only=True, repr=False)
    threshold: float | None = field(default=None, kw_only=True, repr=False)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        others = self._by_name() or map(share, ("sensitivity", "specificity", "f1"))
        return self.headline, share("balanced_accuracy"), AUC, *others, BRIER

    def metrics_called(self, name: str) -> list[Metric]:
        """A name such as "f1" may stand for each class's, with that of the second class last."""
        key = "recall" if name in ("sensitivity", "specificity") else name
        both = [x for x, (own, _) in self._by_name().items() if own == key]
        return both[:: -1 if name == "specificity" else 1] or super().metrics_called(name)

    def _by_name(self) -> dict[Metric, tuple[str, int]]:
        """Gives the metrics that name their class, each with its estimate and that class."""
        return {
            x._replace(name=f"{x.name}[{name}]", spelling=f"{x.title} for {name}"): (key, index)
            for x, key in ((share("sensitivity"), "recall"), (share("f1"), "f1"))
            for index, name in enumerate(self.class_names)
            if self.is_binary and self.positive_class is None
        }

    @property
    def is_binary(self) -> bool:
        return self.num_outputs == 2

    @property
    def positive(self) -> int:
        """If none is named, the second stands for it in JSON, which says so."""
        return self.class_names.index(self.positive_class or self.class_names[1])

    @classmethod
    def of(cls, plan: Plan, config: ConfigDict) -> Self:
        return cls(plan.classes).about(config.data.positive_class, setting("data.positive_class"))

    def about(self, name: str | None, source: str) -> Self:
        """Gives the task with this positive class, which the user has set as `source`."""
        if name is not None and not (self.is_binary and name in self.class_names):
            raise CapsjaxError(
                f"The positive class {name!r} must be one of exactly two, and the classes are "
                f"{listing(self.class_names)}. Change or unset {source}."
            )
        return replace(self, positive_class=name)

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        number = {name: index for index, name in enumerate(self.class_names)}
        return np.array([number[name] for name in part.labels[:, 0].tolist()], np.int32)

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        return labels

    def choose_loss(self, anatomy: Anatomy, config: ConfigDict) -> str:
        own = anatomy.rule.loss if anatomy.rule else "margin"
        own = own if anatomy.output.logits is None else self.loss_on_logits
        name = config.model.loss or (self.has_one_class and config.loss.for_one_class) or own
        return losses.one_of(name, OF_CLASSES, "To classify")

    def loss(self, output: Output, labels: Array, step: Array, config: ConfigDict) -> Array:
        return losses.class_loss(output, labels, step, config)

    def hint(self, labels: Array) -> Array:
        return labels

    def predict(self, scores: Any) -> Any:
        if self.threshold is None or self.platt is None:
            return scores.argmax(-1)
        found = self.platt.probabilities(scores)[:, self.positive] >= self.threshold
        return np.where(found, self.positive, 1 - self.positive)

    def marks(self, labels: Any) -> Any:
        """Spells labels or predictions as booleans, (examples, classes)."""
        return labels[..., None] == np.arange(self.num_outputs)

    def matching(self, first: Any, second: Any) -> Any:
        """Tells for each image whether the two name exactly the same classes."""
        return (self.marks(first) == self.marks(second)).all(-1)

    def statistics(self, scores: Any, labels: Any) -> Values:
        present, said = self.marks(labels), self.marks(self.predict(scores))
        right = (present == said).all(-1)
        return {"accuracy": right, "present": present, "said": said, "scores": scores}

    def rankings(self, scores: np.ndarray) -> np.ndarray:
        """Gives what a class ranks the examples by. Of two, each goes by the ratio of its score
        to the other's, since lengths need not sum to 1.
        """
        if not self.is_binary:
            return scores
        scores = np.maximum(scores, 1e-100, dtype=np.float64)  # below any float32 but 0
        return scores / scores[:, ::-1]

    def estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        """Balanced accuracy is the mean recall of the classes that occur."""
        present, total = statistics["present"], weights.sum(1)
        each = self.class_estimates(statistics, weights)
        occurs = weights @ present.astype(float) > 0
        accuracy = weights @ statistics["accuracy"] / total
        recall = class_metrics.mean_over(each["recall"], occurs)
        overall = {
            "accuracy": accuracy,
            "accuracy_trials": total,
            "balanced_accuracy": np.where(occurs.any(1), recall, accuracy),
        }
        for key in ("auc", "recall", "specificity", "f1"):
            name = key.replace("recall", "sensitivity")
            overall[name] = class_metrics.mean_over(each[key], occurs)
            for suffix in (x for x in ("", "_trials") if self.is_binary and key + x in each):
                overall[name + suffix] = each[key + suffix][:, self.positive]
        for metric, (key, index) in self._by_name().items():
            for suffix in (x for x in ("", "_trials") if key + x in each):
                overall[metric.name + suffix] = each[key + suffix][:, index]
        chances = self.platt.probabilities(statistics["scores"]) if self.platt else np.nan
        overall["brier"] = weights @ self._squared_errors(chances, present) / total
        return overall | {OF_CLASS + name: x for name, x in each.items()}

    def class_estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        present, rankings = statistics["present"], self.rankings(statistics["scores"])
        counted = class_metrics.counted_metrics(weights, present, statistics["said"])
        return counted | {"auc": class_metrics.areas(weights, present, rankings)}

    def _squared_errors(self, probabilities: Any, present: np.ndarray) -> np.ndarray:
        """They run from 0 to 1. Of two classes, they are those of either one's probability."""
        return ((probabilities - present) ** 2).sum(1) / (
            2 if self.has_one_class else self.num_outputs
        )

    def baselines(self, statistics: Statistics) -> dict[str, float]:
        """They are of always giving the commonest answer, with the classes' shares as chances."""
        present = statistics["present"]
        answers, counts = np.unique(present, axis=0, return_counts=True)
        balanced = answers[counts.argmax()].sum() / max(1, answers.any(0).sum())
        brier = self._squared_errors(present.mean(0), present).mean()
        values = counts.max() / len(present), balanced, brier
        return dict(zip(self.baseline[1].values(), map(float, values), strict=True))

    def collapse(self, statistics: Statistics) -> str | None:
        said, present = statistics["said"], statistics["present"]
        if (said == said[0]).all() and not (present == present[0]).all():
            return f"the one class {label_text(said[0], self.class_names)!r}"
        return None

    def confusions(self, scores: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        """Counts images, with a row for each true class and a column for each prediction."""
        cells = np.bincount(
            labels.astype(int) * self.num_outputs + self.predict(scores),
            minlength=self.num_outputs**2,
        )
        return cells.reshape(self.num_outputs, -1).tolist()

    def assessed(self, measured: Metrics, statistics: Statistics, labels: np.ndarray) -> Metrics:
        for name, count in zip(self.class_names, self.marks(labels).sum(0).tolist(), strict=True):
            measured["classes"][name] = {"examples": count, **measured["classes"][name]}
        if self.is_binary:
            measured["positive_class"] = self.class_names[self.positive]
        if self.threshold is not None:
            measured["threshold"] = self.threshold
        return {**measured, "confusion_matrix": self.confusions(statistics["scores"], labels)}

    @property
    def convention(self) -> str:
        """Says which classes sensitivity, specificity and F1 are of."""
        if self.positive_class is not None:
            return f"The positive class is {self.positive_class!r}."
        if self.is_binary:
            return "No class is named as positive. One's sensitivity is the other's specificity."
        return "AUC, sensitivity, specificity and F1 are means over the classes."

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        sizes = zip(self.class_names, self.marks(labels).sum(0), strict=True)
        return "Classes", f"{self.num_outputs}: {listing(f'{name} ({n:,})' for name, n in sizes)}"

    def remarks(self, summary: Metrics) -> str:
        chance = summary.get("balanced_baseline")  # which a run of format 1 lacks
        return (
            (f"{self.convention} " if "test_f1" in summary else "")
            + f"Majority-class baseline {summary['majority_baseline']:.2%}"
            + ("." if chance is None else f", and {chance:.2%} in balanced accuracy.")
        )

    def tables(self, measured: Metrics) -> list[tuple[str, Table]]:
        first = next(iter(measured["classes"].values()))
        each = [*map(share, ("precision", "recall", "specificity", "f1", "accuracy")), AUC]
        each = [x for x in each if x.name in first and not (x is AUC and self.is_binary)]
        tables = [*super().tables(measured), self.table_of_outputs(measured, each)]
        if counts := measured["confusion_matrix"]:
            rows = [[name, *map(str, x)] for name, x in zip(self.class_names, counts, strict=True)]
            caption = "Confusion matrix: a row for each true class, a column for each prediction"
            tables.append((caption, [["", *self.class_names], *rows]))
        return tables

    def outcomes(self, statistics: Statistics) -> dict[str, Any]:
        keys = {"label": "present", "prediction": "said"}
        named = {
            k: [label_text(x, self.class_names) for x in statistics[v]] for k, v in keys.items()
        }
        numbers = {"score": statistics["scores"]}
        if self.platt:
            numbers["probability"] = self.platt.probabilities(statistics["scores"]).astype("f")
        return named | {
            f"{kind}_{name}": column
            for kind, x in numbers.items()
            for name, column in zip(self.class_names, x.T, strict=True)
        }

    def answers(self, scores: np.ndarray) -> list[Metrics]:
        pairs = zip(self.predict(scores), super().answers(scores), strict=True)
        return [{"class": label_text(said, self.class_names), **answer} for said, answer in pairs]
