"""The decoder, packed so that the page can run it as its sliders move."""

import base64
import itertools
from typing import Any

import numpy as np

from capsjax.analysis.outcomes import decoder_of
from capsjax.analysis.perturbation import default_amounts
from capsjax.analysis.probe import gather
from capsjax.errors import NotApplicable
from capsjax.runs.run import Run

MOST_WEIGHTS = 3_800_000  # of one byte each: 5 MB of the page


def sliders_for(run: Run, images: np.ndarray) -> dict[str, Any]:
    """To fit, the decoder keeps only the inputs of these images' classes, and if it must, only
    every `step`th row and column of its picture."""
    layer = decoder_of(run)
    if not layer.module.bounded:
        raise NotApplicable("They draw ordinary images alone.")
    scores, capsules = gather(run, images, "scores", "capsules")
    labels = scores.argmax(-1)
    poses = capsules[np.arange(len(labels)), labels]
    classes, slots = np.unique(labels, return_inverse=True)

    decoder, params = layer.module, layer.within(run.variables)["params"]
    names = [*(f"hidden_{index}" for index in range(len(decoder.widths))), "output"]
    kernels, biases = ([np.asarray(params[x][key]) for x in names] for key in ("kernel", "bias"))
    inputs = np.arange(len(kernels[0])).reshape(len(run.class_names), -1)
    kernels[0] = kernels[0][inputs[classes].ravel()]

    room = (MOST_WEIGHTS - sum(kernel.size for kernel in kernels[:-1])) // len(kernels[-1])
    pixels = np.arange(biases[-1].size).reshape(decoder.drawn_shape)
    if room < pixels[::8, ::8].size:
        raise NotApplicable("The decoder is too large to run inside this page.")
    step = next(n for n in itertools.count(1) if pixels[::n, ::n].size <= room)
    pixels = pixels[::step, ::step]
    kernels[-1], biases[-1] = kernels[-1][:, pixels.ravel()], biases[-1][pixels.ravel()]
    return {
        "layers": [_packed(*layer) for layer in zip(kernels, biases, strict=True)],
        "shape": pixels.shape,
        "step": step,
        "images": [
            {
                "name": run.class_names[label],
                "pose": pose.tolist(),
                "reach": 2 * float(default_amounts(pose)[-1]),
                "first": int(slot * len(pose)),  # of the inputs that its capsule fills
            }
            for label, pose, slot in zip(labels, poses, slots, strict=True)
        ],
    }


def _packed(kernel: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """The kernel as (inputs, outputs) of int8, with a scale for each output."""
    scale = np.maximum(abs(kernel).max(0), 1e-12) / 127
    arrays = np.round(kernel / scale).astype(np.int8), scale.astype("<f4"), bias.astype("<f4")
    texts = (base64.b64encode(array.tobytes()).decode() for array in arrays)
    return dict(zip(("kernel", "scale", "bias"), texts, strict=True))
