"""One class for each image. Labels and predictions are class indices, (examples,)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.source import Part, Source
from capsjax.errors import CapsjaxError, listing, setting, warn
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.tasks import class_metrics, losses
from capsjax.tasks.base import OF_CLASS, Metric, Statistics, Task, Values
from capsjax.tasks.intervals import Estimates
from capsjax.tasks.own_losses import OF_CLASSES

AUC = Metric("auc", higher_is_better=True, is_share=False, is_fraction=True, spelling="AUC")


def share(name: str) -> Metric:
    return Metric(name, higher_is_better=True, is_share=True, spelling="F1" * (name == "f1"))


def name_of(label: Any, class_names: Sequence[str]) -> str:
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
    def of(cls, source: Source, parts: Mapping[str, Part], config: ConfigDict) -> Self:
        task, name = cls(cls.names_in(source, parts)), config.data.positive_class
        if name is not None and not (task.is_binary and name in task.class_names):
            raise CapsjaxError(
                f"The positive class {name!r} must be one of exactly two, and the classes are "
                f"{listing(task.class_names)}. Change or unset {setting('data.positive_class')}."
            )
        return replace(task, positive_class=name)

    @classmethod
    def names_in(cls, source: Source, parts: Mapping[str, Part]) -> tuple[str, ...]:
        present = {name: cls.classes_in(part) for name, part in parts.items()}
        names = present["train"]
        for split, labels in present.items():
            if extra := sorted(labels - names):
                raise CapsjaxError(
                    f"The train split lacks {_classes(extra)}, which the {split} split has. "
                    "Check the spelling, or add training images."
                )
        if not names:
            raise CapsjaxError(
                "Every training label is a row of zeros. Mark the classes with ones."
            )
        if len(names) < 2:
            raise CapsjaxError(f"The only class is {listing(names)}. Give at least two.")
        for split, labels in present.items():
            if labels and (lacking := sorted(names - labels)):
                warn(f"The {split} split lacks {_classes(lacking)}, so its metrics cover the rest.")
        if source.class_names:
            return tuple(name for name in dict.fromkeys(source.class_names) if name in names)
        if all(name.removeprefix("-").isdecimal() for name in names):
            return tuple(sorted(names, key=lambda name: (int(name), name)))
        return tuple(sorted(names))

    @classmethod
    def classes_in(cls, part: Part) -> set[str]:
        """Gives the names of the classes that occur in a part."""
        if part.task != "classification":
            raise CapsjaxError(
                f"This run gives each image one class, but the data has "
                f"{part.task.replace('_', '-')} targets. Give each image one label, or train "
                f"another run with {setting('task')} unset."
            )
        return set(part.labels.tolist())

    def numbers_for(self, part: Part) -> dict[str, int]:
        """Gives the index of each class in a part, and refuses any that the task lacks."""
        number = {name: index for index, name in enumerate(self.class_names)}
        if unknown := sorted(self.classes_in(part) - set(number)):
            raise CapsjaxError(
                f"The run has no class named {listing(map(repr, unknown))}. "
                f"Rename or remove it: the classes are {listing(self.class_names)}."
            )
        return number

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        number = self.numbers_for(part)
        return np.array([number[name] for name in part.labels.tolist()], np.int32)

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


def _classes(names: list[str]) -> str:
    return f"the class{'es' * (len(names) > 1)} {listing(map(repr, names))}"
