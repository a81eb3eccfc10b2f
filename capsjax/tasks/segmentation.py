"""One class for each pixel. Labels and predictions are class indices, (examples, height, width)."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.formats.masks import IGNORED
from capsjax.data.mask_values import MaskValues
from capsjax.data.pictures import Part
from capsjax.data.plan import Plan
from capsjax.data.preprocess import in_parallel
from capsjax.errors import CapsjaxError, listing, setting
from capsjax.memory import require_memory
from capsjax.models.anatomy import Anatomy
from capsjax.models.output import Output
from capsjax.ops.losses import dice_loss
from capsjax.tasks import losses
from capsjax.tasks.base import OF_CLASS, UNDEFINED, Batch, Metric, Metrics, Statistics, Task, Values
from capsjax.tasks.class_metrics import mean_over, ratio
from capsjax.tasks.intervals import Estimates, plain
from capsjax.tasks.own_losses import OF_CLASSES, own_loss

LOSSES = ("dice", *OF_CLASSES)


def _fraction(name: str, spelling: str) -> Metric:
    return Metric(name, higher_is_better=True, is_share=False, is_fraction=True, spelling=spelling)


OVERLAPS = _fraction("dice", "Dice"), _fraction("iou", "IoU")
OF_OVERLAP = "dice", "iou", "sensitivity", "pooled_dice", "pooled_iou"
HD95 = Metric("hd95", higher_is_better=False, is_share=False, spelling="HD95")
PIXEL_ACCURACY = Metric("pixel_accuracy", higher_is_better=True, is_share=True)


@dataclass(frozen=True)
class Segmentation(Task):
    """Its fields are those of `MaskValues`."""

    headline = OVERLAPS[0]
    output_metrics = *OVERLAPS, _fraction("sensitivity", ""), _fraction("auc", "pixel AUC"), HD95
    labels_are_masks = True
    baseline = "one class everywhere", {x: f"baseline_{x}" for x in (*OF_OVERLAP, "pixel_accuracy")}
    network_fields: ClassVar[Mapping[str, Any]] = {"segments": True}
    groups_count = "each group's pixels count together"
    values: dict[str, str | None] = field(default_factory=dict, hash=False)
    background: str | None = "0"
    by_colour: bool = False
    smoothed: bool = False

    @property
    def metrics(self) -> tuple[Metric, ...]:
        pooled = (_fraction(f"pooled_{x.name}", f"pooled {x.title}") for x in OVERLAPS)
        return *self.output_metrics, *pooled, PIXEL_ACCURACY

    @cached_property
    def masks(self) -> MaskValues:
        return MaskValues(**asdict(self))

    @property
    def foreground(self) -> np.ndarray:
        return self.masks.foreground

    @classmethod
    def of(cls, plan: Plan, config: ConfigDict) -> Self:
        return cls(**asdict(plan.masks))

    def encode(self, part: Part, size: tuple[int, ...]) -> np.ndarray:
        remedy = f"Lower {setting('data.image_size')}, or use fewer images."
        require_memory(2 * len(part) * math.prod(size), f"{len(part):,} masks", remedy)
        each = in_parallel(
            lambda mask: self.masks.indices(mask, size), part.labels, "Loading masks"
        )
        return np.array(list(each), np.uint8).reshape(-1, *size)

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
            of_pixel = name.replace("dice", "cross_entropy")
            pixels = losses.class_loss(output, known, step, config, of_pixel)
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

    def logged(self, scores: Array, labels: Array) -> Values:
        """An image that rightly has no object has no metric."""
        dice = self.statistics(scores, labels)["dice"]
        return {"dice": jnp.nan_to_num(dice), UNDEFINED: jnp.isnan(dice)}

    def redrawn(self, drawn: Array, batch: Batch) -> tuple[Array, Array]:
        """Only the objects are redrawn."""
        counted = jnp.isin(batch["labels"], np.flatnonzero(self.foreground))[..., None]
        return drawn * counted, batch["images"] * counted

    def evaluated(self, output: Output, batch: Batch) -> tuple[Values, Array | None]:
        """The host joins the scores of several windows into whole masks."""
        return {"scores": output.scores}, self.predict(output.scores)[..., None] / (
            self.num_outputs - 1
        )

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

    def baselines(self, statistics: Statistics) -> dict[str, float]:
        """They are of giving every pixel the commonest class, which is normally the background."""
        present = statistics["present"]
        commonest = np.arange(self.num_outputs) == present.sum(0).argmax()
        counts = {"said": commonest * present.sum(1, keepdims=True), "found": commonest * present}
        measured = plain(self.estimates({**statistics, **counts}, np.ones((1, len(present)))))
        return {key: measured[name] for name, key in self.baseline[1].items()}

    def collapse(self, statistics: Statistics) -> str | None:
        said, present = (statistics[key].any(0) for key in ("said", "present"))
        if said.sum() == 1 < present.sum():
            return f"the one class {self.class_names[said.argmax()]!r}"
        return None

    def of_groups(
        self, statistics: Statistics, labels: np.ndarray, members: list[np.ndarray]
    ) -> Any:
        """The pixels of a group's images count together, as those of a volume's slices should."""

        def summed(values: Any) -> np.ndarray:
            totals: Any = [np.nansum(values[rows], 0) for rows in members]
            return np.array(totals)

        sums = {name: summed(x) for name, x in statistics.items()}
        for name in ("auc", "hd95"):  # which cannot be added up, and are means over the images
            sums[name] = ratio(sums[name], summed(~np.isnan(statistics[name])))
        return sums | self.of_each_image(sums)

    @property
    def convention(self) -> str:
        background = f" All but pixel accuracy leave out the background, {self.background}."
        return (
            "A class's metrics are means over the images that have it, truly or as predicted, and "
            "the overall ones are means over the classes. Pooled, they count all pixels. HD95 is "
            "the 95th-percentile Hausdorff distance, in pixels, or for NIfTI files in millimetres."
            + (background if self.background else "")
        )

    def remarks(self, summary: Metrics) -> str:
        if (share := summary.get("baseline_pixel_accuracy")) is None:  # as in an older run
            return self.convention
        return f"{self.convention} One class everywhere gives a pixel accuracy of {share:.2%}."

    def describe(self, labels: np.ndarray) -> tuple[str, str]:
        counts = [np.bincount(mask.ravel(), minlength=IGNORED + 1) for mask in labels]
        shares = np.sum(counts, 0) / labels.size
        each = (f"{name} ({x:.1%})" for name, x in zip(self.class_names, shares, strict=False))
        ignored = f"; {shares[IGNORED]:.1%} of the pixels do not count" if shares[IGNORED] else ""
        if ignored and (void := [x for x, name in self.values.items() if name is None]):
            ignored += f", as {listing(void)} is ignored"
        background = "no class" if self.foreground.all() else self.background
        return (
            "Masks",
            f"{self.num_outputs} classes: {listing(each)}; {background} is the background{ignored}",
        )

    def outcomes(self, statistics: Statistics) -> dict[str, Any]:
        """An image that rightly has no object has no metrics."""
        return {
            x.name: np.where(np.isnan(statistics[x.name]), "", statistics[x.name].astype(str))
            for x in OVERLAPS
        }
