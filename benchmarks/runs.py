"""Measurements of whole runs, through the commands and the functions that users call."""

import io
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import capsjax
from benchmarks.recipes import DIGITS, RECIPES, Data, noise
from benchmarks.timing import alternate, header, milliseconds, peak_memory, row


def _trained(config: str, data: Data, overrides: dict[str, Any]) -> Any:
    with redirect_stdout(io.StringIO()):
        return capsjax.train(config, data=noise(data), overrides=overrides)


def _command(config: str, data: tuple[np.ndarray, np.ndarray], steps: int) -> tuple[float, float]:
    """Gives the seconds and the peak gigabytes of a launch that finds no compiled programs."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), x_train=data[0], y_train=data[1])
        flags = f"--config.data.path={folder}/data.npz", f"--config.num_steps={steps}"
        command = [sys.executable, "-m", "capsjax", "train", f"--config={config}", *flags]
        start, environment = time.perf_counter(), {**os.environ, "XDG_CACHE_HOME": folder}
        gigabytes = peak_memory([*command, f"--workdir={folder}/run"], environment)
        return time.perf_counter() - start, gigabytes


def loaded(rounds: int) -> None:
    """a trained run's `predict`, with the paper's network"""
    run, images = _trained("fashion_mnist", DIGITS, {"num_steps": 1}), noise(DIGITS)[0]
    header("a loaded run's `predict`", "ms")
    for count in (1, 8, 128):
        seconds = alternate({"": partial(run.predict, images[:count])}, rounds)[""]
        row(f"a batch of {count}", milliseconds(seconds))


def accumulation(rounds: int) -> None:
    """a step of `cnn.py` at batch 128, whole and in four pieces"""
    header("path", "whole, ms", "in four pieces, ms")
    for path, fast in (("default", None), ("plain", False)):
        keys = {"batch_size": 128, "num_steps": 5 * rounds, "model.fast": fast}
        runs = (_trained("cnn", DIGITS, keys | {"accumulate_steps": n}) for n in (1, 4))
        row(path, *(milliseconds(run.summary["step_seconds"]) for run in runs))


def signals(rounds: int) -> None:
    """the peak memory of `signals.py` on long signals"""
    header("samples in a signal", "peak memory, GB")
    for length in (16_000, 200_000):
        inputs, labels = noise(Data((length, 1), floats=True))
        row(f"{length:,}", f"{_command('signals', (inputs[:60], labels[:60] % 2), 2)[1]:.2f}")


def compiling(rounds: int) -> None:
    """20 steps of `segmentation.py`, with no compiled programs cached"""
    images, masks = noise(RECIPES["segmentation"])
    seconds = _command("segmentation", (images[:60], masks[:60]), 20)[0]
    print(f"\nThe whole command for 20 steps of segmentation.py takes {seconds:.0f} s.")
