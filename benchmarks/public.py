"""Times each public routing function and layer beside PyTorch, on shapes drawn from a seed.

Each runs forward, and then with the gradients of all its inputs and parameters. PyTorch's time is
the best of its eager and compiled forms. No routing can be quicker than one pass over its votes.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from scipy.stats import gmean

import capsjax
from benchmarks import torch_layers, torch_routing
from benchmarks.timing import Contenders, alternate, fetch, header, milliseconds, row
from benchmarks.torch_routing import Products, Sums
from benchmarks.torch_side import as_graphs, choose_devices, maybe_compiled, on_gpu
from capsjax import layers
from capsjax.cli.process import keep_freed_memory

FORMS = {"products": Products, "sums": Sums, "compiled products": Products, "compiled sums": Sums}
# Each function, and its arguments after the votes.
FUNCTIONS = {
    "routing": (),
    "coupling_coefficients": (),
    "em_routing": ("activations", "beta", "beta"),
    "variational_routing": ("activations",),
    "attention_routing": (),
    "inverted_attention_routing": (),
    "self_routing": ("activations", "gates"),
}
# One shape is drawn from each band. For a function, it bounds the numbers in the votes, which run
# from those that fit in a core's cache to 100 MB. For a layer, it bounds the multiply-adds.
VOTES = (2e4, 2e5), (2e5, 2e6), (2e6, 8e6), (8e6, 2.5e7)
WORK = (3e6, 3e7), (3e7, 3e8), (3e8, 2e9)
PAPER = 32, 1152, 10, 16  # the README's votes, which are timed under every seed
VOTE_WORK = 50  # multiply-adds that take about as long as routing one number of the votes
Pick = Callable[..., Any]  # chooses one of its arguments


class Case(NamedTuple):
    """`ours` takes the `arrays`, and `theirs` takes a form and then the `tensors`."""

    about: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    arrays: Any
    tensors: Any
    votes: int  # how many numbers


def _votes(pick: Pick) -> tuple[Any, float]:
    children = pick(6, 16, 50, 144, 300, 1152, 2048)
    shape = pick(1, 4, 16, 32, 128, 1024), children, pick(2, 4, 10, 32, 100), pick(4, 8, 16, 32, 64)
    return shape, math.prod(shape)


def _layer(name: str, pick: Pick) -> tuple[Any, float]:
    """Gives a layer, its input's shape and the size of its votes, and then its work."""
    batch, k, dim = pick(1, 4, 8, 32, 128), pick(4, 8, 16), pick(8, 16, 32)
    types, parents, stride = pick(2, 4, 8), pick(2, 4, 8, 16), pick(1, 2)
    layer: Any
    shape: tuple[int, ...]
    if name == "PrimaryCapsules":
        side, size, channels = pick(12, 20, 32), pick(1, 3, 5, 9), pick(16, 64, 256)
        layer = layers.PrimaryCapsules(2 * parents, 8, size, stride)
        work = batch * ((side - size) // stride + 1) ** 2 * size**2 * channels * 16 * parents
        return (layer, (batch, side, side, channels), 0), work
    if name == "Decoder":
        side, width, classes = pick(16, 28, 48), pick(128, 512), pick(2, 10, 100)
        layer = layers.Decoder((side, side, pick(1, 3)), (width, 2 * width))
        work = batch * width * (classes * dim + 2 * width + 2 * math.prod(layer.image_shape))
        return (layer, (batch, classes, dim), 0), work
    if name == "sets":
        children, k = pick(20, 100, 512, 2048), pick(8, 32, 128)
        layer = layers.DenseCapsules(parents, dim, share_weights=True)
        return (layer, (batch, children, k), 0), batch * children * parents * (VOTE_WORK + 4 * k)
    if name == "DenseCapsules":
        children, classes = pick(32, 288, 1152, 4000), pick(2, 10, 100)
        layer, shape = layers.DenseCapsules(classes, dim), (children,)
        votes = batch * children * classes * dim
    elif name == "ConvCapsules":
        side = pick(5, 8, 14)
        layer, shape = layers.ConvCapsules(parents, dim, 3, stride), (side, side, types)
        votes = batch * ((side - 3) // stride + 1) ** 2 * 9 * types * parents * dim
    else:
        up, side, parents = name == "UpCapsules", pick(9, 17, 33, 65), parents // 2 + 1
        size, stride = (pick(2, 4), 2) if up else (pick(3, 5), stride)
        layer, shape = getattr(layers, name)(parents, dim, size, stride), (side, side, types)
        votes = batch * (2 * side if up else -(-side // stride)) ** 2 * types * parents * dim
        return (layer, (batch, *shape, k), votes), votes * (VOTE_WORK + k * size**2 / (1 + 3 * up))
    return (layer, (batch, *shape, k), votes), votes * (VOTE_WORK + k)


def _drawn(draw: Callable[[Pick], tuple[Any, float]], bands: Any, seed: int) -> Iterator[Any]:
    rng = np.random.default_rng(seed)
    draws = iter(partial(draw, lambda *choices: choices[rng.integers(len(choices))]), None)
    return (next(x for x, size in draws if least <= size < most) for least, most in bands)


def function_case(name: str, shape: tuple[int, ...]) -> Case:
    uniform = partial(np.random.default_rng(0).random, dtype=np.float32)
    others = {"activations": shape[:2], "beta": shape[2:3], "gates": shape[:3]}
    arrays = [(uniform(shape) - 0.5) / 6, *(uniform(others[x]) for x in FUNCTIONS[name])]

    def theirs(form: type[Sums], votes: torch.Tensor, *rest: torch.Tensor) -> Any:
        return getattr(torch_routing, name)(form(votes), *rest)

    tensors = [torch.tensor(x) for x in arrays]
    return Case(str(shape), getattr(capsjax, name), theirs, arrays, tensors, math.prod(shape))


def layer_case(name: str, layer: Any, shape: tuple[int, ...], votes: int) -> Case:
    x = (np.random.default_rng(0).random(shape, np.float32) - 0.5) / 2
    params = jax.device_get(jax.jit(layer.init)(jax.random.key(0), x[:1])["params"])
    tensors = jax.tree.map_with_path(
        lambda path, x: torch_layers.stored(layer, x, path[-1].key == "kernel"), params
    )
    names = "num_capsules", "num_types", "dim", "kernel_size", "stride", "image_shape", "widths"
    about = f"{shape} to {tuple(getattr(layer, x) for x in names if hasattr(layer, x))}"

    def ours(params: Any, x: jax.Array) -> jax.Array:
        options = {"mask": torch_layers.padding_mask(x)} if name == "sets" else {}
        return jax.tree.leaves(layer.apply({"params": params}, x, **options))[0]

    theirs = partial(torch_layers.TWINS[name], layer)
    return Case(about, ours, theirs, (params, x), (tensors, torch.tensor(x)), votes)


def cases(name: str, seed: int) -> Iterator[Case]:
    if name in FUNCTIONS:
        return (function_case(name, x) for x in (*_drawn(_votes, VOTES, seed), PAPER))
    return (layer_case(name, *x) for x in _drawn(partial(_layer, name), WORK, seed))


def our_call(case: Case, backward: bool) -> Callable[[], Any]:
    """The backward pass starts from a cotangent that is given, so that no loss is timed."""

    def both_passes(arrays: Any, cotangents: Any) -> Any:
        results, pull_back = jax.vjp(lambda *x: jax.tree.leaves(case.ours(*x)), *arrays)
        return results, pull_back(cotangents)

    arrays = jax.device_put(case.arrays)
    forward = partial(jax.jit(case.ours), *arrays)
    return (
        partial(jax.jit(both_passes), arrays, jax.tree.leaves(forward())) if backward else forward
    )


def their_calls(case: Case, backward: bool) -> Contenders:
    leaves = [x.requires_grad_() for x in jax.tree.leaves(case.tensors)]

    def contender(form: str) -> Callable[[], Any]:
        forward = partial(maybe_compiled(partial(case.theirs, FORMS[form]), form), *case.tensors)
        if not backward:
            return torch.no_grad()(forward)
        with torch.no_grad():
            cotangents = jax.tree.leaves(case.theirs(FORMS[form], *case.tensors))

        def both_passes() -> Any:
            results = jax.tree.leaves(forward())
            gradients = torch.autograd.grad(results, leaves, cotangents)
            return [x.detach() for x in results], gradients

        return both_passes

    torch.compiler.reset()  # it gives up on a function after eight shapes
    return as_graphs({form: contender(form) for form in FORMS})


def measure(case: Case, backward: bool, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Checks that all give the same result, and gives our seconds and those of the best other."""
    ours, theirs = our_call(case, backward), their_calls(case, backward)
    expected, bound = fetch(ours()), 2e-2 if on_gpu() else 1e-3  # TF32 has three digits
    for form, call in theirs.items():
        error = np.linalg.norm(fetch(call()) - expected)
        assert error < bound * np.linalg.norm(expected), f"{form} differs on {case.about}"
    mine, *others = alternate({"": ours, **theirs}, rounds, warm=True, least=0.1).values()
    return mine, min(others, key=np.median)


def one_pass(numbers: int) -> str:
    votes = jax.numpy.ones((2, numbers // 2))
    return milliseconds(alternate({"": partial(jax.jit(jax.numpy.sum), votes)}, 1, least=0.1)[""])


def main() -> None:
    names = [*FUNCTIONS, *torch_layers.TWINS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.public", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender")
    parser.add_argument("--accelerator", action="store_true", help="use any GPU or TPU")
    arguments = parser.parse_args()
    if set(arguments.names) - set(names) or arguments.rounds < 1:
        parser.error(f"choose names from {', '.join(names)}, and at least 1 round")
    keep_freed_memory()  # for both libraries
    choose_devices(arguments.accelerator)
    each = "capsjax, ms", "PyTorch, ms", "times as fast"
    header("name", "shapes", "one pass, ms", *each, *(f"with the gradient: {x}" for x in each))
    ratios = defaultdict(list)
    for name in arguments.names or names:
        for case in cases(name, arguments.seed):
            cells = [f"`{name}`", case.about, one_pass(case.votes) if case.votes else ""]
            for backward in (False, True):
                mine, other = measure(case, backward, arguments.rounds)
                ratios[name].append(ratio := np.median(other / mine))
                cells += milliseconds(mine), milliseconds(other), f"{ratio:.2f}"
            row(*cells)
    header("times as fast as PyTorch", "forward", "worst", "with the gradient", "worst")
    for name, values in ratios.items():
        row(f"`{name}`", *(f"{f(values[n::2]):.1f}" for n in (0, 1) for f in (gmean, min)))


if __name__ == "__main__":
    main()
