"""From a source to a data set: splits, class numbers and pixels."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from capsjax.data.dataset import Dataset, Part, Preprocessing, Source, Split
from capsjax.data.labels import LabelCounts
from capsjax.data.preprocess import plan, prepare
from capsjax.data.splitting import hold_out, share_of_each_class
from capsjax.errors import CapsjaxError, listing, warn


def split_source(
    source: Source, test_fraction: float, validation_fraction: float, split_seed: int
) -> tuple[dict[str, Part], dict[str, list]]:
    """All three parts, and the ids of those that had to be cut from the training part."""
    parts = {name: part for name, part in source.parts.items() if len(part)}
    if "train" not in parts:
        raise CapsjaxError(
            f"Found no training images among {source.description}. Add a train split."
        )
    for (one, first), (other, second) in itertools.combinations(parts.items(), 2):
        if first.groups is None or second.groups is None:
            continue
        if len(shared := np.intersect1d(first.groups, second.groups)):
            raise CapsjaxError(
                f"The {one} and {other} splits share the groups {listing(shared)}. "
                "Keep each group in one split, or remove the split column."
            )
    held_out = {}
    for index, (name, fraction) in enumerate(
        [("test", test_fraction), ("validation", validation_fraction)]
    ):
        if name not in parts:
            parts["train"], parts[name] = hold_out(parts["train"], fraction, (split_seed, index))
            held_out[name] = parts[name].ids.tolist()
    if not len(parts["test"]):
        raise CapsjaxError(
            "There are too few images or groups to hold any out for testing. Add more."
        )
    return parts, held_out


def assemble(
    source: Source,
    *,
    size: tuple[int, int] | None = None,
    channels: int | None = None,
    test_fraction: float,
    validation_fraction: float,
    train_fraction: float = 1,
    split_seed: int,
) -> Dataset:
    """Where `size` or `channels` is None, the training images decide."""
    parts, held_out = split_source(source, test_fraction, validation_fraction, split_seed)
    names = _class_names(source, parts)
    ordered = [parts[name] for name in ("train", "validation", "test")]
    to = plan([part.pictures for part in ordered], size, channels)
    splits = [decode(part, to, names) for part in ordered]
    if channels is None and to.channels == 3 and all(_is_grey(split.images) for split in splits):
        to = dataclasses.replace(to, channels=1)
        splits = [Split(images[..., :1].copy(), labels) for images, labels in splits]
    if (brightest := splits[0].images.max()) <= 16:
        warn(f"The images are nearly black: no pixel is above {brightest} of 255. Rescale them.")
    train, validation, test = splits
    if train_fraction < 1:  # last, so that nothing else depends on it
        rows = share_of_each_class(train.labels, train_fraction, (split_seed, 2))
        train = Split(train.images[rows], train.labels[rows])
    unused = len(splits[0].labels) - len(train.labels)
    if train.labels.ndim == 2 and not LabelCounts.of(train.labels).multiple:
        raise CapsjaxError(
            "Each training image has one class, but some held-out image has several or none. "
            "Correct its label, or add such images to the training split."
        )
    return Dataset(source.description, names, to, train, validation, test, held_out, unused)


def decode(part: Part, to: Preprocessing, class_names: Sequence[str]) -> Split:
    """Pixels, and labels numbered by their place in `class_names`."""
    number = {name: index for index, name in enumerate(class_names)}
    if unknown := sorted(part.classes() - set(number)):
        raise CapsjaxError(
            f"The run has no class named {listing(map(repr, unknown))}. "
            f"Rename or remove it: the classes are {listing(class_names)}."
        )
    if part.labels.ndim == 1:
        labels = np.array([number[name] for name in part.labels.tolist()], np.int32)
    else:
        labels = np.zeros((len(part), len(class_names)), bool)
        for name in part.classes():
            labels[:, number[name]] = part.labels[:, int(name)]
    return Split(prepare(part.pictures, to), labels)


def _is_grey(images: np.ndarray) -> bool:
    return all((image == image[..., :1]).all() for image in images)


def _class_names(source: Source, parts: dict[str, Part]) -> tuple[str, ...]:
    present = {name: part.classes() for name, part in parts.items()}
    for name, labels in present.items():
        if extra := sorted(labels - present["train"]):
            raise CapsjaxError(
                f"The train split lacks the class {listing(map(repr, extra))}, which the {name} "
                "split has. Check the spelling, or add training images."
            )
    if not present["train"]:
        raise CapsjaxError("Every training label is a row of zeros. Mark the classes with ones.")
    if len(present["train"]) < 2:
        raise CapsjaxError(f"The only class is {listing(present['train'])}. Give at least two.")
    for name, labels in present.items():
        if labels and (lacking := sorted(present["train"] - labels)):
            warn(
                f"The {name} split lacks the class {listing(map(repr, lacking))}, "
                "so its figures leave it out."
            )
    if source.class_names:
        return tuple(name for name in dict.fromkeys(source.class_names) if name in present["train"])
    if all(name.removeprefix("-").isdecimal() for name in present["train"]):
        return tuple(sorted(present["train"], key=lambda name: (int(name), name)))
    return tuple(sorted(present["train"]))
