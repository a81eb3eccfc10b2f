"""Decides how to read your data, and writes that in files that you can read and edit."""

import argparse
from pathlib import Path

from capsjax.config.reading import find_config
from capsjax.errors import CapsjaxError
from capsjax.files import refuse_to_replace

FILES = "examples.csv", "plan.json", "preview.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Name the data with --config.data.path=X. `capsjax train --help` lists the keys."
    )
    parser.add_argument("--config", default="custom", help="as for train; default: custom")
    parser.add_argument(
        "--output", metavar="DIR", type=Path, required=True, help=f"for {', '.join(FILES)}"
    )
    parser.add_argument("--force", action="store_true", help="replace those files if they exist")


def run(arguments: argparse.Namespace) -> None:
    find_config(arguments.config)  # which refuses a mistake before JAX loads
    folder = arguments.output.expanduser()
    if (folder / "run.json").exists():
        raise CapsjaxError(f"{folder} is a run, which needs its own plan. Choose another --output.")
    for name in FILES:
        refuse_to_replace(folder / name, arguments.force)

    from capsjax.data.planner import Questions
    from capsjax.data.preview import write_preview
    from capsjax.runs.assemble import assemble
    from capsjax.runs.configs import load_config
    from capsjax.runs.planning import plan_for
    from capsjax.training.messages import aligned, decisions

    config = load_config(arguments.config, arguments.overrides)
    try:
        data, task = assemble(config, plan_for(config))
    except Questions as questions:
        print(aligned([(name.title(), x) for name, x in questions.reasons.items()]), flush=True)
        raise
    print(aligned(decisions(data, task)))
    folder.mkdir(parents=True, exist_ok=True)
    data.planned.write(folder)
    write_preview(data, folder / FILES[2])
    print(
        f"Wrote {', '.join(FILES)} in {folder}. Check them, and then train with "
        f"--config.data.path={folder}"
    )
