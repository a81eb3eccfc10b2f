"""The manual's recipe, given a user's own values, must make an export answer as its run does."""

import json
import re
import zipfile

import jax
import numpy as np
import pytest
from support import ROOT, TINY, normal, succeeded

import capsjax

LABELS = np.arange(40) % 2
NOISE = normal(0, 40, 14, 14)
BYTES = (128 + 40 * NOISE).clip(0, 255).astype("u1")
SPIKY = np.where(normal(1, 40, 14, 14) > 3.3, 1e6, NOISE)
UNEVEN = [500 + 90 * x.reshape(-1, 2)[: 30 + n] for n, x in enumerate(NOISE)]
PADDED = [np.pad(x, [(0, 69 - len(x)), (0, 0)], constant_values=np.nan) for x in UNEVEN]
VOLUMES = normal(0, 40, 8, 8, 8) * np.arange(1, 41)[:, None, None, None] + 9
KINDS = {  # the data, a config with its keys, and what the export must say
    "16 bits": ((2000 + 300 * NOISE).astype("u2"), TINY, {}, r"low = \d+ and high = \d+"),
    "signals": (np.array(PADDED), "signals", {}, r"mean [\d.]+, [\d.]+ .* Pad"),
    "bytes": (BYTES, TINY, {}, "x / 255"),
    "unit floats": (BYTES / 255, TINY, {}, "x itself"),
    "clipped floats": (SPIKY, TINY, {"data.scaling": "clip"}, "First clip"),
    "volumes": (
        VOLUMES,
        "volumes",
        {"data.scaling": "each", "model.padding": "SAME"},
        "that whole volume",
    ),
}


@pytest.mark.parametrize(
    "kind", [*list(KINDS)[:2], *(pytest.param(x, marks=pytest.mark.slow) for x in list(KINDS)[2:])]
)
def test_the_recipe_scales_as_the_run_does(kind, cli, tmp_path):
    examples, config, keys, said = KINDS[kind]
    keys = {"model.name": "linear", "model.fast": False, "num_steps": 1, **keys}
    run = capsjax.train(config, data=(examples, LABELS), overrides=keys)
    out = succeeded(cli("export", run.path, file := tmp_path / "model.stablehlo"))
    about = json.loads(zipfile.ZipFile(file).read("capsjax.json"))
    assert re.search(said, out) and about["input"] in out

    manual, recipe = (ROOT / "docs" / "predicting.md").read_text(), {"np": np}
    exec(re.search(r"^def scaled.*?(?=^\S)", manual, re.S | re.M)[0], recipe)
    given = [x[:, None] for x in UNEVEN] if kind == "signals" else examples[..., None]
    inputs = np.array([recipe["scaled"](x, about["preprocessing"]) for x in given])
    np.testing.assert_allclose(inputs, run.preprocess(examples), atol=1e-5)
    scores = jax.export.deserialize(bytearray(file.read_bytes())).call(inputs)
    np.testing.assert_allclose(scores, run.scores(examples), atol=1e-4)
