"""One class for each image. Labels and predictions are class indices, (examples,)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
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

AUC = Metric("auc", higher_is_better=True, is_share=False, is_fraction=True, spelling="AUC")


def share(name: str) -> Metric:
    return Metric(name, higher_is_better=True, is_share=True, spelling="F1" if name == "f1" else "")


def label_text(label: Any, class_names: Sequence[str]) -> str:
    """Spells one image's label or prediction, which is an index or a row of booleans."""
    indices = np.flatnonzero(label).tolist() if np.ndim(label) else [label]
    return " + ".join(class_names[index] for index in indices) or "(none)"


@dataclass(frozen=True)
class Classification(Task):
    """Sensitivity, specificity and F1 are the positive class's if there are two classes. If there
    are more, they are means over the classes that occur, each against the rest.

    Attributes:
      positive_class: None stands for the second.
    """

    headline = share("accuracy")
    draws_evenly = True
    loss_on_logits: ClassVar[str] = "cross_entropy"
    has_one_class: ClassVar[bool] = True  # for each example
    positive_class: str | None = field(default=None, kw_only=True)

    @property
    def metrics(self) -> tuple[Metric, ...]:
        others = map(share, ("sensitivity", "specificity", "f1"))
        return self.headline, share("balanced_accuracy"), AUC, *others

    @property
    def is_binary(self) -> bool:
        return self.num_outputs == 2

    @property
    def positive(self) -> int:
        return self.class_names.index(self.positive_class or self.class_names[1])

    @classmethod
    def of(cls, plan: Plan, config: ConfigDict) -> Self:
        task, name = cls(plan.classes), config.data.positive_class
        if name is not None and not (task.is_binary and name in task.class_names):
            raise CapsjaxError(
                f"The positive class {name!r} must be one of exactly two, and the classes are "
                f"{listing(task.class_names)}. Change or unset {setting('data.positive_class')}."
            )
        return replace(task, positive_class=name)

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
        return scores.argmax(-1)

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
        return overall | {OF_CLASS + name: x for name, x in each.items()}

    def class_estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        present, rankings = statistics["present"], self.rankings(statistics["scores"])
        counted = class_metrics.counted_metrics(weights, present, statistics["said"])
        return counted | {"auc": class_metrics.areas(weights, present, rankings)}

    def baselines(self, labels: np.ndarray) -> dict[str, float]:
        """Both are of always answering with the commonest class, or set of classes."""
        answers, counts = np.unique(self.marks(labels), axis=0, return_counts=True)
        balanced = answers[counts.argmax()].sum() / max(1, answers.any(0).sum())
        share = counts.max() / len(labels)
        return {"majority_baseline": float(share), "balanced_baseline": float(balanced)}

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
        return {**measured, "confusion_matrix": self.confusions(statistics["scores"], labels)}

    @property
    def convention(self) -> str:
        """Says which classes sensitivity, specificity and F1 are of."""
        if self.is_binary:
            return f"The positive class is {self.class_names[self.positive]!r}."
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
        ((_, overall),) = super().tables(measured)
        baselines = [f"{measured[f'{x}_baseline']:.2%}" for x in ("majority", "balanced")]
        for row, cell in zip_longest(overall, ["majority-class baseline", *baselines]):
            row.append(cell or "")
        first = next(iter(measured["classes"].values()))
        each = [*map(share, ("precision", "recall", "specificity", "f1", "accuracy")), AUC]
        each = [x for x in each if x.name in first and not (x is AUC and self.is_binary)]
        rows = [["class", "images", *(x.title for x in each)]]
        for name, own in measured["classes"].items():
            rows.append([name, f"{own['examples']:,}", *(x.show(own[x.name]) for x in each)])
            rows.append(["", "", *(x.show_range(own[f"{x.name}_interval"]) for x in each)])
        tables = [(self.convention, overall), ("Each class, above its 95% intervals", rows)]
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
        scores = zip(self.class_names, statistics["scores"].T, strict=True)
        return named | {f"score_{name}": x for name, x in scores}

    def answers(self, scores: np.ndarray) -> list[Metrics]:
        pairs = zip(self.predict(scores), super().answers(scores), strict=True)
        return [{"class": label_text(said, self.class_names), **answer} for said, answer in pairs]
