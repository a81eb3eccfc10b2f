"""Compiles the train step of each shipped config for an H100, and counts the work in it.

It needs JAX's CUDA packages, and no GPU. The results are counts, and no timings.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies
from jax.extend.core import jaxprs_in_params

from benchmarks.recipes import RECIPES, trainer_of
from benchmarks.timing import header, row
from capsjax.ops.kernels.fast_or_plain import known_platform

INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%[\w.-]+) = (.*?) ([\w-]+)\((.*)$", re.MULTILINE)
ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")
FLOAT_BYTES = {"f32": 4, "bf16": 2}


class Instruction(NamedTuple):
    results: list[tuple[str, list[int]]]  # the type and shape of each
    kind: str
    rest: str  # its operands and attributes


def instructions(program: str) -> dict[str, Instruction]:
    """Reads XLA's text of a program, less the insides of its fused kernels."""
    fused = set(re.findall(r"\bcalls=(%[\w.-]+)", program))
    outer = "\n".join(x for x in program.split("\n\n") if x.strip().split(" ")[0] not in fused)

    def arrays(text: str) -> list[tuple[str, list[int]]]:
        return [(x, [int(n) for n in shape.split(",") if n]) for x, shape in ARRAY.findall(text)]

    found = INSTRUCTION.findall(outer)
    return {name: Instruction(arrays(results), *others) for name, results, *others in found}


def library_work(program: dict[str, Instruction]) -> int:
    """Counts the multiply-adds of the calls to cuDNN's convolutions."""
    total = 0
    for call in program.values():
        if kind := re.search(r'"__cudnn\$conv(\w+)"', call.rest):
            names = re.findall(r"%[\w.-]+", call.rest)[:2]
            first, second = (program[name].results[0][1] for name in names)
            result = call.results[0][1]
            roles = {"BackwardInput": (first, second), "BackwardFilter": (second, result)}
            output, kernel = roles.get(kind[1], (result, second))
            features = kernel[re.findall(r"dim_labels=\w+_(\w+)->", call.rest)[0].index("o")]
            total += math.prod(output) * math.prod(kernel) // features
    return total


def equations(jaxpr: Any, scope: str = "") -> Iterator[tuple[Any, str]]:
    for equation in jaxpr.eqns:
        inner = f"{scope}/{equation.source_info.name_stack}"
        yield equation, inner
        for child in jaxprs_in_params(equation.params):
            yield from equations(child, inner)


def patch_work(jaxpr: Any) -> int:
    """Counts the multiply-adds of the matrix products that stand in for convolutions."""
    total = 0
    for equation, scope in equations(jaxpr):
        if equation.primitive.name == "dot_general" and "convolve" in scope:
            summed = equation.params["dimension_numbers"][0][0]
            length = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += equation.outvars[0].aval.size * length
    return total


def needed_work(plain: Any) -> int:
    """Counts one multiply-add for each weight at each position, in each pass of the plain path.

    The positions are those of a pass's smaller side, since the larger one's include zeros.
    """
    total = 0
    for equation, _ in equations(plain):
        if equation.primitive.name == "conv_general_dilated":
            (x, kernel), (y,) = equation.invars, equation.outvars
            axes, gaps = equation.params["dimension_numbers"], equation.params["lhs_dilation"]
            inputs = x.aval.size // x.aval.shape[axes.lhs_spec[1]]
            outputs = y.aval.size / y.aval.shape[axes.out_spec[1]] / math.prod(gaps)
            total += round(min(inputs, outputs) * kernel.aval.size)
    return total


def count(recipe: str, overrides: dict[str, str], device: Any) -> list[Any]:
    place = jax.NamedSharding(jax.sharding.Mesh([device], "one"), jax.P())

    def traced(overrides: dict[str, str]) -> Any:
        step, arguments = trainer_of(recipe, overrides)
        return step.trace(
            *jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
            )
        )

    step, plain = traced(overrides), traced(overrides | {"model.fast": "false"})
    step.lower(lowering_platforms=("tpu",))  # which raises if a TPU lacks any operation
    compiled = step.lower().compile()
    program = instructions(compiled.as_text())
    kernels = [x for x in program.values() if x.kind in ("fusion", "custom-call", "copy")]
    written = sum(
        FLOAT_BYTES.get(x, 0) * math.prod(shape) for k in kernels for x, shape in k.results
    )
    done, needed = library_work(program) + patch_work(step.jaxpr), needed_work(plain.jaxpr)
    loops = [x for x in program.values() if x.kind == "while" and "known_trip_count" in x.rest]
    return [
        *(f"{done / 1e9:.2f}", f"{needed / 1e9:.2f}", f"{done / needed:.2f}" if needed else ""),
        f"{written / 1e6:,.0f}",
        f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:,.0f}",
        *(len(kernels), len(loops)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("recipes", nargs="*", metavar="CONFIG", help="default: all shipped ones")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    if unknown := set(arguments.recipes) - RECIPES.keys():
        parser.error(f"there is no config {min(unknown)}; choose from {', '.join(RECIPES)}")
    overrides = dict(setting.partition("=")[::2] for setting in arguments.set)

    jax.config.update("jax_platforms", "cpu")
    described = Path(__file__).with_suffix(".txtpb").read_text()
    try:
        chip = topologies.get_topology_desc("", "cuda", target_config=described, topology="1x1x1")
    except (NotImplementedError, RuntimeError) as error:
        sys.exit(f"error: JAX cannot compile for CUDA: {error}. Run: pip install 'jax[cuda13]'")
    print(f"Compiled for an H100 by jax {jax.__version__}. A loop's body counts once.")
    header(
        *("config", "convolutions, billions of multiply-adds", "needed", "ratio"),
        *("written, MB", "scratch, MB", "kernels", "loops of fixed length"),
    )
    for recipe in arguments.recipes or RECIPES:
        with known_platform("gpu"):
            row(f"`{recipe}`", *count(recipe, overrides, chip.devices[0]))


if __name__ == "__main__":
    main()
