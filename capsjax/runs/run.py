"""A trained model, opened from its run folder."""

import os
from typing import Any

import jax
import numpy as np

from capsjax.data.pictures import Pictures
from capsjax.data.planner import labelled_arrays, pictures_to_predict
from capsjax.data.preprocess import prepare
from capsjax.errors import CapsjaxError, argument
from capsjax.runs.calibrating import Calibrating
from capsjax.runs.checkpoints import fit, kept_state
from capsjax.runs.features import FrozenFeatures
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import (
    Scorable,
    examples_to_score,
    keys_to_score,
    only_unseen,
    warn_of_seen,
)
from capsjax.runs.locating import Located, Objects, distinct_objects
from capsjax.runs.old_formats.settings import variables_then
from capsjax.runs.scoring import Locating, scoring
from capsjax.runs.validated import with_classes
from capsjax.tasks.assessment import assess
from capsjax.tasks.base import Statistics


class Run(Calibrating):
    """What `capsjax.train` and `capsjax.load` return.

    Each method takes any number of images: an array (examples, height, width[, channels]) of
    uint8 or of floats in [0, 1]; a list of such single images, Pillow images or paths; or the
    path of a file or folder. They get the run's own preprocessing. `invert` swaps dark and light.
    A run that trained on signals, or on other floats, takes those in their own units.

    Attributes:
      model, variables: the plain Flax model and its weights.
      config: the resolved config.
      class_names: of the classes or the targets, in the order of the scores.
      image_shape: (height, width, channels) of the model's input.
      step: of the weights.
      last_step: of the checkpoint, which may be later in a run that keeps its best weights.
      path: of the folder.
      summary: what summary.json holds, or None if the run has not finished.
    """

    counts_seen = False  # whether `capsjax.analysis` keeps the examples that the weights have seen

    def __init__(self, path: str | os.PathLike[str], positive_class: str | None = None) -> None:
        folder = RunFolder(path)
        super().__init__(record=folder.record(), config=folder.config())
        self.path, self.summary = folder.path, folder.summary()
        self._reading = keys_to_score(folder), folder.plan()
        self.class_names = list(self.task.class_names)
        if positive_class is not None:
            self.task = with_classes(self.task).about(
                str(positive_class), argument("positive_class")
            )
        tree = folder.checkpoints.restore()
        state = kept_state(tree)
        shapes = variables_then(self.record.first_format, self.anatomy.variables)
        self.variables = jax.device_put(fit(shapes, state["variables"], self.path))
        self.step, self.last_step = int(state["step"]), int(tree["state"]["step"])
        if self.anatomy.backbone and self.anatomy.frozen_work:
            of_data = self.record.preprocessing, self.config.precision, self.record.fingerprint
            self.frozen_features = FrozenFeatures(self.anatomy.backbone, self.variables, *of_data)

    def __repr__(self) -> str:
        return f"<capsjax run of {self.config.model.name} at step {self.step}, in {self.path}>"

    @property
    def about(self) -> dict[str, Any]:
        """This says whose weights these are, for JSON, and `title` says it in words."""
        return {"step": self.step}

    @property
    def title(self) -> str:
        return f"Step {self.step}"

    def evaluate(
        self,
        images: Any,
        labels: Any,
        *,
        groups: Any = None,
        invert: bool = False,
        resize: bool | None = None,
        threshold: float | None = None,
    ) -> dict[str, Any]:
        """Gives the metrics of `capsjax evaluate --format=json` for these labelled images.

        Labels are spelt as they were in training: class names, rows of zeros and ones, numbers, or
        masks. Where the classes have words or colours for names, indices into `class_names` will do
        too. With `groups`, such as each image's patient, the intervals resample those.
        Images that the run has trained on are left out, and counted as "left_out".
        `threshold` is as for `predict`.
        """
        if not len(pictures := self.pictures(images)):
            raise CapsjaxError("There are no images to score. Pass at least one.")
        part = labelled_arrays(pictures, labels, *self._reading)
        if groups is not None:
            part.groups = np.asarray(groups).astype(str)
            if part.groups.shape != (len(part),):
                raise CapsjaxError(
                    f"`groups` has shape {part.groups.shape}. Give one for each of the "
                    f"{len(part):,} images."
                )
        run = self.calibrated(threshold)
        _, examples, left_out, _ = only_unseen(self.folders(), part, "these images")
        warn_of_seen(len(part) - left_out, left_out)
        statistics = run.statistics_of(examples, invert=invert, resize=resize)
        measured = assess(run.task, statistics, examples.labels, examples.identity.groups)
        return {"left_out": left_out, **measured}

    def folders(self, other: "Run | None" = None) -> list[RunFolder]:
        return [RunFolder(x.path) for run in (self, other) if run for x in run.members]

    def labelled(
        self, data: Any = None, split: str | None = None, other: "Run | None" = None
    ) -> Scorable:
        """Gives the examples that `capsjax evaluate --data --split` scores, less any that the
        `other` run has seen."""
        return examples_to_score(self.folders(other), data, split)

    def statistics_of(
        self, examples: Any, *, invert: bool = False, resize: bool | None = None
    ) -> Statistics:
        """Gives what the task's metrics need of prepared examples, a batch at a time."""
        pictures = getattr(getattr(examples, "originals", None), "pictures", [])  # a scene has none
        way = scoring(self, pictures, invert, resize if len(pictures) else True)
        return way.statistics(examples)

    def predict(
        self,
        images: Any,
        *,
        invert: bool = False,
        resize: bool | None = None,
        threshold: float | None = None,
    ) -> Any:
        """Gives indices into `class_names`, or if multi-label, booleans (examples, classes).

        A regression gives (examples,), or (examples, targets), in the targets' units. A
        segmentation gives a mask of indices at each image's own size: as one array, or if the
        sizes differ, as a list. `resize=True` brings an image to the size of the training images,
        and `False` keeps its scale and slides over it. Unset, it does as in training, and a run
        that resized refuses an image of a far other size.

        With a `threshold`, it answers with the positive class wherever that has at least this
        probability. A multi-label run answers with every class that has.
        """
        run = self if threshold is None else self.calibrated(threshold)
        return scoring(run, self.pictures(images), invert, resize).predictions()

    def locate(self, images: Any, *, invert: bool = False) -> Located:
        """Gives each class's best score and its place, in pictures that keep their scale."""
        return Locating(self, self.pictures(images), invert, False).located()

    def objects(
        self,
        images: Any,
        *,
        top: int | None = None,
        threshold: float | None = None,
        invert: bool = False,
    ) -> list[Objects]:
        """Gives the `classes`, `scores` and `places` of each picture's objects, the highest first.

        They are the `top` ones, or those that score at least `threshold`, which by default is 0.5.
        """
        way = Locating(self, self.pictures(images), invert, False)
        return [distinct_objects(x, top, threshold) for x in way.sightings()]

    def scores(self, images: Any, *, invert: bool = False, resize: bool | None = None) -> Any:
        """Gives (examples, classes). They lie in [0, 1], and need not sum to 1.

        A regression gives its values. A segmentation gives them for each pixel: at `image_shape` if
        it resizes the images, and else at their own size. `resize` is as for `predict`.
        """
        return scoring(self, self.pictures(images), invert, resize).scores()

    def probabilities(
        self, images: Any, *, invert: bool = False, resize: bool | None = None
    ) -> np.ndarray:
        """Gives a classifier's (examples, classes), as calibrated on the validation split.

        They sum to 1, unless the run is multi-label.
        """
        return self.validated().platt.probabilities(
            self.scores(images, invert=invert, resize=resize)
        )

    def novelty(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the share of the validation images that look more familiar than each of these.

        It goes by the top score and, if the run has a decoder, by the reconstruction's error.
        """
        return self.novelties(self.pixels(images), invert)[1]

    def lengths(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' lengths, (examples, classes)."""
        return self.field("lengths", self.pixels(images), invert)

    def capsules(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' poses, (examples, classes, dim)."""
        return self.field("capsules", self.pixels(images), invert)

    def reconstructions(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Redraws each image from its highest class: (examples, *image_shape), as `preprocess`."""
        return self.field("reconstructions", self.pixels(images), invert)

    def preprocess(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives what `model` takes: float32 (examples, *image_shape), in [0, 1] or standardised."""
        return self.record.preprocessing.scaled(self.inverted(self.pixels(images), invert))

    def pixels(self, images: Any) -> np.ndarray:
        """Gives (examples, *image_shape), as bytes or as unscaled floats."""
        return prepare(self.pictures(images), self.record.preprocessing)

    def read(self, images: Any) -> tuple[list[str], Pictures]:
        """Checks whatever `predict` takes. It names the pictures of a path, and decodes none."""
        return pictures_to_predict(images, *self._reading)

    def pictures(self, images: Any) -> Pictures:
        return self.read(images)[1]
