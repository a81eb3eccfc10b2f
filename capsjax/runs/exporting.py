"""Turns a run's model into a file that runs without capsjax: StableHLO, or LiteRT."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable
from typing import Any

import jax

from capsjax.errors import CapsjaxError
from capsjax.models.applying import infer
from capsjax.models.base import Network
from capsjax.ops.kernels.fast_or_plain import PLAIN, for_platform
from capsjax.ops.precision import products_at
from capsjax.runs.record import stored_form
from capsjax.runs.run import Run

PLATFORMS = ("cpu", "cuda", "tpu")


def as_stablehlo(run: Run) -> bytes:
    """Gives a function of any number of images, for JAX."""
    shape = (*jax.export.symbolic_shape("batch"), *run.image_shape)
    exporter = jax.export.export(jax.jit(_scorer(run, run.model)), platforms=PLATFORMS)
    return bytes(exporter(jax.ShapeDtypeStruct(shape, "float32")).serialize())


def as_litert(run: Run) -> bytes:
    """Gives a function of one image, which is also a zip archive that holds `description`.

    That is how LiteRT's own tools attach files to a model.
    """
    try:
        import tensorflow as tf
        from jax.experimental import jax2tf
    except (ImportError, AttributeError) as error:  # the second, under too new a NumPy
        raise CapsjaxError(
            f"Writing LiteRT needs TensorFlow, which does not import ({error}). Running the file "
            "does not need it. Run: pip install tensorflow 'numpy<2.6'"
        ) from None

    model = run.model
    if isinstance(model, Network):  # LiteRT has kernels of its own, and lacks bfloat16
        model = model.clone(fast=False, dtype="float32", backbone_dtype=None)
    scorer = _scorer(run, model, draw_now=True)  # since LiteRT cannot draw random numbers
    function = jax2tf.convert(for_platform(scorer, PLAIN), with_gradient=False)
    signature = [tf.TensorSpec((1, *run.image_shape), name="images")]
    module = tf.Module()
    module.run = tf.function(
        lambda images: {"scores": function(images)}, signature, autograph=False
    )
    try:
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [module.run.get_concrete_function()], module
        )
        content = io.BytesIO(converter.convert())
    except Exception as error:  # TensorFlow has no public class for a failed conversion
        cause = str(error).partition("\n")[0][:200]
        raise CapsjaxError(
            f"TensorFlow cannot convert this network to LiteRT: {cause}. "
            "LiteRT lacks some of JAX's operations, so export to a .stablehlo file."
        ) from error
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("capsjax.json", json.dumps(description(run), indent=2))
    return content.getvalue()


def description(run: Run) -> dict[str, Any]:
    """Says how to prepare an image for the exported model, and how to read its scores."""
    task, to = stored_form(run.task), run.record.preprocessing
    fixed = {
        "resize": "bilinear, with antialiasing, as in Pillow",
        "divide_by": 1 if to.keeps_floats else 255,
    }
    return {
        "class_names": task.pop("class_names"),
        "task": task,
        "preprocessing": dataclasses.asdict(to) | fixed,
        "step": run.step,
    }


def _scorer(run: Run, model: Any, draw_now: bool = False) -> Callable[[jax.Array], jax.Array]:
    def scores(images: jax.Array) -> jax.Array:
        with products_at(run.config.precision):
            output = infer(model, run.variables, images, draw_now=draw_now)
            return run.task.in_own_units(output.scores)

    return scores
