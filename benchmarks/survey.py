"""Looks for cliffs: random layers on which the default path is slower or larger than the plain one.

Each layer runs forward and backward. Its memory is XLA's count of arguments, results and scratch.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.timing import header, processor, row
from capsjax.cli.process import keep_freed_memory
from capsjax.layers import ConvCapsules, DenseCapsules, LocalCapsules, UpCapsules
from capsjax.layers.convolution import Convolution
from capsjax.ops.kernels.fast_or_plain import for_platform

MOST_TIME, MOST_MEMORY = 1.2, 2  # times the plain path's
# In multiply-adds of a convolution. Less is too quick to time, and more makes the survey slow.
LEAST_WORK, MOST_WORK = 2e7, 1e9
MOST_FLOATS = 2e7  # in a layer's input or output
SECONDS = 0.5  # for which the paths take turns. Where that finds a cliff, they go on for longer.
Pick = Callable[..., Any]  # chooses one of its arguments


class Case(NamedTuple):
    layer: Any
    shape: tuple[int, ...]
    about: str
    work: float


def image_convolution(pick: Pick) -> Case:
    side, size = pick(4, 7, 11, 14, 20, 28, 32, 64, 128, 224, 512), pick(1, 3, 3, 4, 5, 7, 9)
    shape = pick(1, 2, 8, 32, 128), side, side, pick(1, 3, 16, 32, 64, 128, 256)
    features, stride = pick(8, 16, 32, 64, 128, 256), pick(1, 1, 2, 3)
    padding = pick("SAME", "VALID") if size <= side else "SAME"
    outputs = -(-(side - (size - 1) * (padding == "VALID")) // stride)
    work = shape[0] * outputs**2 * size**2 * shape[3] * features
    about = f"{size}x{size} to {features}, stride {stride}, {padding}"
    return Case(Convolution(features, size, stride, padding), shape, about, work)


def signal_convolution(pick: Pick) -> Case:
    shape = pick(1, 4, 16, 64), pick(100, 1000, 4000, 16_000, 200_000), 1, pick(1, 8, 32, 128)
    features, size, stride = pick(16, 32, 64, 128), pick(3, 5, 9, 15, 65), pick(1, 2, 4)
    layer = Convolution(features, (size, 1), (stride, 1), "SAME")
    work = math.prod(shape) * size * features / stride
    return Case(layer, shape, f"{size} taps to {features}, stride {stride}", work)


def dense_capsules(pick: Pick) -> Case:
    shape = pick(1, 8, 16, 32, 128), pick(16, 32, 288, 1152, 4000), pick(4, 8, 16)
    classes, dim = pick(2, 10, 100, 1000), pick(8, 16, 32)
    rule = pick("dynamic", "dynamic", "dynamic", "uniform", "attention")
    work = 5 * math.prod(shape) * classes * dim
    return Case(
        DenseCapsules(classes, dim, routing=rule), shape, f"{rule} to {classes}x{dim}", work
    )


def local_capsules(pick: Pick) -> Case:
    side, cls = pick(8, 32, 128, 512), pick(LocalCapsules, UpCapsules)
    shape = pick(1, 8), side, side, pick(1, 2, 4, 8), pick(8, 16, 32)
    types, dim, size = pick(1, 2, 4, 21), pick(8, 16, 32), pick(2, 3, 5)
    stride = 2 if cls is UpCapsules else pick(1, 2)
    work = math.prod(shape) * types * dim * (size**2 + 10 * (4 if cls is UpCapsules else 1))
    about = f"{size}x{size} to {types}x{dim}, stride {stride}"
    return Case(cls(types, dim, size, stride), shape, about, work)


def matrix_capsules(pick: Pick) -> Case:
    side, types, rule = pick(5, 8, 14), pick(4, 8, 16), pick("em", "variational")
    shape = pick(1, 8, 32), side, side, pick(4, 8, 16), 16
    layer = ConvCapsules(types, 16, 3, pick(1, 2), matrix=True, routing=rule)
    work = 100 * 9 * math.prod(shape) * types / layer.stride**2  # type: ignore[operator]
    return Case(layer, shape, f"{rule} to {types}x16, stride {layer.stride}", work)


# Each kind of layer, and its share of every 20.
KINDS = {
    image_convolution: 10,
    signal_convolution: 3,
    dense_capsules: 4,
    local_capsules: 2,
    matrix_capsules: 1,
}


def cases(seed: int) -> Iterator[Case]:
    rng = np.random.default_rng(seed)

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    def suits(case: Case) -> bool:
        return LEAST_WORK <= case.work <= MOST_WORK and math.prod(case.shape) <= MOST_FLOATS

    while True:
        for kind in (kind for kind, share in KINDS.items() for _ in range(share)):
            yield next(filter(suits, iter(partial(kind, pick), None)))


def compiled(layer: Any, variables: Any, x: Any) -> tuple[Callable[[], Any], int]:
    def both_passes(params: Any, x: Any) -> Any:
        def apply(params: Any, x: Any) -> Any:
            return jax.tree.leaves(layer.apply({**variables, "params": params}, x))[0]

        y, pull_back = jax.vjp(apply, params, x)
        return y, pull_back(y)

    program = jax.jit(for_platform(both_passes)).lower(variables["params"], x).compile()
    m: Any = program.memory_analysis()
    size = m.argument_size_in_bytes + m.output_size_in_bytes + m.temp_size_in_bytes
    return partial(program, variables["params"], x), size


def least_seconds(calls: tuple[Callable[[], Any], ...], seconds: float) -> np.ndarray:
    """Gives each call's quickest time, which other work on the machine disturbs least.

    Each runs twice in a row, since the first may have to get its memory back from the system.
    """
    least, end = np.full(len(calls), np.inf), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for index in np.arange(len(calls)).repeat(2):
            start = time.perf_counter()
            jax.block_until_ready(calls[index]())
            least[index] = min(least[index], time.perf_counter() - start)
    return least


def measure(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Gives the seconds and the bytes of the default path and of the plain one."""
    rng = np.random.default_rng(0)
    x = jax.device_put(rng.random(case.shape, np.float32) / 4)
    shapes = jax.eval_shape(for_platform(case.layer.init), jax.random.key(0), x)
    variables = jax.device_put(jax.tree.map(lambda x: rng.random(x.shape, np.float32) / 20, shapes))
    paths = (compiled(case.layer.clone(fast=fast), variables, x) for fast in (None, False))
    calls, sizes = zip(*paths, strict=True)
    seconds = least_seconds(calls, SECONDS)
    if seconds[0] > MOST_TIME * seconds[1]:
        seconds = np.minimum(seconds, least_seconds(calls, 3 * SECONDS))
    return seconds, np.array(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, help="of layers; default: 0 to 99")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    numbers = arguments.numbers or range(100)
    keep_freed_memory()
    print(f"{processor()}, {jax.devices()[0].device_kind}, jax {jax.__version__}")
    header("number", "layer", "input", "ms", "over plain", "MB", "over plain")
    ratios = []
    for number, case in zip(range(max(numbers) + 1), cases(arguments.seed), strict=False):
        if number in numbers:
            seconds, sizes = measure(case)
            ratios.append((seconds[0] / seconds[1], sizes[0] / sizes[1]))
            name = f"{type(case.layer).__name__}, {case.about}"
            costs = f"{1000 * seconds[0]:.1f}", f"{ratios[-1][0]:.2f}", f"{sizes[0] / 1e6:.1f}"
            row(number, name, "x".join(map(str, case.shape)), *costs, f"{ratios[-1][1]:.2f}")
    header("over the plain path", "median", "worst", "layers past the limit")
    limits = {"time": MOST_TIME, "memory": MOST_MEMORY}
    for (name, limit), x in zip(limits.items(), np.transpose(ratios), strict=True):
        row(f"{name}, at most {limit}", f"{np.median(x):.2f}", f"{x.max():.2f}", sum(x > limit))


if __name__ == "__main__":
    main()
