"""Scores a run on its test images, or on other labelled data."""

import argparse
import json
from pathlib import Path

import capsjax
from capsjax.cli.predict import hint_at_inversion
from capsjax.cli.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument(
        "--data", metavar="X", help="the run's data, moved; or other data with the same class names"
    )
    parser.add_argument("--split", choices=["train", "validation", "test"], help="default: test")
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--invert", action="store_true", help="swap dark and light first")


def run(arguments: argparse.Namespace) -> None:
    from capsjax.data.examples import pieces_of

    trained = capsjax.load(arguments.run)
    description, examples = trained.labelled(arguments.data, arguments.split)
    images = (piece["images"] for piece in pieces_of(examples))
    hint_at_inversion(images, trained.record.brightness, arguments.invert)
    figures = trained.assess(examples, invert=arguments.invert)
    if arguments.format == "json":
        print(json.dumps({"data": description, "step": trained.step, **figures}, indent=2))
        return
    print(f"Step {trained.step} on {figures['examples']:,} images: {description}")
    for caption, table in trained.task.assessment_tables(figures):
        print(f"\n{caption}" if caption else "")
        print_table(table)
