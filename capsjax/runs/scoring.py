"""The three ways to score pictures: resized, searched for objects, or segmented.

Each way gives the mean of the scores of a network's `members`, and each of those prepares the
pictures as it was trained to.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from capsjax.data.formats.images import Header
from capsjax.data.pictures import Chosen, Pictures
from capsjax.data.preprocess import Preprocessing, headers_of, prepare, prepare_one
from capsjax.data.stored import in_pieces
from capsjax.errors import NotApplicable
from capsjax.models import can_locate
from capsjax.runs.batches import batch_for, largest_batch
from capsjax.runs.inference import Inference, windows_of
from capsjax.runs.locating import Located, Sightings, best_of_each_class, sightings_in
from capsjax.runs.sliding import Slabs, Whole, slide, working_size
from capsjax.runs.whole_masks import compared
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

    @property
    def parts(self) -> list[Self]:
        return [
            self if x is self.network else replace(self, network=x) for x in self.network.members
        ]

    def scores(self) -> Any:
        return _mean([self._scores_by(x, self.pixels, self.to) for x in self.network.members])

    def _scores_by(
        self, member: Inference, pixels: np.ndarray, to: Preprocessing, rows: Any = None
    ) -> np.ndarray:
        """`pixels` are the pictures, or those of `rows`, as `to` has prepared them."""
        if (own := member.record.preprocessing) != to:
            pictures = self.pictures if rows is None else Chosen(self.pictures, rows)
            pixels = prepare(pictures if len(self.pictures) else pixels, own)
        return member.field("scores", pixels, self.invert)

    def predictions(self) -> Any:
        return self.network.task.predictions(self.scores())

    def scores_of(self, examples: Any, to: Preprocessing) -> np.ndarray:
        """Takes the examples that the pictures are of, as `to` has prepared them."""
        each = []
        for rows in in_pieces(len(examples.labels), to.shape):
            pixels = examples.take(rows)["images"]
            each.append(_mean([self._scores_by(x, pixels, to, rows) for x in self.network.members]))
        return np.concatenate(each)

    def statistics(self, examples: Any) -> Statistics:
        scores = self.scores_of(examples, self.to)
        return statistics_on_host(self.network.task, scores, examples.labels)


class Locating(Resizing):
    """Keeps each picture's scale, and finds the classes in it."""

    def _sightings(self, placed: bool) -> Iterator[Sightings]:
        network = self.network
        if self.to.signal_length:
            raise NotApplicable("This run takes signals of one length. Cut longer ones into those.")
        if not can_locate(network.config.model.name):
            raise NotApplicable(
                f"The model {network.config.model.name} takes images of one size. Let it resize "
                "them, or to find objects in larger pictures, train configs/objects.py."
            )

        def apply(tiles: np.ndarray, size: int) -> Any:
            return next(
                network.batches(partial(windows_of, placed=placed), tiles, self.invert, size)
            )

        return sightings_in((x[:2] for x in self.wholes()), self.to.sides, apply)

    def sightings(self, placed: bool = True) -> Iterator[tuple[Sightings, ...]]:
        """Gives for each picture what each member saw."""
        return zip(*(x._sightings(placed) for x in self.parts), strict=True)

    def located(self, placed: bool = True) -> Located:
        shape = len(self.pictures), self.network.task.num_outputs
        found = Located(np.zeros(shape, "f"), np.zeros((*shape, len(self.to.sides)), "f"))
        for row, seen in enumerate(self.sightings(placed)):
            found.scores[row], found.places[row] = best_of_each_class(seen)
        return found

    def scores(self) -> np.ndarray:
        return self.located(placed=False).scores

    def scores_of(self, examples: Any, to: Preprocessing) -> np.ndarray:
        return self.scores()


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
        each = [slide(x.wholes(), x.to.sides, x._score, x.batch_size) for x in self.parts]
        if len(each) == 1:
            return each[0]
        wholes = zip(*((np.concatenate(list(x)) for x in own) for own in each), strict=True)
        return (iter([_mean(x)]) for x in wholes)  # since the members' slabs may differ

    def scores(self) -> Any:
        if any(x.slides or x.to.sides != self.to.sides for x in self.parts):
            return _stacked([np.concatenate(list(slabs)) for slabs in self.slabs()])
        return super().scores()

    def predictions(self) -> Any:
        each = ([x.argmax(-1).astype("u1") for x in slabs] for slabs in self.slabs())
        return _stacked(list(map(np.concatenate, each)))

    def statistics(self, examples: Any) -> Statistics:
        headers = [header for header, _ in self.sizes]
        return compared(self.network.task, self.slabs(), examples.originals.masks, headers)


def scoring(network: Inference, pictures: Pictures, invert: bool, resize: bool | None) -> Any:
    """Chooses the way. It refuses a picture whose size leaves that in doubt."""
    cls = Segmenting if network.task.labels_are_masks else Locating if resize is False else Resizing
    way = cls(network, pictures, invert, resize)
    if resize is None and way.to.given_lengths:
        _ = way.sizes
    return way


def _mean(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.mean(arrays, 0)


def _stacked(arrays: list[np.ndarray]) -> Any:
    return np.array(arrays) if len({x.shape for x in arrays}) <= 1 else arrays
