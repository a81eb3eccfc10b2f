"""Trains on 3 GB of images through the cache, beside a part of them that stays in memory.

It also plans 750,000 images with many repeats, and 1,000 small files.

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
from PIL import Image

from benchmarks.timing import header, processor, row
from capsjax.data.formats.named import SAMPLE

SHAPE, LARGE, SMALL = (64, 64, 3), 245_000, 20_000  # 3.0 GB and 0.25 GB
PLANNED = 750_000  # grey images, which also take 3 GB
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


def write_digits(folder: Path) -> None:
    """Enlarges the included digits, and repeats each at a few places."""
    with np.load(SAMPLE) as sample:
        digits, labels = sample["x_train"].repeat(2, 1).repeat(2, 2), sample["y_train"]
    images = np.lib.format.open_memmap(folder / "x.npy", "w+", np.uint8, (PLANNED, 64, 64))
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(digits), size=PLANNED)
    for rows in np.array_split(np.arange(PLANNED), 1000):
        top, left = rng.integers(8, size=2)
        images[rows, top : top + 56, left : left + 56] = digits[chosen[rows]]
    np.savez(folder / "digits", x=images, y=labels[chosen])
    (folder / "x.npy").unlink()
    for n in np.linspace(0, len(digits) - 1, 1000).astype(int):
        (home := folder / "files" / str(labels[n])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits[n]).save(home / f"{n}.png")


def peak_and_seconds(folder: Path, *arguments: str) -> tuple[str, str]:
    command = [sys.executable, "-m", "capsjax", *arguments]
    environment, peak, start = {**os.environ, "XDG_CACHE_HOME": str(folder)}, 0, time.monotonic()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, 1024 * int(found[1]) if found else 0)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{peak / 1e9:.2f}", f"{time.monotonic() - start:.1f}"


def train(folder: Path, data: str, title: str) -> None:
    flags = [f"--config.{x}" for x in (*FLAGS, f"data.path={folder / data}.npz")]
    flags += ["--config=custom", "--config.data.validation_fraction=0"]
    peak, whole = peak_and_seconds(folder, "train", *flags, f"--workdir={folder / title}")
    lines = [json.loads(x) for x in (folder / title / "metrics.jsonl").read_text().splitlines()]
    steps, seconds = (lines[-1][key] - lines[4][key] for key in ("step", "seconds"))
    row(title, peak, f"{64 * steps / seconds:,.0f}", whole)


def plan(folder: Path, data: str, title: str) -> None:
    flags = f"--config.data.path={folder / data}", f"--output={folder / title}"
    peak, whole = peak_and_seconds(folder, "plan", *flags)
    row(title, peak, "", whole)


if __name__ == "__main__":
    print(processor())
    header("data", "peak anonymous memory, GB", "images a second", "whole command, s")
    with tempfile.TemporaryDirectory() as temporary:
        write_digits(Path(temporary))
        plan(Path(temporary), "files", "plan, 1,000 files")
        plan(Path(temporary), "digits.npz", "plan, 750,000 images")
    with tempfile.TemporaryDirectory() as temporary:
        write_noise(Path(temporary))
        train(Path(temporary), "large", "3 GB, first launch")
        train(Path(temporary), "small", "0.25 GB, in memory")
        train(Path(temporary), "large", "3 GB, cached")
