"""Trains a network, or resumes or extends its run."""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import capsjax
from capsjax.cli.process import keep_freed_memory
from capsjax.config.manual import help_text
from capsjax.config.reading import find_config
from capsjax.errors import CapsjaxError

SIGNAL_SECONDS = 0.2  # between wakings, since a signal that another thread takes ends no wait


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
    group.add_argument(
        "--local-devices", type=int, nargs="+", metavar="I", help="its GPUs, if it shares a machine"
    )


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
    find_config(arguments.config)  # which refuses a mistake before JAX loads
    keep_freed_memory()
    _join_processes(arguments)
    workdir = arguments.workdir or default_workdir(arguments.config, arguments.overrides)
    capsjax.train(arguments.config, workdir, overrides=arguments.overrides)


def default_workdir(spec: str, overrides: dict[str, str]) -> Path:
    file, variant = find_config(spec)
    data = overrides.get("data.name", "")
    if "data.path" in overrides:
        path = Path(overrides["data.path"]).expanduser().resolve()
        data = path.name if path.is_dir() else path.stem
    return Path("runs") / "-".join(filter(None, [file.stem, variant, re.sub(r"[/:]", "_", data)]))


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

    # JAX's own handler of SIGTERM would swallow it. Only process 0 would write the cache, and
    # the others could then wait for ever for its share of a compilation.
    jax.config.update("jax_enable_preemption_service", False)
    jax.config.update("jax_enable_compilation_cache", False)
    options = {"local_device_ids": arguments.local_devices}
    if by_hand:
        local = address.startswith(("127.", "localhost:", "[::1]"))
        options.update(coordinator_address=address, num_processes=count, process_id=index)
        options["cluster_detection_method"] = "deactivate"
        options["coordinator_bind_address"] = address if local else None
    try:
        with ThreadPoolExecutor(1) as thread:  # so that this one stays free to take signals
            joining = thread.submit(jax.distributed.initialize, **options)
            while not wait([joining], SIGNAL_SECONDS).done:
                pass
            joining.result()
    except (ValueError, RuntimeError) as error:
        raise CapsjaxError(
            f"Cannot join the other processes: {str(error).splitlines()[0].rstrip('.')}. Outside "
            "Slurm or a TPU pod, give --coordinator, --num-processes and --process-id."
        ) from error
