"""Scores a run on its test images, or on other labelled data."""

import argparse
import json
from pathlib import Path
from typing import Any

import capsjax
from capsjax.cli.predict import add_resize, add_threshold, threshold_of, warn_if_unlike
from capsjax.files import refuse_to_replace, replace_text
from capsjax.tables import csv_text, print_table

SPLITS = ("train", "validation", "test", "fold")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or a sweep's")
    parser.add_argument(
        "--data", metavar="X", help="the run's data, moved; or other data with the same class names"
    )
    parser.add_argument("--split", choices=SPLITS, help="default: the one that training tested on")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument(
        "--predictions", metavar="FILE", type=Path, help="also write each image's result, as CSV"
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    parser.add_argument("--invert", action="store_true", help="swap dark and light first")
    add_resize(parser)
    add_threshold(parser)


def run(arguments: argparse.Namespace) -> None:
    file = arguments.predictions
    refuse_to_replace(file, arguments.force)

    from capsjax.data.stored import pieces_of
    from capsjax.runs.held_out import warn_of_seen
    from capsjax.runs.seen import WHY
    from capsjax.tasks.assessment import assess, outcome_table
    from capsjax.tasks.by_group import group_tables

    trained = capsjax.load(arguments.run, arguments.positive_class)
    trained = trained.calibrated(threshold := threshold_of(trained, arguments))
    description, examples, left_out, resize = trained.labelled(arguments.data, arguments.split)
    images = (piece["images"] for piece in pieces_of(examples))
    warn_if_unlike(images, examples.identity.ids, trained.record, arguments.invert)
    task, resize = trained.task, resize if arguments.resize is None else arguments.resize
    statistics = trained.statistics_of(examples, invert=arguments.invert, resize=resize)
    measured = assess(task, statistics, examples.labels, examples.identity.groups)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_text(file, csv_text(outcome_table(task, statistics, examples.identity)))
    if arguments.format == "json":
        warn_of_seen(measured["examples"], left_out)
        about = {"data": description, **trained.about, "left_out": left_out}
        print(json.dumps(about | measured, indent=2))
        return
    noun = trained.record.preprocessing.noun
    print(f"{trained.title} on {measured['examples']:,} {noun}: {description}")
    if left_out:
        print(f"Another {left_out:,} are left out, since {WHY}.")
    if "groups" in measured:
        print(f"The intervals resample their {measured['groups']:,} groups.")
    if threshold is not None:
        print(_threshold_in_words(trained, threshold, arguments.sensitivity))
    for caption, table in task.tables(measured) + group_tables(task, measured):
        print(f"\n{caption}" if caption else "")
        print_table(table)


def _threshold_in_words(trained: Any, threshold: float, sensitivity: float | None) -> str:
    name = trained.task.positive_class
    text = (
        f"The answer is {repr(name) if name else 'each class'} from a probability of {threshold}."
    )
    if sensitivity is None:
        return text
    count = trained.validated().present[:, trained.task.positive].sum()
    return f"{text} That finds at least {100 * sensitivity:g}% of the {count:,} on validation."
