"""Gives the classes, values or masks of unlabelled images or signals."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import capsjax
from capsjax.errors import listing, warn
from capsjax.tables import csv_text, print_table

if TYPE_CHECKING:
    from capsjax.runs.record import Record

UNLIKE = 0.25  # how far outside the training images' brightness an image must lie for a hint
SAMPLED = 8  # of the images that keep their scale, which is enough for that hint
OTHER_UNITS = 8  # floats that are this many times as large or small are likely in other units
OTHER_LEVEL = 2  # the same for scans, whose level varies far less, and may be off by 1024 in CT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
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
        help="name the K highest classes, and under --no-resize, their places",
    )
    parser.add_argument(
        "--reject",
        metavar="SHARE",
        type=float,
        help="answer 'unknown' to unfamiliar images, and wrongly to about this share of others",
    )
    parser.add_argument("--data", metavar="X", help="the run's data, if --reject asks for it")
    parser.add_argument(
        "--probabilities",
        action="store_true",
        help="also write each class's probability at each pixel",
    )
    parser.add_argument("--force", action="store_true", help="replace files that are there")


def add_resize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--resize",
        action=argparse.BooleanOptionalAction,
        help="for masks and objects: resize each image as in training, or else keep its scale",
    )


def run(arguments: argparse.Namespace) -> None:
    from capsjax.cli.answering import answers_of, check_flags, objects_in
    from capsjax.cli.writing_masks import write_masks
    from capsjax.data.preprocess import prepare
    from capsjax.runs.scoring import Locating, Resizing, Segmenting, scoring

    trained = capsjax.load(arguments.run)
    found = [trained.read(path) for path in arguments.paths]
    names = [name for some, _ in found for name in some]
    pictures = found[0][1] if len(found) == 1 else [x for _, own in found for x in own]
    way = scoring(trained, pictures, arguments.invert, arguments.resize)
    check_flags(trained, arguments, isinstance(way, Segmenting))
    # Images that are not resized are sampled. Each volume counts, as scanners' units differ.
    some = range(len(names) if way.to.depth else min(len(names), SAMPLED))
    pieces = (
        [way.pixels] if type(way) is Resizing else (prepare([pictures[n]], way.to) for n in some)
    )
    warn_if_unlike(pieces, names, trained.record, arguments.invert)
    answer: Any = {Resizing: answers_of, Locating: objects_in, Segmenting: write_masks}[type(way)]
    entries = answer(trained, names, way, arguments)
    _print_entries(entries, arguments.format, getattr(trained.task, "shared_digits", 0))


def _print_entries(entries: list[dict[str, Any]], form: str, shared_digits: int) -> None:
    """Each entry has some text, and last a number for each class or target.

    The "top" classes take the place of those numbers, except in JSON.
    """
    if form == "json":
        print(json.dumps(entries, indent=2))
        return
    *others, kind = entries[0]
    texts = [key for key in others if isinstance(entries[0][key], str)]
    prefix, digits = (f"{kind.removesuffix('s')}_", 6) if form == "csv" else ("", 3)
    style = f".{digits + 2 + shared_digits}g" if kind == "values" else f".{digits}f"

    def cells(entry: dict[str, Any]) -> list[tuple[str, Any]]:
        own = [(key, entry[key]) for key in (*texts, "novelty") if key in entry]
        if "top" not in entry:
            return own + [(prefix + name, x) for name, x in entry[kind].items()]
        ranked = enumerate(entry["top"], 1)
        own = [x for x in own if x[0] != "class" or "novelty" in entry]
        return own + [(f"{key}_{rank}", x) for rank, found in ranked for key, x in found.items()]

    rows = [[key for key, _ in cells(entries[0])]]
    for entry in entries:
        rows.append([format(x, style * isinstance(x, float)) for _, x in cells(entry)])
    if form == "csv":
        print(csv_text(rows), end="")
    else:
        print_table(rows, left=len(texts))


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
