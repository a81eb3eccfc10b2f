"""Gives what `capsjax predict` says of each example, for any run but a segmentation."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.cli.writing_masks import files_for
from capsjax.data.pictures import Picture
from capsjax.data.preprocess import headers_of, prepare_one
from capsjax.errors import CapsjaxError
from capsjax.files import refuse_to_replace, replacing
from capsjax.runs.locating import Objects, best_of_each_class, distinct_objects
from capsjax.runs.run import Run
from capsjax.runs.scoring import Locating, Resizing, Segmenting
from capsjax.tasks.classification import Classification

UNKNOWN, AXES = "unknown", ("depth", "row", "column")
Entry = dict[str, Any]


def check_flags(run: Run, arguments: argparse.Namespace, way: Resizing) -> None:
    top, reject, count = arguments.top, arguments.reject, len(run.class_names)
    locates, writes_masks = isinstance(way, Locating), isinstance(way, Segmenting)
    needing_classes = {
        "--top": top,
        "--reject": reject,
        "--threshold": arguments.threshold,
        "--sensitivity": arguments.sensitivity,
        "--probabilities": None if writes_masks else arguments.probabilities or None,
    }
    given = [flag for flag, value in needing_classes.items() if value is not None]
    if given and not isinstance(run.task, Classification):
        raise CapsjaxError(f"{given[0]} needs a run that tells classes apart. Leave it out.")
    if locates and (odd := [x for x in given if x not in ("--top", "--threshold")]):
        raise CapsjaxError(f"{odd[0]} judges one object at a time. Leave it or --no-resize out.")
    if top is not None and not locates and not 1 <= top <= count:
        raise CapsjaxError(f"--top is {top}. Give a number of classes from 1 to {count}.")
    if reject is not None and not 0 < reject < 1:
        raise CapsjaxError(f"--reject is {reject:g}. Give a share, such as 0.05 for 5%.")
    if arguments.data and (locates or set(given) <= {"--top"}):
        raise CapsjaxError(
            "--data is only for --reject, probabilities and thresholds. Name the images to predict "
            "after RUN."
        )
    draws = locates and run.record.preprocessing.noun == "images"
    if (arguments.output or arguments.force) and not (draws or writes_masks):
        raise CapsjaxError(
            "--output and --force are for masks, or for pictures under --no-resize. To keep a "
            "table, add: > FILE"
        )
    if arguments.data:
        run.calibration(arguments.data)


def answers_of(
    run: Run, names: list[str], way: Resizing, arguments: argparse.Namespace
) -> list[Entry]:
    task: Any = run.task
    if arguments.reject:
        scores, novelty = run.novelties(way.pixels, arguments.invert)
        rejected = run.calibration().rejects(novelty, arguments.reject).tolist()
    else:
        scores = way.scores()
    threshold, entries = getattr(task, "threshold", None), _entries(run, names, scores)
    calibrates = arguments.probabilities or threshold is not None
    chances = run.validated().platt.probabilities(scores).tolist() if calibrates else []
    for row, entry in enumerate(entries):
        numbers = dict([entry.popitem()])
        if calibrates:
            numbers["probabilities"] = dict(zip(run.class_names, chances[row], strict=True))
        if threshold is not None:
            entry["threshold"] = threshold
        if arguments.reject:
            entry |= {"class": UNKNOWN} if rejected[row] else {}
            entry |= {"rejected": rejected[row], "novelty": float(novelty[row])}
        if arguments.top:
            kind = "probability" if calibrates else "score"
            ranked = sorted([*numbers.values()][-1].items(), key=lambda x: -x[1])
            entry["top"] = [{"class": name, kind: x} for name, x in ranked[: arguments.top]]
        entry |= numbers
    return entries


def objects_in(
    run: Run, names: list[str], way: Locating, arguments: argparse.Namespace
) -> list[Entry]:
    """Answers for pictures at their own scale, and draws the answers if there is an `--output`."""
    files, top, threshold = [], arguments.top, arguments.threshold
    if arguments.output:
        named = dict(zip(names, way.pictures, strict=True))
        files = files_for(named, arguments.output.expanduser(), False, "_objects")
    for file in files:
        refuse_to_replace(file, arguments.force)
    each, scores = [], []
    for seen in way.sightings():
        objects = distinct_objects(seen, top, threshold)
        is_asked = len(objects.scores) or threshold is not None  # or else it names the likeliest
        each.append(objects if is_asked else distinct_objects(seen, 1, None))
        scores.append(best_of_each_class(seen)[0])
    for name, file in zip(dict.fromkeys(names), files, strict=False):
        _draw(run, way.pictures[row := names.index(name)], each[row], file)
    entries, axes = _entries(run, names, np.array(scores)), AXES[-len(way.to.sides) :]
    for entry, objects in zip(entries, each, strict=True):
        found = [
            {"class": run.class_names[index], "score": float(score)}
            | dict(zip(axes, map(int, place), strict=True))
            for index, score, place in zip(*objects, strict=True)
        ]
        entry |= {"top": found, "scores": entry.pop("scores")}
    return entries


def _entries(run: Run, names: list[str], scores: np.ndarray) -> list[Entry]:
    pairs = zip(names, run.task.answers(scores), strict=True)
    return [{"path": name, **answer} for name, answer in pairs]


def _draw(run: Run, picture: Picture, objects: Objects, file: Path) -> None:
    from capsjax.analysis import plot_objects  # late, since it loads matplotlib

    to = run.record.preprocessing
    image = prepare_one(picture, to.at(headers_of([picture], to.decoding)[0].sides))
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        plot_objects([image], [objects], run.class_names).savefig(stream, format="png", dpi=150)
