"""Trains a network, or resumes or extends its run."""

import argparse
import ctypes
import platform
import re
from pathlib import Path

import capsjax
from capsjax.config.manual import help_text
from capsjax.config.reading import find_config, read_config
from capsjax.errors import CapsjaxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = help_text(), argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "--config", required=True, help="a name such as quickstart, or a file; may end in :VARIANT"
    )
    parser.add_argument("--workdir", type=Path, help="default: runs/NAME[-VARIANT][-DATA]")
    group = parser.add_argument_group("several machines")
    group.add_argument(
        "--distributed",
        action="store_true",
        help="let JAX find a Slurm job's or TPU pod's processes",
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or name process 0's address,")
    group.add_argument("--num-processes", type=int, metavar="N", help="how many there are,")
    group.add_argument("--process-id", type=int, metavar="I", help="and which this is, from 0")


def parse_overrides(words: list[str]) -> dict[str, str]:
    """Reads --config.KEY=VALUE and --config.KEY VALUE. A bare --config.KEY means true."""
    overrides, words = {}, list(words)
    while words:
        flag, equals, value = words.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise CapsjaxError(
                f"{flag} is not an option. Set a config key with --config.KEY=VALUE; "
                "`capsjax train --help` lists the keys."
            )
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("--") else "true"
        overrides[flag.removeprefix("--config.")] = value
    return overrides


def run(arguments: argparse.Namespace) -> None:
    config, overrides = read_config(arguments.config), arguments.overrides
    keep_freed_memory()
    _join_processes(arguments)
    workdir = arguments.workdir or default_workdir(arguments.config, overrides)
    capsjax.train(config, workdir, overrides=overrides)


def default_workdir(spec: str, overrides: dict[str, str]) -> Path:
    file, variant = find_config(spec)
    data = overrides.get("data.name", "")
    if "data.path" in overrides:
        path = Path(overrides["data.path"]).expanduser().resolve()
        data = path.name if path.is_dir() else path.stem
    return Path("runs") / "-".join(filter(None, [file.stem, variant, re.sub(r"[/:]", "_", data)]))


def keep_freed_memory() -> None:
    """XLA allocates its scratch anew in each step. glibc would hand that back to the system
    every time, and the page faults of getting it again take about a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def _join_processes(arguments: argparse.Namespace) -> None:
    address, count, index = arguments.coordinator, arguments.num_processes, arguments.process_id
    by_hand = (address, count, index) != (None, None, None)
    if not by_hand and not arguments.distributed:
        return
    if by_hand and not (re.fullmatch(r".+:\d+", address or "") and index in range(count or 0)):
        raise CapsjaxError(
            "Give all of --coordinator=HOST:PORT, --num-processes=N and --process-id=I, "
            "with I from 0 to N - 1."
        )
    import jax

    try:
        if by_hand:
            local = address.startswith(("127.", "localhost:", "[::1]"))
            jax.distributed.initialize(
                address,
                count,
                index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=address if local else None,
            )
        else:
            jax.distributed.initialize()
    except (ValueError, RuntimeError) as error:
        raise CapsjaxError(
            f"Cannot join the other processes: {str(error).splitlines()[0].rstrip('.')}. Outside "
            "Slurm or a TPU pod, give --coordinator, --num-processes and --process-id."
        ) from error
