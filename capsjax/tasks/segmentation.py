"""One class for each pixel. Labels and predictions are class indices, (examples, height, width)."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.mask_classes import NONE, Classes, classes_in, indices_of
from capsjax.data.mask_files import IGNORED
from capsjax.data.source import Part, Source
from capsjax.errors import CapsjaxError, setting
from capsjax.memory import require_memory
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.ops.losses import dice_loss
from capsjax.tasks import losses
from capsjax.tasks.base import OF_CLASS, Metric, Statistics, Task, Values
from capsjax.tasks.class_metrics import mean_over, ratio
from capsjax.tasks.intervals import Estimates
from capsjax.tasks.own_losses import OF_CLASSES, own_loss

LOSSES = ("dice", *OF_CLASSES)


def _fraction(name: str, spelling: str) -> Metric:
    return Metric(name, higher_is_better=True, is_share=False, is_fraction=True, spelling=spelling)


OVERLAPS = _fraction("dice", "Dice"), _fraction("iou", "IoU")
HD95 = Metric("hd95", higher_is_better=False, is_share=False, spelling="HD95")
PIXEL_ACCURACY = Metric("pixel_accuracy", higher_is_better=True, is_share=True)


@dataclass(frozen=True)
class Segmentation(Task):
    """A class is named by its value in the masks.

    Attributes:
      ignored: the value of the pixels that count in neither the loss nor the metrics.
      by_colour: whether a palette's colours tell the classes apart, and not its indices.
      background: the class that Dice and IoU leave out, if there is one.
      smoothed: whether a value between the two classes' counts as the nearer one.
    """

    headline = OVERLAPS[0]
    output_metrics = *OVERLAPS, _fraction("sensitivity", ""), _fraction("auc", "pixel AUC"), HD95
    labels_are_masks = True
    network_fields: ClassVar[Mapping[str, Any]] = {"segments": True}
    ignored: str | None = None
    by_colour: bool = False
    background: str | None = "0"
    smoothed: bool = False

    @property
    def metrics(self) -> tuple[Metric, ...]:
        pooled = (_fraction(f"pooled_{x.name}", f"pooled {x.title}") for x in OVERLAPS)
        return *self.output_metrics, *pooled, PIXEL_ACCURACY

    @property
    def classes(self) -> Classes:
        return Classes(**asdict(self))

    @property
    def foreground(self) -> np.ndarray:
        return np.array(self.class_names) != self.background

    @classmethod
    def of(cls, source: Source, parts: Mapping[str, Part], config: ConfigDict) -> Self:
        if parts["train"].task != "segmentation":
            raise CapsjaxError(
                f"Found no masks among {source.description}. Give each image one, or use "
                "another config."
            )
        masks, keys = [mask for part in parts.values() for mask in part.labels], config.data
        ignored, background = source.settled.get("ignored", keys.ignore_label), keys.background
        if source.settled.get("unlabelled", NONE) != NONE:  # so every class is an object
            background = background or NONE
        return cls(*classes_in(masks, ignored, background, keys.smoothed))

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        remedy = f"Lower {setting('data.image_size')}, or use fewer images."
        require_memory(2 * len(part) * math.prod(size), f"{len(part):,} masks", remedy)
        return indices_of(part.labels, size, self.classes)

    def choose_loss(self, anatomy: Anatomy, config: ConfigDict) -> str:
        if anatomy.output.scores.shape[1:-1] != anatomy.image_shape[:-1]:
            raise CapsjaxError(
                f"The network's scores have shape {anatomy.output.scores.shape}. Give them the "
                f"images' own size, {anatomy.image_shape[:-1]}."
            )
        return losses.one_of(config.model.loss or "dice", LOSSES, "For masks")

    def hint(self, labels: Array) -> Array:
        return labels

    def loss(self, output: Output, labels: Array, step: Array, config: ConfigDict) -> Array:
        """The loss "dice" is the cross-entropy of a pixel, plus the Dice loss of the image."""
        name, counted = config.model.loss, labels != IGNORED
        present = jax.nn.one_hot(labels, self.num_outputs)
        known = jnp.where(counted, labels, 0)
        if name in LOSSES:
            plain = name.replace("dice", "cross_entropy")
            pixels = losses.class_loss(output, known, step, config, plain)
        elif (pixels := own_loss(name, output, known, labels.shape)).ndim == 1:
            return own_loss(name, output, labels)  # which must leave out the ignored pixels itself
        axes = tuple(range(1, labels.ndim))
        loss = jnp.sum(pixels * counted, axes) / jnp.maximum(counted.sum(axes), 1)
        if name == "dice":
            loss += dice_loss(output.scores, present)[:, self.foreground].mean(1)
        return loss

    def predict(self, scores: Any) -> Any:
        return scores.argmax(-1)

    def statistics(self, scores: Any, labels: Any) -> Values:
        """Counts each class's pixels in the mask, in the prediction and in both.

        These are for the log of training. `mask_metrics` measures whole masks.
        """
        classes = np.arange(self.num_outputs).reshape(1, -1, *[1] * (labels.ndim - 1))
        present = labels[:, None] == classes
        said = (self.predict(scores)[:, None] == classes) & (labels != IGNORED)[:, None]
        marks = {"present": present, "said": said, "found": present & said}
        counts = {name: x.sum(tuple(range(2, x.ndim))) for name, x in marks.items()}
        return counts | self.of_each_image(counts)

    def of_each_image(self, statistics: Mapping[str, Any]) -> dict[str, Any]:
        """Gives Dice and IoU as means over the classes, but the background, that are in the mask
        or the prediction. An image that rightly has none of them gets NaN.
        """
        present, said, found = (
            statistics[x][:, self.foreground] for x in ("present", "said", "found")
        )
        count = (present + said > 0).sum(1)
        each = {
            "dice": 2 * found / (present + said).clip(1),
            "iou": found / (present + said - found).clip(1),
        }
        where = (np if isinstance(count, np.ndarray) else jnp).where
        return {
            name: where(count > 0, x.sum(1) / count.clip(1), np.nan) for name, x in each.items()
        }

    def estimates(self, statistics: Statistics, weights: np.ndarray) -> Estimates:
        """A class's metric is its mean over the images that have it, truly or as predicted. The
        overall metric is the mean of the classes' own."""
        found, present = statistics["found"], statistics["present"]
        both, objects = present + statistics["said"], self.foreground[None]
        shares = {
            "dice": (2 * found, both),
            "iou": (found, both - found),
            "sensitivity": (found, present),
        }
        each = {name: ratio(*x) for name, x in shares.items()}
        each |= {name: statistics[name] for name in ("auc", "hd95")}
        estimates = {"pixel_accuracy": ratio(weights @ found.sum(1), weights @ present.sum(1))}
        for name, x in each.items():
            own = estimates[OF_CLASS + name] = ratio(
                weights @ np.nan_to_num(x), weights @ ~np.isnan(x)
            )
            estimates[name] = mean_over(own, objects)
        for name in ("dice", "iou"):
            estimates[f"pooled_{name}"] = mean_over(
                ratio(*(weights @ x for x in shares[name])), objects
            )
        return estimates
