"""Measurements of capsjax that need no PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import capsjax
from benchmarks import jax_side
from benchmarks.timing import alternate, header, milliseconds, ratio, row
from capsjax.layers import DenseCapsules

TRAIN = [sys.executable, "-m", "capsjax", "train", "--config=mnist"]
TRAIN += ["--config.data.name=mnist_sample"]


def plain(rounds: int) -> None:
    """the training step with fast=False"""
    images, labels = jax_side.inputs(128, (28, 28, 1))
    params = jax_side.initial(capsjax.CapsNet(), images)
    steps = {
        name: jax_side.training(capsjax.CapsNet(fast=fast), params, images, labels)
        for name, fast in (("default", None), ("plain", False))
    }
    seconds = alternate(steps, 1)  # one round, since a plain step takes about half a minute
    header("work", "default path, ms", "plain JAX, ms")
    row("training step, batch 128", *map(milliseconds, seconds.values()))


def scaling(rounds: int) -> None:
    """the routed layer with ten times the batch, children or classes"""
    sizes = {
        "base": (128, 1152, 10),
        "batch": (1280, 1152, 10),
        "children": (128, 11520, 10),
        "classes": (128, 1152, 100),
    }
    calls = {}
    for name, (batch, children, classes) in sizes.items():
        layer, poses = DenseCapsules(classes), jax_side.inputs(batch, (children, 8))[0] / 4 - 0.125
        calls[name] = jax_side.backward(layer, jax_side.initial(layer, poses), poses)
    seconds = alternate(calls, rounds)
    header("routed layer with ten times the", "ms", "times the time")
    for name in ("batch", "children", "classes"):
        row(name, milliseconds(seconds[name]), ratio(seconds[name], seconds["base"]))


LARGE_STEP = """
import resource, capsjax
from benchmarks import jax_side
model, (images, labels) = capsjax.CapsNet(200), jax_side.inputs(128, (26, 66, 1))
params = jax_side.initial(model, images)
assert params["classes"]["weights"].shape[:2] == (4000, 200)
step = jax_side.training(model, params, images, labels)
del params
step().block_until_ready()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def memory(rounds: int) -> None:
    """the peak memory of a process that trains 200 classes from 4,000 children"""
    peak = int(subprocess.check_output([sys.executable, "-c", LARGE_STEP]))
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"\nAn Adam step with 200 classes and 4,000 children peaks at {gigabytes:.1f} GB.")


def trainer(rounds: int) -> None:
    """the train command's rate against the bare step's, and its time to the first step"""
    images, labels = jax_side.inputs(128, (28, 28, 1))
    model = capsjax.CapsNet()
    bare = {"": jax_side.training(model, jax_side.initial(model, images), images, labels)}
    header("launch", "to first step, s", "ms a step", "bare step, ms")
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        for launch in ("first", "second"):
            before = alternate(bare, 20)[""]
            # 140 steps hold a timed checkpoint. Validation, which comes last, is not counted.
            flags = ["--config.num_steps=150", "--config.eval_every_steps=150"]
            command = [*TRAIN, *flags, f"--workdir={folder}/{launch}"]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
                lines = [(line, time.perf_counter()) for line in process.stdout or ()]
            first = next(when for line, when in lines if line.startswith(b"step 1/")) - start
            logged = Path(folder, launch, "metrics.jsonl").read_text().splitlines()
            early, late = json.loads(logged[0]), json.loads(logged[-2])
            each = (late["seconds"] - early["seconds"]) / (late["step"] - early["step"])
            around = np.mean([before, alternate(bare, 20)[""]])
            row(launch, f"{first:.1f}", f"{1000 * each:.0f}", f"{1000 * around:.0f}")
