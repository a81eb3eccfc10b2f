"""Classifies unlabelled images."""

import argparse
import json
from pathlib import Path

import numpy as np

from capsjax.cli.tables import csv_text, print_table
from capsjax.data.labels import name_of
from capsjax.errors import warn

UNLIKE = 0.25  # how far outside the training images' brightness an image must lie for a hint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument(
        "paths", metavar="PATH", type=Path, nargs="+", help="an image, folder, .npy, .npz or .csv"
    )
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument("--invert", action="store_true", help="swap dark and light first")


def run(arguments: argparse.Namespace) -> None:
    from capsjax.data.preprocess import prepare
    from capsjax.data.unlabelled import read_path
    from capsjax.training.run import load

    trained = load(arguments.run)
    to, classes = trained.record.preprocessing, trained.class_names
    found = [read_path(path, to) for path in arguments.paths]
    names = [name for some, _ in found for name in some]
    images = np.concatenate([prepare(pictures, to) for _, pictures in found])
    hint_at_inversion(images, trained.record.brightness, arguments.invert)
    scores, counts = trained.scores(images, invert=arguments.invert), trained.record.label_counts
    results = list(zip(names, counts.predict(scores), scores.tolist(), strict=True))

    if arguments.format == "json":
        entries = []
        for name, said, x in results:
            entry: dict[str, object] = {"path": name, "class": name_of(said, classes)}
            if counts.multiple:
                entry["classes"] = [classes[index] for index in np.flatnonzero(said)]
            entries.append({**entry, "scores": dict(zip(classes, x, strict=True))})
        print(json.dumps(entries, indent=2))
        return
    digits = 6 if arguments.format == "csv" else 3
    rows = [
        [name, name_of(said, classes), *(f"{s:.{digits}f}" for s in x)] for name, said, x in results
    ]
    if arguments.format == "csv":
        print(csv_text([["path", "class", *(f"score_{name}" for name in classes)], *rows]), end="")
    else:
        print_table([["path", "class", *classes], *rows], left=2)


def hint_at_inversion(images: np.ndarray, brightness: tuple[float, float], invert: bool) -> None:
    """Warns of images that would be like the training images only with dark and light swapped."""
    medians = np.median(images, axis=(1, 2, 3)) / 255
    medians = 1 - medians if invert else medians

    def distance(x: np.ndarray) -> np.ndarray:
        return np.abs(x - x.clip(*brightness))

    unlike = distance(medians) > distance(1 - medians) + UNLIKE
    if unlike.any():
        shade = "lighter" if medians[unlike].mean() > brightness[1] else "darker"
        warn(
            f"{unlike.sum():,} of {len(images):,} images are far {shade} than the training images. "
            f"Try {'without ' if invert else ''}--invert."
        )
