"""Measures capsjax beside PyTorch on this machine, and prints Markdown tables."""

import argparse
import os
import subprocess
import sys

import jax

from benchmarks import alone, runs
from capsjax.cli.process import keep_freed_memory

try:
    import torch
except ImportError:
    sys.exit("error: The benchmark needs PyTorch. Run: pip install -e '.[benchmark]'")

from benchmarks import comparisons as both
from benchmarks.torch_side import choose_devices

SECTIONS = {
    section.__name__: section
    for section in (
        *(both.step, both.dtypes, both.shapes, both.inference, both.pmap),
        *(alone.plain, alone.muon, alone.scaling, alone.memory, alone.loop, alone.trainer),
        *(runs.loaded, runs.accumulation, runs.signals, runs.segmentation, runs.commands),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"  {name:12} {section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all those below")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--accelerator", action="store_true", help="use any GPU or TPU")
    arguments = parser.parse_args()
    if set(arguments.sections) - SECTIONS.keys() or arguments.rounds < 1:
        parser.error(f"choose sections from {', '.join(SECTIONS)}, and at least 1 round")

    keep_freed_memory()  # for both libraries. It reaches only threads that start after it.
    choose_devices(arguments.accelerator)
    for name in arguments.sections or SECTIONS:
        if name == "pmap" and jax.device_count() == 1:  # a process cannot change its devices
            command = [sys.executable, "-m", "benchmarks", name, f"--rounds={arguments.rounds}"]
            subprocess.run(command, env={**os.environ, "JAX_NUM_CPU_DEVICES": "2"}, check=True)
        else:
            torch.compiler.reset()  # it gives up on a function after eight shapes
            SECTIONS[name](arguments.rounds)


if __name__ == "__main__":
    main()
