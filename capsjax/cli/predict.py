"""Gives the classes, values or masks of unlabelled images or signals."""

import argparse
import json
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import capsjax
from capsjax.errors import listing, warn
from capsjax.tables import csv_text, print_table

if TYPE_CHECKING:
    from capsjax.runs.record import Record
    from capsjax.runs.run import Run

SINGULARS = {"probabilities": "probability"}
UNLIKE = 0.25  # how far outside the training images' brightness an image must lie for a hint
SAMPLED = 8  # of the images that keep their scale, which is enough for that hint
OTHER_UNITS = 8  # floats that are this many times as large or small are likely in other units
OTHER_LEVEL = 2  # the same for scans, whose level varies far less, and may be off by 1024 in CT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or a sweep's")
    parser.add_argument(
        "paths",
        metavar="PATH",
        type=Path,
        nargs="+",
        help="an image, folder, .zip, .npy, .npz or .csv",
    )
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument("--invert", action="store_true", help="swap dark and light first")
    parser.add_argument(
        "--output",
        metavar="FOLDER",
        type=Path,
        help="for masks (default: RUN/masks), or to draw the objects that --no-resize finds",
    )
    add_resize(parser)
    parser.add_argument(
        "--top",
        metavar="K",
        type=int,
        help="name the K highest classes, or under --no-resize, the K highest objects",
    )
    parser.add_argument(
        "--reject",
        metavar="SHARE",
        type=float,
        help="answer 'unknown' to unfamiliar images, and wrongly to about this share of others",
    )
    parser.add_argument(
        "--data", metavar="X", help="the run's data, if its validation images are asked for"
    )
    add_threshold(parser)
    parser.add_argument(
        "--probabilities",
        action="store_true",
        help="give calibrated probabilities, or for masks, also write those of each pixel",
    )
    parser.add_argument("--force", action="store_true", help="replace files that are there")


def add_resize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--resize",
        action=argparse.BooleanOptionalAction,
        help="for masks and objects: resize each image as in training, or else keep its scale",
    )


def add_positive_class(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--positive-class", metavar="NAME", help="of two classes, the one that is to be found"
    )


def add_threshold(parser: argparse.ArgumentParser) -> None:
    add_positive_class(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--threshold",
        metavar="P",
        type=float,
        help="answer with the positive class wherever its probability is at least P",
    )
    either.add_argument(
        "--sensitivity",
        metavar="SHARE",
        type=float,
        help="choose the threshold that finds this share of that class on validation",
    )


def threshold_of(trained: "Run", arguments: argparse.Namespace) -> float | None:
    wanted = arguments.sensitivity
    return arguments.threshold if wanted is None else trained.threshold(wanted)


def run(arguments: argparse.Namespace) -> None:
    from capsjax.cli.answering import answers_of, check_flags, objects_in
    from capsjax.cli.writing_masks import write_masks
    from capsjax.data.preprocess import prepare
    from capsjax.runs.scoring import Locating, Resizing, Segmenting, scoring

    trained = capsjax.load(arguments.run, arguments.positive_class)
    found = [trained.read(path) for path in arguments.paths]
    names = [name for some, _ in found for name in some]
    pictures = found[0][1] if len(found) == 1 else [x for _, own in found for x in own]
    way = scoring(trained, pictures, arguments.invert, arguments.resize)
    check_flags(trained, arguments, way)
    if type(way) is Resizing and (threshold := threshold_of(trained, arguments)) is not None:
        trained = trained.calibrated(threshold)
    # Images that are not resized are sampled. Each volume counts, as scanners' units differ.
    some = range(len(names) if way.to.depth else min(len(names), SAMPLED))
    pieces = (
        [way.pixels] if type(way) is Resizing else (prepare([pictures[n]], way.to) for n in some)
    )
    warn_if_unlike(pieces, names, trained.record, arguments.invert)
    answer: Any = {Resizing: answers_of, Locating: objects_in, Segmenting: write_masks}[type(way)]
    entries = answer(trained, names, way, arguments)
    if arguments.format == "json":
        print(json.dumps(entries, indent=2))
        return
    if type(way) is Locating and arguments.format == "table":  # which has a row for each object
        none = {"class": "(none)"}
        rows = [[("path", x["path"]), *y.items()] for x in entries for y in x["top"] or [none]]
    else:
        rows = [_cells(entry, arguments.format == "csv") for entry in entries]
    digits = 6 if arguments.format == "csv" else 3
    style = f".{digits}f"
    if "values" in entries[0]:
        style = f".{digits + 2 + trained.task.shared_digits}g"  # type: ignore[attr-defined]
    _print_rows(rows, arguments.format, style)


def _cells(entry: dict[str, Any], prefixed: bool) -> list[tuple[str, Any]]:
    """An entry has some text, and last a number for each class or target.

    Any "top" classes take the place of those numbers.
    """
    *others, kind = entry
    own = [(key, entry[key]) for key in others if isinstance(entry[key], str) or key == "novelty"]
    own += [("threshold", str(entry["threshold"]))] if "threshold" in entry else []
    if "top" not in entry:
        prefix = f"{SINGULARS.get(kind, kind[:-1])}_" if prefixed else ""
        return own + [(prefix + name, x) for name, x in entry[kind].items()]
    own = [x for x in own if x[0] != "class" or {"novelty", "threshold"} & entry.keys()]
    ranked = enumerate(entry["top"], 1)
    return own + [(f"{key}_{rank}", x) for rank, found in ranked for key, x in found.items()]


def _print_rows(rows: list[list[tuple[str, Any]]], form: str, style: str) -> None:
    """Each cell comes with its column's name. A picture with fewer objects has a shorter row."""
    longest = max(rows, key=len)
    table = [[key for key, _ in longest]]
    for row in rows:
        cells = [format(x, style) if isinstance(x, float) else str(x) for _, x in row]
        table.append(cells + [""] * (len(longest) - len(row)))
    if form == "csv":
        print(csv_text(table), end="")
    else:
        print_table(table, left=len(list(takewhile(lambda x: isinstance(x[1], str), longest))))


def warn_if_unlike(
    pieces: Iterable[np.ndarray], names: Any, record: "Record", invert: bool
) -> None:
    """Warns of floats that seem to be in other units, or of images that seem to be inverted."""
    to, (low, high) = record.preprocessing, record.brightness
    levels = np.concatenate([to.levels(images) for images in pieces])
    if not to.keeps_floats:
        _hint_at_inversion(1 - levels if invert else levels, record.brightness, invert)
        return
    factor = OTHER_LEVEL if to.depth else OTHER_UNITS
    if len(odd := np.flatnonzero((levels > factor * high) | (levels < low / OTHER_UNITS))):
        warn(
            f"{len(odd):,} of {len(levels):,} {to.noun} have far larger or smaller values than "
            f"those of training: {listing((names[n] for n in odd), 3)}. Check that they are in the "
            "same units."
        )


def _hint_at_inversion(medians: np.ndarray, brightness: tuple[float, float], invert: bool) -> None:
    def distance(x: np.ndarray) -> np.ndarray:
        return np.abs(x - x.clip(*brightness))

    unlike = distance(medians) > distance(1 - medians) + UNLIKE
    if unlike.any():
        shade = "lighter" if medians[unlike].mean() > brightness[1] else "darker"
        warn(
            f"{unlike.sum():,} of {len(medians):,} images are far {shade} than the training "
            f"images. Try {'without ' if invert else ''}--invert."
        )
