"""capsjax and PyTorch on the same weights and inputs."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import capsjax
from benchmarks import jax_side, torch_side
from benchmarks.timing import Contenders, alternate, header, milliseconds, ratio, row
from capsjax.layers import DenseCapsules, PrimaryCapsules

MNIST = (28, 28, 1)
COLUMNS = ("work", "capsjax, ms", "PyTorch, ms", "its best form", "times as fast")


def compare(name: str, ours: Callable[[], Any], theirs: Contenders, rounds: int) -> float:
    """Checks that all give the same loss or scores, prints a row, and returns our seconds."""
    expected = jax.tree.leaves(ours())[0]
    for form, call in theirs.items():
        np.testing.assert_allclose(
            call(), expected, rtol=2e-3, atol=1e-6, err_msg=f"{name}, {form}"
        )
    seconds = alternate({"capsjax": ours, **theirs}, rounds, warm=True)
    best = min(theirs, key=lambda form: float(np.median(seconds[form])))
    mine, other = seconds["capsjax"], seconds[best]
    row(name, milliseconds(mine), milliseconds(other), best, ratio(other, mine))
    return float(np.median(mine))


def _training(shape: tuple[int, ...], batch: int, rounds: int) -> float:
    model, (images, labels) = capsjax.CapsNet(), jax_side.inputs(batch, shape)
    params = jax_side.initial(model, images)
    name = f"training step, {'x'.join(map(str, shape))}, batch {batch}"
    ours = jax_side.training(model, params, images, labels)
    return compare(name, ours, torch_side.training(params, images, labels), rounds)


def step(rounds: int) -> None:
    """the paper's training step, and the share of the machine's matmul rate that it reaches"""
    header(*COLUMNS)
    seconds = _training(MNIST, 128, rounds)
    a, product = jax.numpy.ones((2048, 2048)), jax.jit(jax.numpy.matmul)
    rate = 2 * 2048**3 / np.median(alternate({"": lambda: product(a, a)}, rounds)[""])
    work = _step_flop(128)
    print(
        f"\nThe step's {work / 1e9:.0f} GFLOP of necessary products run at "
        f"{work / seconds / rate:.0%} of the measured matmul rate, {rate / 1e9:.0f} GFLOP/s."
    )


def _step_flop(batch: int) -> float:
    """The fast path's products, forward and backward, without transforms or recomputation."""
    conv1 = 2 * 20 * 20 * 81 * 256  # the images need no gradient
    primary = 3 * 400 * 256 * 256
    routing = 3 * 5 * 1152 * 10 * 8 * 16  # three weighted sums and two agreements
    decoder = 3 * (160 * 512 + 512 * 1024 + 1024 * 784)
    return 2.0 * batch * (conv1 + primary + routing + decoder)


def shapes(rounds: int) -> None:
    """training steps at other image and batch sizes"""
    header(*COLUMNS)
    for shape in [(32, 32, 3), (36, 36, 1), (40, 40, 1), (31, 45, 3)]:
        _training(shape, 128, rounds)
    _training(MNIST, 32, rounds)


def inference(rounds: int) -> None:
    """class scores for a batch and for one image"""
    header(*COLUMNS)
    for batch in (128, 1):
        model, images = capsjax.CapsNet(), jax_side.inputs(batch, MNIST)[0]
        params = jax_side.initial(model, images)
        ours = jax_side.inference(model, params, images)
        compare(f"inference, batch {batch}", ours, torch_side.inference(params, images), rounds)


def routing(rounds: int) -> None:
    """the routed layer alone, forward and backward"""
    header(*COLUMNS)
    layer, poses = DenseCapsules(), jax_side.inputs(128, (1152, 8))[0] / 4 - 0.125
    params = jax_side.initial(layer, poses)
    ours = jax_side.backward(layer, params, poses)
    scratch = ours.func.memory_analysis().temp_size_in_bytes
    name = f"routed layer, {scratch / 1e6:.0f} MB of scratch"
    compare(name, ours, torch_side.routed_layer(params, poses), rounds)


def cliffs(rounds: int) -> None:
    """PrimaryCaps on 13x13 features, forward and backward, in 48 settings"""
    header(*COLUMNS)
    settings = itertools.product((3, 5, 9), (1, 2), ("VALID", "SAME"), (64, 256), (8, 128))
    for kernel, stride, padding, channels, batch in settings:
        layer = PrimaryCapsules(channels // 8, 8, kernel, stride, padding)
        features = jax_side.inputs(batch, (13, 13, channels))[0]
        params = jax_side.initial(layer, features)
        compare(
            f"kernel {kernel}, stride {stride}, {padding}, {channels} channels, batch {batch}",
            jax_side.backward(layer, params, features),
            torch_side.primary_layer(params, features, stride, padding),
            min(rounds, 3),
        )


def pmap(rounds: int) -> None:
    """the paper's training step under pmap, on two devices that share the cores"""
    header(*COLUMNS)
    model, (images, labels) = capsjax.CapsNet(), jax_side.inputs(128, MNIST)
    params = jax_side.initial(model, images)
    ours = jax_side.training(model, params, images, labels, pmap=True)
    theirs = torch_side.training(params, images, labels)
    for call in theirs.values():  # ours has made one step already
        call()
    compare(f"training step, pmap on {jax.device_count()} devices", ours, theirs, rounds)
