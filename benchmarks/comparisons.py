"""capsjax and PyTorch on the same weights and inputs."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import capsjax
from benchmarks import jax_side, torch_side
from benchmarks.networks import MNIST, NETWORKS, Network
from benchmarks.timing import Contenders, alternate, fetch, header, milliseconds, ratio, row

COLUMNS = ("work", "capsjax, ms", "PyTorch, ms", "its best form", "times as fast")


def compare(
    name: str, ours: Callable[[], Any], theirs: Contenders, rounds: int, tolerance: float = 2e-3
) -> float:
    """Checks that all give the same loss or scores, prints a row, and returns our seconds."""
    expected = fetch(ours())
    for form, call in theirs.items():
        np.testing.assert_allclose(fetch(call()), expected, tolerance, 1e-6, err_msg=name + form)
    seconds = alternate({"capsjax": ours, **theirs}, rounds, warm=True)
    best = min(theirs, key=lambda form: float(np.median(seconds[form])))
    mine, other = seconds["capsjax"], seconds[best]
    row(name, milliseconds(mine), milliseconds(other), best, ratio(other, mine))
    return float(np.median(mine))


def training(
    name: str, network: Network, rounds: int, forms: tuple[str, ...] = torch_side.FORMS
) -> float:
    model, (images, labels) = network.model, jax_side.inputs(network.batch, network.shape)
    params = jax_side.initial(model, images)
    torch.compiler.reset()  # it gives up on a function after eight shapes
    ours = jax_side.training(model, params, images, labels)
    theirs = torch_side.training(model, params, images, labels, forms)
    exact = jax.default_backend() == "cpu" and model.dtype == np.float32
    return compare(name, ours, theirs, rounds, 2e-3 if exact else 5e-2)  # bfloat16 has 8 bits


def step(rounds: int) -> None:
    """a training step of each network"""
    header(*COLUMNS)
    for name, network in NETWORKS.items():
        training(name, network, rounds)


def dtypes(rounds: int) -> None:
    """the paper's training step in float32 and in bfloat16"""
    header(*COLUMNS)
    on_cpu = jax.default_backend() == "cpu"
    for dtype in ("float32", "bfloat16"):
        # Most CPUs only emulate bfloat16, and would take minutes over a whole batch.
        batch = 2 if on_cpu and dtype == "bfloat16" else 128
        network = Network(capsjax.CapsNet(dtype=jax.numpy.dtype(dtype)), batch=batch)
        forms = ("channels-last",) if on_cpu else torch_side.FORMS
        training(f"the paper's network, {dtype}, batch {batch}", network, rounds, forms)


def shapes(rounds: int) -> None:
    """training steps of the paper's network on other images"""
    header(*COLUMNS)
    for shape in [(32, 32, 3), (36, 36, 1), (40, 40, 1), (31, 45, 3)]:
        name = f"the paper's network on {'x'.join(map(str, shape))}"
        training(name, Network(capsjax.CapsNet(), shape), rounds)


def inference(rounds: int) -> None:
    """class scores for a batch and for one image"""
    header(*COLUMNS)
    for batch in (128, 1):
        model, images = capsjax.CapsNet(), jax_side.inputs(batch, MNIST)[0]
        params = jax_side.initial(model, images)
        ours = jax_side.inference(model, params, images)
        theirs = torch_side.inference(model, params, images)
        compare(f"inference, batch {batch}", ours, theirs, rounds)


def pmap(rounds: int) -> None:
    """the paper's training step under pmap, on two devices that share the cores"""
    header(*COLUMNS)
    model, (images, labels) = capsjax.CapsNet(), jax_side.inputs(128, MNIST)
    params = jax_side.initial(model, images)
    ours = jax_side.training(model, params, images, labels, pmap=True)
    theirs = torch_side.training(model, params, images, labels)
    for call in theirs.values():  # ours has made one step already
        call()
    compare(f"training step, pmap on {jax.device_count()} devices", ours, theirs, rounds)
