"""Scores a run on its test images, or on other labelled data."""

import argparse
import json
from pathlib import Path
from typing import Any

from capsjax.cli.predict import hint_at_inversion
from capsjax.cli.tables import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument(
        "--data", metavar="X", help="the run's data, moved; or other data with the same class names"
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    parser.add_argument("--invert", action="store_true", help="swap dark and light first")


def run(arguments: argparse.Namespace) -> None:
    from capsjax.training.assessment import assess
    from capsjax.training.held_out import test_data
    from capsjax.training.run import load

    trained = load(arguments.run)
    description, (images, labels) = test_data(trained, arguments.data)
    hint_at_inversion(images, trained.record.brightness, arguments.invert)
    scores = trained.scores(images, invert=arguments.invert)
    result = {"data": description, "step": trained.step}
    result.update(assess(labels, scores, trained.record.class_names, trained.record.label_counts))
    if arguments.format == "json":
        print(json.dumps(result, indent=2))
    else:
        _print(result)


def _print(result: dict[str, Any]) -> None:
    def shown(value: float | None, style: str = ".2%") -> str:
        return "n/a" if value is None else format(value, style)

    print(f"Step {result['step']} on {result['examples']:,} images: {result['data']}\n")
    print_table(
        [
            ["Accuracy", shown(result["accuracy"])],
            ["Balanced accuracy", shown(result["balanced_accuracy"])],
            ["Majority-class baseline", shown(result["majority_baseline"])],
            ["AUC, mean over classes", shown(result["auc"], ".4f")],
        ]
    )
    print()
    classes = result["classes"]
    rows = [
        [
            name,
            f"{x['examples']:,}",
            shown(x["precision"]),
            shown(x["recall"]),
            shown(x["auc"], ".4f"),
        ]
        for name, x in classes.items()
    ]
    print_table([["class", "images", "precision", "recall", "AUC"], *rows])
    if result["confusion_matrix"] is None:
        print("\nAccuracy counts the images whose classes are all right.")
        return
    print("\nConfusion matrix: a row for each true class, a column for each prediction")
    counts = zip(classes, result["confusion_matrix"], strict=True)
    print_table([["", *classes], *([name, *map(str, row)] for name, row in counts)])
