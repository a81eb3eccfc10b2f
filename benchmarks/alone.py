"""Measurements of capsjax that need no PyTorch."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

import capsjax
from benchmarks import jax_side
from benchmarks.networks import LIGHT_NETWORKS, NETWORKS
from benchmarks.timing import alternate, header, milliseconds, peak_memory, ratio, row
from capsjax.layers import DenseCapsules
from capsjax.runs.assemble import assemble
from capsjax.runs.planning import plan_for
from capsjax.training.feed import SHORT_WORK, Feed
from capsjax.training.muon import muon as own_muon

TRAIN = [sys.executable, "-m", "capsjax", "train", "--config=mnist"]
TRAIN += ["--config.data.name=mnist_sample"]
# Adam and plain shifts, to compare with the bare step.
TRAIN += ["--config.optimiser.name=adam", "--config.optimiser.weight_decay=0"]
TRAIN += ["--config.learning_rate=1e-3", "--config.augment.rotate=0", "--config.augment.zoom=0"]


def plain(rounds: int) -> None:
    """training steps with fast=False, for the networks where that comes closest"""
    header("work", "default path, ms", "plain JAX, ms", "times as fast")
    for name, (model, shape, batch) in LIGHT_NETWORKS.items():
        images, labels = jax_side.inputs(batch, shape)
        params = jax_side.initial(model, images)
        steps = {
            path: jax_side.training(model.clone(fast=fast), params, images, labels)
            for path, fast in (("default", None), ("plain", False))
        }
        default, slow = alternate(steps, rounds).values()
        row(name, milliseconds(default), milliseconds(slow), ratio(slow, default))


def muon(rounds: int) -> None:
    """an update of the convolutions by our Muon, and by optax's"""
    header("kernels of", "capsjax, ms", "optax, ms", "times as fast")
    rate, matrix = optax.constant_schedule(1e-3), optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    for name in ("the paper's network", "`mnist_fast.py:linear`"):
        model, shape, _ = NETWORKS[name]
        params = jax_side.initial(model, jax_side.inputs(1, shape)[0])
        kernels = [x for x in jax.tree.leaves(params) if x.ndim == 4 and x.shape[0] == x.shape[1]]
        both = {
            "ours": own_muon(rate, 0, lambda x: [True] * len(x)),
            "optax": optax.contrib.muon(
                rate, muon_weight_dimension_numbers=[matrix] * len(kernels)
            ),
        }
        calls: Any = {
            k: partial(jax.jit(x.update), kernels, x.init(kernels), kernels)
            for k, x in both.items()
        }
        ours, theirs = alternate(calls, rounds).values()
        row(name, milliseconds(ours), milliseconds(theirs), ratio(theirs, ours))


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
import capsjax
from benchmarks import jax_side
model, (images, labels) = capsjax.CapsNet(200), jax_side.inputs(128, (26, 66, 1))
params = jax_side.initial(model, images)
assert params["classes"]["weights"].shape[:2] == (4000, 200)
step = jax_side.training(model, params, images, labels)
del params
step().block_until_ready()
"""


def memory(rounds: int) -> None:
    """the peak memory of a process that trains 200 classes from 4,000 children"""
    gigabytes = peak_memory([sys.executable, "-c", LARGE_STEP])
    print(f"\nAn Adam step with 200 classes and 4,000 children peaks at {gigabytes:.1f} GB.")


class Trivial(nn.Module):
    """One dense layer on a corner of the image leaves the trainer nearly all of the time."""

    num_classes: int

    @nn.compact
    def __call__(self, images: Any, labels: Any = None, *, train: bool = False) -> capsjax.Output:
        logits = nn.Dense(self.num_classes)(images[:, 14, :, 0])
        return capsjax.Output(nn.softmax(logits), logits=logits)


def loop(rounds: int) -> None:
    """the trainer's rate around a trivial model, and the rate of composing each scene"""
    capsjax.register_model("trivial", Trivial)
    steps = 20_000
    settings = {"data.name": "mnist_sample", "model.name": "trivial", "batch_size": 128}
    settings |= {"num_steps": steps, "eval_every_steps": steps}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        capsjax.train(capsjax.default_config(), folder, overrides=settings)
        logged = Path(folder, "metrics.jsonl").read_text().splitlines()
    header("work, at batch 128", "rate")
    row("the loop around a trivial model", f"{1 / _seconds_a_step(logged):,.0f} steps a second")
    for scene, side in {"overlap": 36, "affine": 40, "crop": 24}.items():  # as in the recipes
        staged = settings | {"scene.name": scene, "scene.side": side}
        config = capsjax.load_config(capsjax.default_config(), staged)
        feed = Feed(config, assemble(config, plan_for(config))[0], work=SHORT_WORK)
        seconds = alternate({"": partial(feed.burst, 0, 1)}, rounds)[""]
        row(f"batches of the scene {scene}", f"{128 / np.median(seconds):,.0f} images a second")


def _seconds_a_step(logged: list[str]) -> float:
    early, late = json.loads(logged[0]), json.loads(logged[-2])  # the last line has validation
    return (late["seconds"] - early["seconds"]) / (late["step"] - early["step"])


def trainer(rounds: int) -> None:
    """the train command's rate against the bare step's, and its time to the first step"""
    images, labels = jax_side.inputs(128, (28, 28, 1))
    model = capsjax.CapsNet()
    bare = {"": jax_side.training(model, jax_side.initial(model, images), images, labels)}
    with tempfile.TemporaryDirectory() as folder:
        cold = _launch(folder, "first", to_the_end=False)
        before = alternate(bare, 15)[""]
        warm = _launch(folder, "second", to_the_end=True)
        around = np.mean([before, alternate(bare, 15)[""]])
        logged = Path(folder, "second", "metrics.jsonl").read_text().splitlines()
    each = _seconds_a_step(logged)
    header("to first step, s", "on a second launch, s", "ms a step", "bare step, ms")
    row(f"{cold:.1f}", f"{warm:.1f}", f"{1000 * each:.0f}", f"{1000 * around:.0f}")


def _launch(folder: str, name: str, to_the_end: bool) -> float:
    """Seconds to the first step. The run is long enough to hold a timed checkpoint."""
    flags = [
        "--config.num_steps=110",
        "--config.eval_every_steps=110",
        f"--workdir={folder}/{name}",
    ]
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    start = time.perf_counter()
    with subprocess.Popen([*TRAIN, *flags], stdout=subprocess.PIPE, env=environment) as process:
        next(line for line in process.stdout or () if line.startswith(b"step "))
        seconds = time.perf_counter() - start
        if not to_the_end:
            process.kill()
        process.communicate()
    return seconds
