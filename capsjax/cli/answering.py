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
from capsjax.runs.locating import Located
from capsjax.runs.run import Run
from capsjax.runs.scoring import Locating, Resizing
from capsjax.tasks.classification import Classification

UNKNOWN = "unknown"
Entry = dict[str, Any]


def check_flags(run: Run, arguments: argparse.Namespace, writes_masks: bool) -> None:
    top, reject, keeps_scale = arguments.top, arguments.reject, arguments.resize is False
    count = len(run.class_names)
    if top is not None and not isinstance(run.task, Classification):
        raise CapsjaxError("--top needs a run that tells classes apart. Leave it out.")
    if top is not None and not 1 <= top <= count:
        raise CapsjaxError(f"--top is {top}. Give a number of classes from 1 to {count}.")
    if reject is not None and not 0 < reject < 1:
        raise CapsjaxError(f"--reject is {reject:g}. Give a share, such as 0.05 for 5%.")
    if reject and keeps_scale:
        raise CapsjaxError("--reject judges one object at a time. Leave it or --no-resize out.")
    if arguments.data and not reject:
        raise CapsjaxError("--data is only for --reject. Name the images to predict after RUN.")
    if reject:
        run.calibration(arguments.data).rejects(np.zeros(0), reject)
    if writes_masks:
        return
    draws = keeps_scale and run.record.preprocessing.noun == "images"
    if arguments.probabilities or ((arguments.output or arguments.force) and not draws):
        raise CapsjaxError(
            "--probabilities is for masks, and --output and --force are for masks or for pictures "
            "under --no-resize. To keep a table, add: > FILE"
        )


def answers_of(
    run: Run, names: list[str], way: Resizing, arguments: argparse.Namespace
) -> list[Entry]:
    if not arguments.reject:
        return _entries(run, names, way.scores(), arguments.top)
    scores, signs = run.scores_and_signs(way.pixels, arguments.invert)
    entries = _entries(run, names, scores, arguments.top)
    novelty = run.calibration().novelty(signs)
    rejected = run.calibration().rejects(novelty, arguments.reject)
    for entry, value, is_out in zip(entries, novelty.tolist(), rejected.tolist(), strict=True):
        entry |= {"class": UNKNOWN} if is_out else {}
        entry |= {"rejected": is_out, "novelty": value, "scores": entry.pop("scores")}
    return entries


def objects_in(
    run: Run, names: list[str], way: Locating, arguments: argparse.Namespace
) -> list[Entry]:
    """Answers for pictures at their own scale, and draws the answers if there is an `--output`."""
    files, top, pictures = [], arguments.top or 1, way.pictures
    if arguments.output:
        named = dict(zip(names, pictures, strict=True))
        files = files_for(named, arguments.output.expanduser(), False, "_objects")
    for file in files:
        refuse_to_replace(file, arguments.force)
    located = way.located
    for name, file in zip(dict.fromkeys(names), files, strict=False):
        row = names.index(name)
        _draw(run, pictures[row], Located(*(x[row : row + 1] for x in located)), top, file)
    entries = _entries(run, names, located.scores, top)
    axes = ("depth", "row", "column")[-located.places.shape[-1] :]
    for entry, places in zip(entries, located.places.tolist(), strict=True):
        for found in entry["top"]:
            place = places[run.class_names.index(found["class"])]
            found |= {axis: int(at) for axis, at in zip(axes, place, strict=True)}
    return entries


def _entries(run: Run, names: list[str], scores: np.ndarray, top: int | None) -> list[Entry]:
    pairs = zip(names, run.task.answers(scores), strict=True)
    entries = [{"path": name, **answer} for name, answer in pairs]
    if top:
        for entry in entries:
            own = entry.pop("scores")
            best = sorted(own, key=own.get, reverse=True)[:top]
            entry |= {"top": [{"class": name, "score": own[name]} for name in best], "scores": own}
    return entries


def _draw(run: Run, picture: Picture, located: Located, top: int, file: Path) -> None:
    from capsjax.analysis import plot_objects  # late, since it loads matplotlib

    to = run.record.preprocessing
    image = prepare_one(picture, to.at(headers_of([picture], to.decoding)[0].sides))
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        plot_objects([image], located, run.class_names, top).savefig(stream, format="png", dpi=150)
