"""Writes one page that shows what a run's model does, and what its capsules do."""

import argparse
from pathlib import Path

import capsjax
from capsjax.cli.evaluate import SPLITS
from capsjax.cli.predict import add_positive_class, add_resize
from capsjax.errors import CapsjaxError
from capsjax.files import refuse_to_replace, replace_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", type=Path, help="a run folder")
    add("--data", metavar="X", help="the run's data, moved; or other data with the same classes")
    add(
        "--split",
        choices=SPLITS,
        help="which of the run's splits to show (default: test); choose settings on validation",
    )
    add("--compare", metavar="OTHER_RUN", type=Path, help="set this run, such as a CNN, beside RUN")
    add(
        "--image",
        metavar="N",
        type=int,
        action="append",
        default=[],
        help="put image N of the split, counted from 0, first among those shown; may be repeated",
    )
    add(
        "--examples",
        metavar="N",
        type=int,
        help="images for the slow measurements (default: 500, or 16 under a pretrained backbone)",
    )
    add("--output", metavar="FILE", type=Path, help="default: RUN/report.html")
    add("--figures", metavar="FOLDER", type=Path, help="also save each plot there, as PNG")
    add("--explain", metavar="NAME", help="the class or target whose evidence is to be mapped")
    add_resize(parser)
    add_positive_class(parser)
    add("--force", action="store_true", help="replace that page and those plots if they exist")


def run(arguments: argparse.Namespace) -> None:
    if arguments.examples is not None and arguments.examples < 1:
        raise CapsjaxError(f"--examples is {arguments.examples}. It must be 1 or more.")
    file = arguments.output or arguments.run.expanduser() / "report.html"
    if file.suffix not in (".html", ".htm") or file.is_dir():
        raise CapsjaxError(f"Cannot write the page to {file}. Name a file that ends in .html.")
    if file.resolve() != (arguments.run.expanduser() / "report.html").resolve():  # which is ours
        refuse_to_replace(file, arguments.force)

    from capsjax.analysis.report import page
    from capsjax.analysis.report.findings import PLOTS
    from capsjax.analysis.report.subject import Subject

    if arguments.figures:
        for name in PLOTS:
            refuse_to_replace(arguments.figures / f"{name}.png", arguments.force)
    subject = Subject(
        capsjax.load(arguments.run, arguments.positive_class),
        arguments.compare and capsjax.load(arguments.compare),
        arguments.data,
        arguments.image,
        arguments.examples,
        arguments.split,
        arguments.resize,
        arguments.explain,
    )
    for folder in filter(None, (file.parent, arguments.figures)):
        folder.mkdir(parents=True, exist_ok=True)
    findings = page.measure(subject)
    replace_text(file, page.render(subject, findings))
    print(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). Open it in a browser.")
    if arguments.figures:
        count = page.save_plots(findings, arguments.figures)
        print(f"Saved {count} plots in {arguments.figures}.")
