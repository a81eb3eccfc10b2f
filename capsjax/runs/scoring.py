"""The three ways to score pictures: resized, searched for objects, or segmented."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from capsjax.data.formats.images import Header
from capsjax.data.pictures import Pictures
from capsjax.data.preprocess import Preprocessing, headers_of, prepare, prepare_one
from capsjax.data.stored import pieces_of
from capsjax.errors import NotApplicable
from capsjax.models import can_locate
from capsjax.runs.batches import batch_for, concatenated, largest_batch
from capsjax.runs.inference import Inference, places_and_scores
from capsjax.runs.locating import Located, locate
from capsjax.runs.sliding import Slabs, Whole, slide, working_size
from capsjax.runs.whole_masks import mask_statistics
from capsjax.tasks.assessment import statistics_on_host
from capsjax.tasks.base import Statistics


@dataclass
class Resizing:
    """Brings each picture to the network's size. `invert` and `resize` are as for `Run.predict`."""

    network: Inference
    pictures: Pictures
    invert: bool
    resize: bool | None

    @property
    def to(self) -> Preprocessing:
        return self.network.record.preprocessing

    @cached_property
    def pixels(self) -> np.ndarray:
        return prepare(self.pictures, self.to)

    @cached_property
    def sizes(self) -> list[tuple[Header, tuple[int, ...]]]:
        """These are each picture's header, and the size to which it is brought."""
        headers = enumerate(headers_of(self.pictures, self.to.decoding))
        return [(x, working_size(self.pictures[n], x, self.to, self.resize)) for n, x in headers]

    def wholes(self) -> Iterator[Whole]:
        for picture, (header, size) in zip(self.pictures, self.sizes, strict=True):
            yield Whole(prepare_one(picture, self.to.at(size)), header.sides)

    def scores(self) -> Any:
        return self.network.field("scores", self.pixels, self.invert)

    def predictions(self) -> Any:
        return self.network.task.predictions(self.scores())

    def statistics(self, examples: Any) -> Statistics:
        """Takes the labelled examples that the pictures are of, and reads a few at a time."""
        task, each = self.network.task, []
        for piece in pieces_of(examples):
            scores = self.network.field("scores", piece["images"], self.invert)
            each.append(statistics_on_host(task, scores, piece["labels"]))
        return concatenated(each)


class Locating(Resizing):
    """Keeps each picture's scale, and finds the classes in it."""

    @cached_property
    def located(self) -> Located:
        network = self.network
        if self.to.signal_length:
            raise NotApplicable("This run takes signals of one length. Cut longer ones into those.")
        if not can_locate(network.config.model.name):
            raise NotApplicable(
                f"The model {network.config.model.name} takes images of one size. Let it resize "
                "them, or to find objects in larger pictures, train configs/objects.py."
            )

        def apply(tiles: np.ndarray, size: int) -> Any:
            return next(network.batches(places_and_scores, tiles, self.invert, size))

        each = (x[:2] for x in self.wholes())
        return locate(each, self.to.sides, network.task.num_outputs, apply, len(self.pictures))

    def scores(self) -> np.ndarray:
        return self.located.scores

    def statistics(self, examples: Any) -> Statistics:
        return statistics_on_host(self.network.task, self.scores(), examples.labels)


class Segmenting(Resizing):
    """Gives a mask at each picture's own size."""

    @property
    def slides(self) -> bool:
        return self.to.windowed or self.resize is False

    @property
    def batch_size(self) -> int:
        size = largest_batch(self.network.config)
        return size if self.slides else batch_for(len(self.pictures), size)

    def _score(self, windows: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        return self.network.field("scores", windows, self.invert, self.batch_size)

    def slabs(self) -> Iterator[Slabs]:
        """Gives the scores of each picture, as `slide` does."""
        return slide(self.wholes(), self.to.sides, self._score, self.batch_size)

    def scores(self) -> Any:
        if self.slides:
            return _stacked([np.concatenate(list(slabs)) for slabs in self.slabs()])
        return super().scores()

    def predictions(self) -> Any:
        each = ([x.argmax(-1).astype("u1") for x in slabs] for slabs in self.slabs())
        return _stacked(list(map(np.concatenate, each)))

    def statistics(self, examples: Any) -> Statistics:
        return mask_statistics(
            self.network.task, examples, self.to, self._score, self.batch_size, self.resize
        )


def scoring(network: Inference, pictures: Pictures, invert: bool, resize: bool | None) -> Any:
    """Chooses the way. It refuses a picture whose size leaves that in doubt."""
    cls = Segmenting if network.task.labels_are_masks else Locating if resize is False else Resizing
    way = cls(network, pictures, invert, resize)
    if resize is None and way.to.given_lengths:
        _ = way.sizes
    return way


def _stacked(arrays: list[np.ndarray]) -> Any:
    return np.array(arrays) if len({x.shape for x in arrays}) <= 1 else arrays
