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

import jax
import numpy as np
from PIL import Image

import capsjax
from benchmarks.recipes import DIGITS, RECIPES, Data, noise, steps_of
from benchmarks.timing import Contenders, alternate, header, milliseconds, peak_memory, ratio, row
from capsjax.training.devices import local_batch, parallel, run_once


def _trained(config: str, data: Data, overrides: dict[str, Any]) -> Any:
    with redirect_stdout(io.StringIO()):
        return capsjax.train(config, data=noise(data), overrides=overrides)


def _launched(*arguments: object) -> tuple[float, float]:
    """Gives the seconds and the peak gigabytes of a command that finds no compiled programs."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "capsjax", *map(str, arguments)]
        start, environment = time.perf_counter(), {**os.environ, "XDG_CACHE_HOME": cache}
        gigabytes = peak_memory(command, environment)
        return time.perf_counter() - start, gigabytes


def _command(config: str, data: tuple[np.ndarray, np.ndarray], steps: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), x_train=data[0], y_train=data[1])
        flags = f"--config.data.path={folder}/data.npz", f"--config.num_steps={steps}"
        return _launched("train", f"--config={config}", *flags, f"--workdir={folder}/run")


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


def segmentation(rounds: int) -> None:
    """a training step of `segmentation.py`, beside that of its U-Net"""
    calls: Contenders = {}
    for recipe in ("segmentation", "segmentation:unet"):
        steps, data = steps_of(recipe)
        batch = jax.device_put(local_batch(data.train, np.arange(steps.config.batch_size)))
        calls[recipe] = partial(parallel(steps.train), run_once(steps.init), batch)
    capsules, unet = alternate(calls, rounds, least=1).values()
    header("a step of SegCaps, ms", "of the U-Net, ms", "times the time")
    row(milliseconds(capsules), milliseconds(unet), ratio(capsules, unet, 2))


def commands(rounds: int) -> None:
    """whole commands, with no compiled programs cached"""
    header("command", "s")
    images, masks = noise(RECIPES["segmentation"])
    for config in ("segmentation", "segmentation:unet"):
        row(f"20 steps of {config}", f"{_command(config, (images[:60], masks[:60]), 20)[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        run, picture = Path(folder, "run"), Path(folder, "digit.png")
        Image.fromarray(noise(DIGITS)[0][0, :, :, 0]).save(picture)
        for name, *arguments in (
            ("train", "--config=quickstart", f"--workdir={run}"),
            ("evaluate", run),
            ("predict", run, picture),
            ("export", run, Path(folder, "digits.stablehlo")),
            ("report", run),
        ):
            row(f"{name}, for the quick start", f"{_launched(name, *arguments)[0]:.1f}")
