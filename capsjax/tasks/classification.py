"""One class for each image. Labels and predictions are class indices, (examples,)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.source import Part, Source
from capsjax.errors import CapsjaxError, listing, setting, warn
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.ops.losses import reconstruction_loss
from capsjax.tasks import class_losses
from capsjax.tasks.base import Batch, Figures, Metric, Table, Task, Values

IMBALANCE = 3  # largest class over smallest, past which the small ones would be neglected


def name_of(label: Any, class_names: Sequence[str]) -> str:
    """Spells one image's label or prediction, which is an index or a row of booleans."""
    indices = np.flatnonzero(label).tolist() if np.ndim(label) else [label]
    return " + ".join(class_names[index] for index in indices) or "(none)"


@dataclass(frozen=True)
class Classification(Task):
    headline = Metric("accuracy", higher_is_better=True, is_share=True)
    loss_on_logits: ClassVar[str] = "cross_entropy"

    @classmethod
    def of(cls, source: Source, parts: Mapping[str, Part]) -> Self:
        present = {name: cls.classes_in(part) for name, part in parts.items()}
        names = present["train"]
        for split, labels in present.items():
            if extra := sorted(labels - names):
                raise CapsjaxError(
                    f"The train split lacks the class {listing(map(repr, extra))}, which the "
                    f"{split} split has. Check the spelling, or add training images."
                )
        if not names:
            raise CapsjaxError(
                "Every training label is a row of zeros. Mark the classes with ones."
            )
        if len(names) < 2:
            raise CapsjaxError(f"The only class is {listing(names)}. Give at least two.")
        for split, labels in present.items():
            if labels and (lacking := sorted(names - labels)):
                warn(
                    f"The {split} split lacks the class {listing(map(repr, lacking))}, "
                    "so its figures leave it out."
                )
        if source.class_names:
            return cls(tuple(name for name in dict.fromkeys(source.class_names) if name in names))
        if all(name.removeprefix("-").isdecimal() for name in names):
            return cls(tuple(sorted(names, key=lambda name: (int(name), name))))
        return cls(tuple(sorted(names)))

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

    def encode(self, part: Part) -> np.ndarray:
        number = self.numbers_for(part)
        return np.array([number[name] for name in part.labels.tolist()], np.int32)

    @staticmethod
    def strata(labels: np.ndarray) -> np.ndarray:
        return labels

    def is_uneven(self, labels: np.ndarray) -> bool:
        sizes = np.bincount(labels)
        return bool(sizes.max() > IMBALANCE * sizes.min())

    def loss_for(self, anatomy: Anatomy) -> str:
        if anatomy.output.logits is not None:
            return self.loss_on_logits
        return anatomy.rule.loss if anatomy.rule else "margin"

    def check(self, loss: str, anatomy: Anatomy, model: Any) -> None:
        if loss not in class_losses.NAMES:
            raise CapsjaxError(
                f"The rule's loss is {loss!r}. Use one of {listing(class_losses.NAMES)}."
            )

    def hint(self, labels: Array) -> Array:
        return labels

    def loss(self, output: Output, batch: Batch, step: Array, config: ConfigDict) -> Values:
        loss = class_losses.class_loss(output, batch["labels"], step, config)
        values = {"loss": loss, f"{config.model.loss}_loss": loss}
        if output.reconstructions is not None:
            if "objects" in batch:  # each class is redrawn alone, against its own image
                error = reconstruction_loss(output.reconstructions, batch["objects"])
            else:
                error = reconstruction_loss(self.picture(output, batch["labels"]), batch["images"])
            loss += config.loss.reconstruction_weight * error
            values.update(loss=loss, reconstruction_loss=error)
        return values

    def picture(self, output: Output, labels: Array) -> Any:
        return output.reconstructions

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
        return {"accuracy": right, "present": present, "said": said, "found": present & said}

    def summarise(self, means: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Balanced accuracy is the mean recall of the classes that occur."""
        occurs = means["present"] > 0
        recalls = means["found"][occurs] / means["present"][occurs]
        balanced = recalls.mean() if occurs.any() else means["accuracy"]
        return {"accuracy": float(means["accuracy"]), "balanced_accuracy": float(balanced)}

    def baselines(self, labels: np.ndarray) -> dict[str, float]:
        """Both are of always answering with the commonest class, or set of classes."""
        answers, counts = np.unique(self.marks(labels), axis=0, return_counts=True)
        balanced = answers[counts.argmax()].sum() / max(1, answers.any(0).sum())
        share = counts.max() / len(labels)
        return {"majority_baseline": float(share), "balanced_baseline": float(balanced)}

    def warn_of(self, means: Mapping[str, np.ndarray]) -> None:
        same_answer, same_label = (np.isin(means[x], (0, 1)).all() for x in ("said", "present"))
        if same_answer and not same_label:
            name = name_of(means["said"] > 0, self.class_names)
            warn(
                f"Every prediction is the one class {name!r}. Train for longer, lower the "
                f"learning rate, or draw classes evenly with {setting('data.balanced', True)}."
            )

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        sizes = zip(self.class_names, self.marks(labels).sum(0), strict=True)
        return "Classes", f"{self.num_outputs}: {listing(f'{name} ({n:,})' for name, n in sizes)}"

    def remarks(self, summary: Figures) -> str:
        chance = summary.get("balanced_baseline")  # which a run of format 1 lacks
        return (
            f"Majority-class baseline {summary['majority_baseline']:.2%}. "
            f"Balanced accuracy {summary['test_balanced_accuracy']:.2%}"
            + ("." if chance is None else f", against {chance:.2%} for that baseline.")
        )

    def assess(self, scores: np.ndarray, labels: np.ndarray) -> Figures:
        """A figure that is undefined, such as the recall of an absent class, is None."""
        classes: dict[str, Figures] = {}
        columns = (
            self.marks(labels).T,
            self.marks(self.predict(scores)).T,
            self.areas(scores, labels),
        )
        for name, present, said, area in zip(self.class_names, *columns, strict=True):
            found = (present & said).sum()
            classes[name] = {
                "examples": int(present.sum()),
                "precision": float(found / said.sum()) if said.any() else None,
                "recall": float(found / present.sum()) if present.any() else None,
                "auc": area,
            }
        areas = [x["auc"] for x in classes.values() if x["auc"] is not None]
        return {
            **super().assess(scores, labels),
            "auc": float(np.mean(areas)) if areas else None,
            "classes": classes,
            "confusion_matrix": self.confusions(scores, labels),
        }

    def areas(self, scores: np.ndarray, labels: np.ndarray) -> list[float | None]:
        """Gives each class's area under the ROC curve, against the rest."""
        from sklearn.metrics import roc_auc_score  # late, since it takes a second to load

        if self.is_binary:  # both classes rank by one share, since lengths need not sum to 1
            scores = scores / np.maximum(scores.sum(-1, np.float64, keepdims=True), 1e-300)
        pairs = zip(self.marks(labels).T, scores.T, strict=True)
        areas = [float(roc_auc_score(y, x)) if 0 < y.sum() < len(y) else None for y, x in pairs]
        return areas[1:] * 2 if self.is_binary else areas

    @property
    def is_binary(self) -> bool:
        return self.num_outputs == 2

    def confusions(self, scores: np.ndarray, labels: np.ndarray) -> list[list[int]] | None:
        """Counts images, with a row for each true class and a column for each prediction."""
        counts = np.zeros((self.num_outputs,) * 2, int)
        np.add.at(counts, (labels, self.predict(scores)), 1)
        return counts.tolist()

    def assessment_tables(self, figures: Figures) -> list[tuple[str, Table]]:
        def shown(value: float | None, style: str = ".2%") -> str:
            return "n/a" if value is None else format(value, style)

        overall = [
            ["", "model", "majority-class baseline"],
            ["Accuracy", shown(figures["accuracy"]), shown(figures["majority_baseline"])],
            [
                "Balanced accuracy",
                *(shown(figures[f"balanced_{x}"]) for x in ("accuracy", "baseline")),
            ],
            [
                "AUC" if self.is_binary else "AUC, mean over classes",
                shown(figures["auc"], ".4f"),
                "",
            ],
        ]
        styles = {
            "examples": ",",
            "precision": ".2%",
            "recall": ".2%",
            "auc": ".4f",
            "accuracy": ".2%",
        }
        first = next(iter(figures["classes"].values()))
        keys = [key for key in styles if key in first and not (key == "auc" and self.is_binary)]
        titles = [{"examples": "images", "auc": "AUC"}.get(key, key) for key in keys]
        rows = [
            [name, *(shown(x[k], styles[k]) for k in keys)]
            for name, x in figures["classes"].items()
        ]
        tables = [("", overall), ("", [["class", *titles], *rows])]
        if counts := figures["confusion_matrix"]:
            rows = [[name, *map(str, x)] for name, x in zip(self.class_names, counts, strict=True)]
            caption = "Confusion matrix: a row for each true class, a column for each prediction"
            tables.append((caption, [["", *self.class_names], *rows]))
        return tables

    def answers(self, scores: np.ndarray) -> list[Figures]:
        pairs = zip(self.predict(scores), super().answers(scores), strict=True)
        return [{"class": name_of(said, self.class_names), **answer} for said, answer in pairs]
