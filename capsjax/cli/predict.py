"""Classifies unlabelled images."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import capsjax
from capsjax.errors import warn
from capsjax.tables import csv_text, print_table

UNLIKE = 0.25  # how far outside the training images' brightness an image must lie for a hint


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


def run(arguments: argparse.Namespace) -> None:
    from capsjax.data.preprocess import prepare
    from capsjax.data.sources.unlabelled import read_path
    from capsjax.runs.opening import columns_of

    trained = capsjax.load(arguments.run)
    to, invert = trained.record.preprocessing, arguments.invert
    reading = columns_of(trained.config), trained.record.first_format
    found = [read_path(path, to, *reading) for path in arguments.paths]
    names = [name for some, _ in found for name in some]
    images = np.concatenate([prepare(pictures, to) for _, pictures in found])
    hint_at_inversion([images], trained.record.brightness, invert)
    answers = trained.task.answers(trained.scores(images, invert=invert))
    entries = [{"path": name, **answer} for name, answer in zip(names, answers, strict=True)]
    if arguments.format == "json":
        print(json.dumps(entries, indent=2))
        return
    prefix, digits = ("score_", 6) if arguments.format == "csv" else ("", 3)
    texts = [key for key, value in entries[0].items() if isinstance(value, str)]
    rows = [texts + [prefix + name for name in entries[0]["scores"]]]
    for entry in entries:
        rows.append(
            [entry[key] for key in texts] + [f"{x:.{digits}f}" for x in entry["scores"].values()]
        )
    if arguments.format == "csv":
        print(csv_text(rows), end="")
    else:
        print_table(rows, left=len(texts))


def hint_at_inversion(
    pieces: Iterable[np.ndarray], brightness: tuple[float, float], invert: bool
) -> None:
    """Warns of images that would be like the training images only with dark and light swapped."""
    medians = np.concatenate([np.median(images, axis=(1, 2, 3)) for images in pieces]) / 255
    medians = 1 - medians if invert else medians

    def distance(x: np.ndarray) -> np.ndarray:
        return np.abs(x - x.clip(*brightness))

    unlike = distance(medians) > distance(1 - medians) + UNLIKE
    if unlike.any():
        shade = "lighter" if medians[unlike].mean() > brightness[1] else "darker"
        warn(
            f"{unlike.sum():,} of {len(medians):,} images are far {shade} than the training "
            f"images. Try {'without ' if invert else ''}--invert."
        )
