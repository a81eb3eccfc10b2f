"""Writes a run's model as LiteRT, which runs without JAX, or as StableHLO."""

import argparse
import os
from pathlib import Path

import capsjax
from capsjax.errors import CapsjaxError, listing
from capsjax.files import refuse_to_replace, replacing

LITERT = (".tflite", ".litert")
# Each of these suffixes promises a format that is not written here. Any other gets StableHLO.
OTHER_FORMATS = {
    *(".onnx", ".ort", ".pt", ".pth", ".pt2", ".pte", ".torchscript", ".pb", ".h5", ".hdf5"),
    *(
        ".keras",
        ".savedmodel",
        ".tf",
        ".lite",
        ".mlmodel",
        ".mlpackage",
        ".engine",
        ".trt",
        ".plan",
    ),
    *(".gguf", ".safetensors", ".ckpt", ".msgpack", ".npz", ".npy", ".pkl", ".pickle", ".joblib"),
    *(".json", ".xml", ".zip", ".mlir"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run folder")
    parser.add_argument("file", metavar="FILE", type=Path, help="NAME.tflite or NAME.stablehlo")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(arguments: argparse.Namespace) -> None:
    file = arguments.file
    refuse_to_replace(file, arguments.force)
    if file.suffix.lower() in OTHER_FORMATS:
        raise CapsjaxError(
            f"capsjax writes no {file.suffix} files. Name it {file.stem}.tflite, which runs "
            f"without JAX, or {file.stem}.stablehlo."
        )
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # it logs its search for a GPU as errors
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # which converting has no use for

    import jax

    from capsjax.runs.exporting import as_litert, as_stablehlo, description

    trained, litert = capsjax.load(arguments.run), file.suffix.lower() in LITERT
    content = (as_litert if litert else as_stablehlo)(trained)
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream:
        stream.write(content)
    about = description(trained)
    inputs, outputs = (
        ", ".join(map(str, ("batch", *shape)))
        for shape in (trained.image_shape, trained.anatomy.output.scores.shape[1:])
    )
    print(
        f"Wrote {file} ({len(content) / 1e6:.1f} MB) from step {trained.step}.\n"
        f"Input    float32 ({inputs}): {about['input']}\n"
        f"Output   float32 ({outputs}): {about['output']}\n"
        f"{trained.task.output_nouns[1].title():9}{listing(trained.class_names, 20)}\n"
        f"Details  zipfile.ZipFile({str(file)!r}).read('capsjax.json')"
    )
    if litert:
        print(
            f"Run it   ai_edge_litert.interpreter.Interpreter({str(file)!r})"
            ".get_signature_runner()(images=images)\n"
            "Needs    pip install ai-edge-litert"
        )
    else:
        print(
            f"Run it   jax.export.deserialize(bytearray(open({str(file)!r}, 'rb').read()))"
            ".call(images)\n"
            f"Needs    jax {jax.__version__}, or up to 6 months newer or 3 weeks older"
        )
