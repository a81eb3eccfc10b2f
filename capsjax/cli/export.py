"""Writes a run's model as StableHLO, which runs without capsjax."""

import argparse
from pathlib import Path
from typing import Any

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.files import replacing

PLATFORMS = ("cpu", "cuda", "tpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument("file", metavar="FILE", type=Path, help="the file to write")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(arguments: argparse.Namespace) -> None:
    file = arguments.file
    if file.exists() and not arguments.force:
        raise CapsjaxError(f"{file} exists. Choose another name, or pass --force.")

    import jax

    from capsjax.ops.precision import products_at

    trained = capsjax.load(arguments.run)
    names = trained.class_names

    def scores(images: jax.Array) -> jax.Array:
        with products_at(trained.config.precision):
            output: Any = trained.model.apply(trained.variables, images, None, train=False)
        return output.scores

    shape = (*jax.export.symbolic_shape("batch"), *trained.image_shape)
    exporter = jax.export.export(jax.jit(scores), platforms=PLATFORMS)
    content = exporter(jax.ShapeDtypeStruct(shape, "float32")).serialize()
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        stream.write(content)
    print(
        f"Wrote {file} ({len(content) / 1e6:.1f} MB) from step {trained.step}.\n"
        f"Input    float32 ({', '.join(map(str, shape))}), in [0, 1]\n"
        f"Output   scores (batch, {len(names)}) for: {', '.join(names)}\n"
        f"Run it   jax.export.deserialize(bytearray(open({str(file)!r}, 'rb').read())).call(images)"
        f"\nNeeds    jax {jax.__version__}, or up to 6 months newer or 3 weeks older"
    )
