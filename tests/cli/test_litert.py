import json

import numpy as np
import pytest
from support import ROOT, assert_refused, digits, finish, start, succeeded

import capsjax

REGISTER = "import capsjax, support; capsjax.register_routing('slots', support.Slots)"
CONSUMER = """
import json, sys, zipfile
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

about = json.loads(zipfile.ZipFile(sys.argv[1]).read("capsjax.json"))
to, model = about["preprocessing"], Interpreter(sys.argv[1]).get_signature_runner()
size = to["width"], to["height"]
images = [Image.fromarray(x).resize(size, Image.BILINEAR) for x in np.load(sys.argv[2])]
batch = np.float32(images)[..., None] / to["divide_by"]
scores = np.concatenate([model(images=x)["scores"] for x in (batch[:1], batch[1:])])
answers = [dict(zip(about["class_names"], x)) for x in scores.tolist()]
print(json.dumps(answers))
assert not {"capsjax", "jax", "flax", "tensorflow"} & set(sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["variational", "slots"])
def test_a_litert_file_runs_from_raw_images_without_jax(train, tmp_path, rule, monkeypatch):
    (tmp_path / "slots.py").write_text(REGISTER)
    monkeypatch.syspath_prepend(tmp_path)
    keys = "model.normalise_primary=true", f"model.routing={rule}", "model.fast=None"
    succeeded(train(*keys, "num_steps=20", "--import=slots"))
    run, file, images = (
        capsjax.load(tmp_path / "run"),
        tmp_path / "m.tflite",
        digits((0, 1, 2), 5)[0],
    )
    export = "-m", "capsjax", "export", run.path, file, "--import=slots"
    where = {"cwd": tmp_path, "PYTHONPATH": str(ROOT / "tests")}
    assert "ai-edge-litert" in succeeded(finish(start(*export, **where)))
    np.save(tmp_path / "x.npy", images)
    answers = json.loads(succeeded(finish(start("-c", CONSUMER, file, tmp_path / "x.npy"))))
    scores = [[answer[name] for name in run.class_names] for answer in answers]
    np.testing.assert_allclose(scores, run.scores(images), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("m.onnx", "m.tflite"), ("m.PT", "no .PT files"), ("m.tflite", "pip install tensorflow")],
)
def test_a_format_that_cannot_be_written_is_refused(cli, tiny_run, tmp_path, name, phrase):
    assert_refused(cli("export", tiny_run, tmp_path / name), phrase)
    assert list(tmp_path.iterdir()) == []
