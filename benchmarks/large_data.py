"""Trains on 3 GB of images through the cache, beside a part of them that stays in memory.

Run it on Linux as `python -m benchmarks.large_data`. It needs 10 GB of temporary disk space.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import header, processor, row

SHAPE, LARGE, SMALL = (64, 64, 3), 245_000, 20_000  # 3.0 GB and 0.25 GB
# A narrow network, so that any cost of reading shows.
FLAGS = ["num_steps=2000", "model.name=linear", "model.block_channels=8", "model.block_kernels=4"]
FLAGS += ["model.block_strides=4", "data.test_fraction=0.01"]


def write_noise(folder: Path) -> None:
    images = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (LARGE, *SHAPE))
    rng = np.random.default_rng(0)
    for piece in np.array_split(images, 100):
        piece[:] = rng.integers(256, size=piece.shape, dtype=np.uint8)
    for name, count in (("large", LARGE), ("small", SMALL)):
        np.savez(folder / name, x=images[:count], y=np.arange(count) % 10)
    (folder / "x.npy").unlink()


def measure(folder: Path, data: str, title: str) -> None:
    flags = [f"--config.{x}" for x in (*FLAGS, f"data.path={folder / data}.npz")]
    command = [sys.executable, "-m", "capsjax", "train", "--config=custom", *flags]
    command += ["--config.data.validation_fraction=0", f"--workdir={folder / title}"]
    environment, peak, start = {**os.environ, "XDG_CACHE_HOME": str(folder)}, 0, time.monotonic()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, 1024 * int(found[1]) if found else 0)
            time.sleep(0.05)
    lines = [json.loads(x) for x in (folder / title / "metrics.jsonl").read_text().splitlines()]
    steps, seconds = (lines[-1][key] - lines[4][key] for key in ("step", "seconds"))
    row(
        title,
        f"{peak / 1e9:.2f}",
        f"{64 * steps / seconds:,.0f}",
        f"{time.monotonic() - start:.0f}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_noise(Path(temporary))
        print(processor())
        header("data", "peak anonymous memory, GB", "images a second", "whole command, s")
        measure(Path(temporary), "large", "3 GB, first launch")
        measure(Path(temporary), "small", "0.25 GB, in memory")
        measure(Path(temporary), "large", "3 GB, cached")
