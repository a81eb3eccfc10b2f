"""Turns a run's model into a file that runs without capsjax: StableHLO, or LiteRT.

Each is a function of any number of examples. It is also a zip archive that holds `description`,
which is how LiteRT's own tools attach files to a model.
"""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from capsjax.data.preprocess import Preprocessing
from capsjax.errors import CapsjaxError
from capsjax.models.applying import infer
from capsjax.models.base import Network
from capsjax.ops.kernels.fast_or_plain import PLAIN, for_platform
from capsjax.runs.record import stored_form
from capsjax.runs.run import Run

PLATFORMS = ("cpu", "cuda", "tpu")
MOST_SPELT = 4  # channels, whose numbers still fit in a line or two


def as_stablehlo(run: Run) -> bytes:
    shape = (*jax.export.symbolic_shape("batch"), *run.image_shape)
    exporter = jax.export.export(jax.jit(_scorer(run, run.model)), platforms=PLATFORMS)
    return _described(exporter(jax.ShapeDtypeStruct(shape, "float32")).serialize(), run)


def as_litert(run: Run) -> bytes:
    """The file loops over its batch, since LiteRT cannot convert JAX's axes of unknown size."""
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
    each = tf.TensorSpec(run.anatomy.output.scores.shape[1:])

    def of_batch(images: Any) -> dict[str, Any]:
        return {
            "scores": tf.map_fn(lambda x: function(x[None])[0], images, fn_output_signature=each)
        }

    module, signature = tf.Module(), [tf.TensorSpec((None, *run.image_shape), name="images")]
    module.run = tf.function(of_batch, signature, autograph=False)
    try:
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [module.run.get_concrete_function()], module
        )
        content = converter.convert()
    except Exception as error:  # TensorFlow has no public class for a failed conversion
        cause = str(error).partition("\n")[0][:200]
        raise CapsjaxError(
            f"TensorFlow cannot convert this network to LiteRT: {cause}. "
            "LiteRT lacks some of JAX's operations, so export to a .stablehlo file."
        ) from error
    return _described(content, run)


def _described(model: Any, run: Run) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(model), "a") as archive:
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
        "input": scaling_in_words(to),
        "output": run.task.about_scores,
        "class_names": task.pop("class_names"),
        "task": task,
        "preprocessing": dataclasses.asdict(to) | fixed,
        "step": run.step,
    }


def scaling_in_words(to: Preprocessing) -> str:
    """Says how the values x of an example, in their own units, become the model's input."""

    def spelt(values: Any) -> str:
        if len(values) > MOST_SPELT:
            return "in capsjax.json"
        return ", ".join(str(np.float32(x)) for x in values)

    if to.value_range:
        low, high = (np.format_float_positional(x, trim="-") for x in map(float, to.value_range))
        return (
            f"round(255 * clip((x - low) / (high - low), 0, 1)) / 255, with low = {low} and high = "
            f"{high}. For an 8-bit image, x / 255"
        )
    if not to.keeps_floats:
        return "x / 255 for bytes, and x itself for floats from 0 to 1"
    text = "(x - mean) / deviation, where each channel has "
    if to.each_standardised:
        text += "the mean and the standard deviation of that whole volume"
    else:
        text += f"the mean {spelt(to.mean)} and the deviation {spelt(to.deviation)}"
    if to.clips:
        text += (
            f". First clip x to the lowest {spelt(to.lowest)} and the highest {spelt(to.highest)}"
        )
    return text + (". Pad a shorter signal with its channel's mean" if to.padded else "")


def _scorer(run: Run, model: Any, draw_now: bool = False) -> Callable[[jax.Array], jax.Array]:
    def scores(images: jax.Array) -> jax.Array:
        output = run.call(partial(infer, draw_now=draw_now), model, run.variables, images)
        return run.task.in_own_units(output.scores)

    return scores
