"""A trained model, opened from its run folder."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from capsjax.data.examples import pieces_of
from capsjax.data.image_files import Header
from capsjax.data.preprocess import headers_of, prepare, prepare_one
from capsjax.data.source import UNSPLIT, Part, Pictures
from capsjax.data.sources.arrays import read_arrays
from capsjax.data.sources.in_memory import expected_by, pictures_in
from capsjax.data.sources.mask_pairs import masked_part
from capsjax.data.sources.rows import is_binary
from capsjax.errors import IN_SHELL, CapsjaxError, NotApplicable, argument, warn
from capsjax.layers.convolution import PREPARED
from capsjax.models import can_locate
from capsjax.models.anatomy import Anatomy, dissect
from capsjax.ops.kernels.fast_or_plain import for_platform
from capsjax.ops.losses import reconstruction_loss
from capsjax.ops.precision import products_at
from capsjax.runs import old_formats
from capsjax.runs.batches import (
    batch_for,
    concatenated,
    in_batches,
    largest_backbone_batch,
    largest_batch,
)
from capsjax.runs.checkpoints import fit, kept_state
from capsjax.runs.features import FrozenFeatures
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import Scorable, examples_to_score, only_unseen
from capsjax.runs.locating import Located, locate
from capsjax.runs.novelty import Calibration, require_novelty, signs_of
from capsjax.runs.opening import expected_of, source_of
from capsjax.runs.record import network_for
from capsjax.runs.seen import WHY
from capsjax.runs.sliding import Slabs, Whole, slide, working_size
from capsjax.runs.whole_masks import mask_statistics
from capsjax.tasks import TASKS, assessment, spelling
from capsjax.tasks.base import Statistics


class Run:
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

    def __init__(self, path: str | os.PathLike[str]) -> None:
        folder = RunFolder(path)
        self.path = folder.path
        self.record = folder.record()
        self.config: ConfigDict = folder.config()
        self.summary = folder.summary()
        self.task = self.record.task
        self.class_names = list(self.task.class_names)
        self.image_shape = self.record.preprocessing.shape
        self.model: nn.Module = network_for(self.config, self.task, self.record.preprocessing)
        tree = folder.checkpoints.restore()
        state = kept_state(tree)
        shapes = old_formats.variables_then(self.record.first_format, self.anatomy.variables)
        self.variables = jax.device_put(fit(shapes, state["variables"], self.path))
        self.step, self.last_step = int(state["step"]), int(tree["state"]["step"])
        self._prepared: tuple[int, list[Any], Any] = 0, [], {}
        self._calibration: Calibration | None = None
        self.frozen_features: FrozenFeatures | None = None
        if self.anatomy.backbone and self.anatomy.frozen_work:
            of_data = self.record.preprocessing, self.config.precision, self.record.fingerprint
            self.frozen_features = FrozenFeatures(self.anatomy.backbone, self.variables, *of_data)

    def __repr__(self) -> str:
        return f"<capsjax run of {self.config.model.name} at step {self.step}, in {self.path}>"

    @property
    def anatomy(self) -> Anatomy:
        return dissect(self.model, self.image_shape, self.task.num_outputs)

    def evaluate(
        self,
        images: Any,
        labels: Any,
        *,
        groups: Any = None,
        invert: bool = False,
        resize: bool | None = None,
    ) -> dict[str, Any]:
        """Gives the metrics of `capsjax evaluate --format=json` for these labelled images.

        Labels are spelt as they were in training: class names, rows of zeros and ones, numbers, or
        masks. Where the classes have words or colours for names, indices into `class_names` will do
        too. With `groups`, such as each image's patient, the intervals resample those.
        Images that the run has trained on are left out, and counted as "left_out".
        """
        part = self._labelled_part(images, labels)
        if not len(part):
            raise CapsjaxError("There are no images to score. Pass at least one.")
        if groups is not None:
            part.groups = np.asarray(groups).astype(str)
            if part.groups.shape != (len(part),):
                raise CapsjaxError(
                    f"`groups` has shape {part.groups.shape}. Give one for each of the "
                    f"{len(part):,} images."
                )
        _, examples, left_out, _ = only_unseen(RunFolder(self.path), part, "these images")
        if left_out:
            warn(f"Leaving out {left_out:,} of {len(part):,} examples, since {WHY}.")
        statistics = self.statistics_of(examples, invert=invert, resize=resize)
        measured = assessment.assess(
            self.task, statistics, examples.labels, examples.identity.groups
        )
        return {"left_out": left_out, **measured}

    def _labelled_part(self, images: Any, labels: Any) -> Part:
        name, to = TASKS.name_of(type(self.task)), self.record.preprocessing
        if self.task.labels_are_masks and not isinstance(images, np.ndarray):
            return masked_part(self.pictures(images), labels, expected_of(self.config, self.record))
        pictures = images if isinstance(images, np.ndarray) else self.pictures(images)
        pixels = pictures if isinstance(pictures, np.ndarray) else prepare(pictures, to)
        part = read_arrays({"test": (pixels, labels)}, expected_by(to, name)).parts["test"]
        if (
            pixels is not pictures
        ):  # which any run that this one started from prepares in its own way
            part.pictures = pictures
        return spelling.adopted(self.task, part, np.asarray(labels)) if len(part) else part

    def labelled(
        self, data: Any = None, split: str | None = None, other: "Run | None" = None
    ) -> Scorable:
        """Gives the examples that `capsjax evaluate --data --split` scores, less any that the
        `other` run has seen."""
        return examples_to_score(
            RunFolder(self.path), data, split, RunFolder(other.path) if other else None
        )

    def statistics_of(
        self, examples: Any, *, invert: bool = False, resize: bool | None = None
    ) -> Statistics:
        """Gives what the task's metrics need of prepared examples, a batch at a time."""
        if self.task.labels_are_masks:
            scorer = self._scorer(invert, len(examples.labels), resize)
            return mask_statistics(self.task, examples, self.record.preprocessing, *scorer, resize)
        originals = getattr(examples, "originals", None)
        if originals and self.keeps_scale(originals.pictures, resize):
            scores = self.locate_in(originals.pictures, invert).scores
            return assessment.statistics_on_host(self.task, scores, examples.labels)
        found = []
        for piece in pieces_of(examples):
            labels = piece["labels"]
            for scores in self._batches("scores", piece["images"], invert):
                found.append(
                    assessment.statistics_on_host(self.task, scores, labels[: len(scores)])
                )
                labels = labels[len(scores) :]
        return concatenated(found)

    def predict(self, images: Any, *, invert: bool = False, resize: bool | None = None) -> Any:
        """Gives indices into `class_names`, or if multi-label, booleans (examples, classes).

        A regression gives (examples,), or (examples, targets), in the targets' units. A
        segmentation gives a mask of indices at each image's own size: as one array, or if the
        sizes differ, as a list. `resize=True` brings an image to the size of the training images,
        and `False` keeps its scale and slides over it. Unset, it does as in training, and a run
        that resized refuses an image of a far other size.
        """
        if not self.task.labels_are_masks:
            return spelling.predictions(
                self.task, self.scores(images, invert=invert, resize=resize)
            )
        each = self.whole_scores(self.pictures(images), invert, resize)
        return _stacked([np.concatenate([x.argmax(-1).astype("u1") for x in own]) for own in each])

    def whole_scores(
        self, pictures: Pictures, invert: bool, resize: bool | None
    ) -> Iterator[Slabs]:
        """Gives a segmentation's scores at each picture's own size, as `slide` does."""
        to = self.record.preprocessing
        headers = headers_of(pictures, to.decoding)
        sizes = [working_size(pictures[row], x, to, resize) for row, x in enumerate(headers)]
        wholes = (
            Whole(prepare_one(pictures[row], to.at(size)), header.sides)
            for row, (header, size) in enumerate(zip(headers, sizes, strict=True))
        )
        return slide(wholes, to.sides, *self._scorer(invert, len(pictures), resize))

    def locate(self, images: Any, *, invert: bool = False) -> Located:
        """Gives each class's score and place in pictures of any size, which keep their scale."""
        return self.locate_in(self.pictures(images), invert)

    def locate_in(self, pictures: Pictures, invert: bool) -> Located:
        to = self.record.preprocessing
        if to.signal_length:
            raise NotApplicable("This run takes signals of one length. Cut longer ones into those.")
        if not can_locate(self.config.model.name):
            raise NotApplicable(
                f"The model {self.config.model.name} takes images of one size. Let it resize them, "
                "or to find objects in larger pictures, train configs/objects.py."
            )

        def prepared(row: int, header: Header) -> tuple[np.ndarray, tuple[int, ...]]:
            sides = working_size(pictures[row], header, to, False)
            return self._inverted(prepare_one(pictures[row], to.at(sides)), invert), header.sides

        def apply(tiles: np.ndarray) -> Any:
            with products_at(self.config.precision):
                return _locate(self.model, self.variables, to.scaled(tiles))

        each = itertools.starmap(prepared, enumerate(headers_of(pictures, to.decoding)))
        return locate(each, to.sides, self.task.num_outputs, apply, len(pictures))

    def keeps_scale(self, pictures: Pictures, resize: bool | None) -> bool:
        """Tells whether not to resize the pictures. It refuses one that leaves that in doubt."""
        to = self.record.preprocessing
        if resize is None and to.given_lengths:
            for row, header in enumerate(headers_of(pictures, to.decoding)):
                working_size(pictures[row], header, to, resize)
        return resize is False

    def _scorer(self, invert: bool, count: int, resize: bool | None) -> tuple[Any, int]:
        """Gives the last two arguments of `slide`, for `count` pictures."""
        size = largest_batch(self.config)
        if not self.record.preprocessing.windowed and resize is not False:
            size = batch_for(count, size)

        def score(windows: np.ndarray, masks: None) -> np.ndarray:
            return np.concatenate(list(self._batches("scores", windows, invert, size)))

        return score, size

    def scores(self, images: Any, *, invert: bool = False, resize: bool | None = None) -> Any:
        """Gives (examples, classes). They lie in [0, 1], and need not sum to 1.

        A regression gives its values. A segmentation gives them for each pixel: at `image_shape` if
        it resizes the images, and else at their own size. `resize` is as for `predict`.
        """
        pictures = self.pictures(images)
        if not (self.keeps_scale(pictures, resize) or self.record.preprocessing.windowed):
            pixels = prepare(pictures, self.record.preprocessing)
            return np.concatenate(list(self._batches("scores", pixels, invert)))
        if not self.task.labels_are_masks:
            return self.locate_in(pictures, invert).scores
        each = self.whole_scores(pictures, invert, resize)
        return _stacked([np.concatenate(list(slabs)) for slabs in each])

    def novelty(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the share of the validation images that look more familiar than each of these.

        It goes by the top score and, if the run has a decoder, by the reconstruction's error.
        """
        return self.calibration().novelty(self.scores_and_signs(self.pixels(images), invert)[1])

    def calibration(self, data: Any = None) -> Calibration:
        """Gives what `novelty` compares with, which training stores as it ends.

        An unfinished or older run needs its validation images: in their place, or else as `data`.
        """
        require_novelty(self.task)
        folder = RunFolder(self.path)
        known = self._calibration or folder.calibration()
        if known is None or known.step != self.step:
            try:
                examples = self.labelled(data, "validation").examples
            except CapsjaxError as error:
                call = argument("data") if IN_SHELL.get() else "`data` of run.calibration(data)"
                cause = str(error).replace(argument("data"), call)
                raise NotApplicable(f"Novelty needs the run's validation images. {cause}") from None
            signs = [self.scores_and_signs(x["images"], False)[1] for x in pieces_of(examples)]
            known = Calibration(self.step, np.concatenate(signs))
            if self.summary:
                with suppress(OSError):  # the folder may be read-only
                    folder.store_calibration(known)
        self._calibration = known
        return known

    def scores_and_signs(self, pixels: np.ndarray, invert: bool) -> tuple[np.ndarray, np.ndarray]:
        """Gives a classifier's scores and its signs of novelty, from one pass of the network."""
        batches = self._batches("scores and errors", pixels, invert)
        scores, errors = concatenated(batches)
        return scores, signs_of(scores, errors)

    def lengths(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' lengths, (examples, classes)."""
        return self._compute("lengths", images, invert)

    def capsules(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives the class capsules' poses, (examples, classes, dim)."""
        return self._compute("capsules", images, invert)

    def reconstructions(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Redraws each image from its highest class: (examples, *image_shape), as `preprocess`."""
        return self._compute("reconstructions", images, invert)

    def preprocess(self, images: Any, *, invert: bool = False) -> np.ndarray:
        """Gives what `model` takes: float32 (examples, *image_shape), in [0, 1] or standardised."""
        return self.record.preprocessing.scaled(self._inverted(self.pixels(images), invert))

    def pixels(self, images: Any) -> np.ndarray:
        """Gives (examples, *image_shape), as bytes or as unscaled floats."""
        return prepare(self.pictures(images), self.record.preprocessing)

    def read(self, path: str | os.PathLike[str]) -> tuple[list[str], Pictures]:
        """Names and gives each picture of a file or folder, which it reads as it reads its own."""
        source = source_of(self.config, path, self.record, labelled=False)
        part = source.parts[UNSPLIT]
        is_deep = self.record.preprocessing.value_range
        if source.is_table and is_binary(part.pictures) and not is_deep:
            warn(f"{path} has only the pixels 0 and 1, of 255. For white, write 255 or 1.0.")
        return part.ids.tolist(), part.pictures

    def pictures(self, images: Any) -> Pictures:
        """Checks whatever `predict` takes, and gives it as files or arrays of their own sizes."""
        if isinstance(images, str | os.PathLike):
            return self.read(images)[1]
        return pictures_in(images, expected_by(self.record.preprocessing))

    def _inverted(self, pixels: np.ndarray, invert: bool) -> np.ndarray:
        if invert and self.record.preprocessing.keeps_floats:
            raise CapsjaxError(
                f"This run's floats have no black and white. Leave {argument('invert')} out."
            )
        return 255 - pixels if invert else pixels

    def _compute(self, field: str, images: Any, invert: bool) -> np.ndarray:
        return np.concatenate(list(self._batches(field, self.pixels(images), invert)))

    def _batches(
        self, field: str, pixels: np.ndarray, invert: bool, size: int = 0
    ) -> Iterator[Any]:
        size = size or batch_for(len(pixels), largest_batch(self.config))
        if self.anatomy.backbone and self.anatomy.backbone.module.fine_tune:
            size = min(size, largest_backbone_batch(self.image_shape))

        def apply(batch: np.ndarray) -> Any:
            images, given = self.inputs_for(batch)
            with products_at(self.config.precision):
                variables = self._prepared_for(images, given) | given
                return _apply(self.model, field, variables, images)

        batches = in_batches(apply, self._inverted(pixels, invert), size)
        return map(self.task.in_own_units, batches) if field == "scores" else batches

    def inputs_for(
        self, pixels: np.ndarray, remember: bool = False
    ) -> tuple[Array, dict[str, Any]]:
        """Gives the model's images, and any collection that spares it a frozen backbone's work."""
        features = self.frozen_features and self.frozen_features.of(pixels, remember)
        return self.record.preprocessing.scaled(pixels), self.anatomy.given(features)

    def _prepared_for(self, images: Array, given: dict[str, Any]) -> Any:
        """Adds the transformed kernels that suit this batch. They last until the weights change."""
        (size, known, prepared), weights = self._prepared, jax.tree.leaves(self.variables)
        if size != len(images) or list(map(id, known)) != list(map(id, weights)):
            prepared = _prepare(self.model, self.variables | given, images)
            self._prepared = len(images), weights, prepared
        return {**self.variables, **prepared}


def _stacked(arrays: list[np.ndarray]) -> Any:
    return np.array(arrays) if len({x.shape for x in arrays}) <= 1 else arrays


@partial(jax.jit, static_argnums=0)
@for_platform
def _prepare(model: nn.Module, variables: Any, images: Array) -> Any:
    return model.apply(variables, images, None, train=False, mutable=PREPARED)[1]


@partial(jax.jit, static_argnums=(0, 1))
@for_platform
def _apply(model: nn.Module, field: str, variables: Any, images: Array) -> Any:
    """Gives a field of the `Output`, or its scores and the errors of any reconstructions."""
    output: Any = model.apply(variables, images, None, train=False)
    if field == "scores and errors":
        drawn = output.reconstructions
        return output.scores, None if drawn is None else reconstruction_loss(drawn, images)
    if (value := getattr(output, field)) is None:
        needed = "a decoder" if field == "reconstructions" else "capsules"
        raise CapsjaxError(f"This run's model gives no {field}. Train one with {needed}.")
    return value


@partial(jax.jit, static_argnums=0)
@for_platform
def _locate(model: nn.Module, variables: Any, images: Array) -> tuple[Array, Array]:
    output: Any = model.apply(variables, images, None, train=False, locate=True)
    return output.scores, output.places


def load(path: str | os.PathLike[str]) -> Run:
    """Opens the newest checkpoint of a run, finished or not. It runs no code from the folder."""
    return Run(path)
