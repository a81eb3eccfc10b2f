import http.server
import json
import os
import re
import shutil
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import assert_refused, normal, relative_error, saved_state, succeeded, summary

import capsjax
from capsjax import analysis
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model
from capsjax.models.pretrained.base import pooled
from capsjax.models.pretrained.dinov2 import _bicubic
from capsjax.models.pretrained.resnet import ResNet18

PUBLISHED = Path(sys.prefix, "resnet18", "model.safetensors")  # where `make test` puts it


class Narrow(ResNet18):
    repository = "tests/narrow"
    revision = "a" * 40
    depths, num_blocks = (1, 1), 2

    def branch(self, width, stride):
        return [(width // 8, 3, stride)]


capsjax.register_backbone("narrow", Narrow)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    shapes = jax.eval_shape(Narrow().init, jax.random.key(0), np.zeros((1, 14, 14, 3)))["frozen"]
    arrays = {
        name: normal(0, *x.shape) / np.sqrt(x.size / x.shape[0], dtype="f")
        if x.ndim > 1
        else np.full(x.shape, name.endswith(("var", "weight")), "f")
        for name, x in shapes.items()
    }
    file = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.numpy.save_file(arrays, file)
    return file


@pytest.fixture
def photos(cli, tiny_data, tmp_path, weights, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*overrides, name="run", config="photos", file=weights):
        small = "model.backbone=narrow", "data.image_size=24", "num_steps=40", "batch_size=16"
        keys = (f"data.path={tiny_data}", *small, "model.fast=false", *overrides)
        keys += (f"model.backbone_weights={file}",) * bool(file)
        flags = (f"--config.{key}" for key in keys)
        return cli("train", f"--config={config}", f"--workdir={tmp_path / name}", *flags)

    return run


@pytest.mark.skipif(
    not (PUBLISHED.exists() or os.environ.get("CAPSJAX_REQUIRE_WEIGHTS")),
    reason="`make test` downloads ResNet-18's weights",
)
def test_resnet18_gives_timms_features():
    images = np.random.default_rng(0).random((1, 64, 96, 3), np.float32)
    model = capsjax.CapsNet(2, backbone="resnet18", primary_kernel=1, decoder=False)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    frozen = capsjax.with_pretrained_weights(model, shapes, PUBLISHED.parent)["frozen"]["backbone"]
    features = np.asarray(jax.jit(ResNet18().apply)({"frozen": frozen}, images))
    assert features.shape == (1, 2, 3, 512)
    # These are from `theirs` in benchmarks/published_features.py: each position's largest number.
    assert features.argmax(-1).ravel().tolist() == [46, 46, 154, 292, 46, 117]
    np.testing.assert_allclose(
        features.max(-1).ravel(), [2.89655, 3.1659, 3.06092, 4.13583, 2.93944, 4.47236], atol=1e-4
    )


def test_positions_are_resampled_as_pytorch_does():
    np.testing.assert_allclose(_bicubic(37), np.eye(37), atol=1e-7)
    # This is torch.nn.functional.interpolate of the same 37 numbers, in its bicubic mode.
    np.testing.assert_allclose(
        _bicubic(5) @ np.cos(np.arange(37)),
        [-1.00838, -0.408321, 0.660317, 0.986472, 0.214139],
        atol=1e-5,
    )


def test_pooling_gives_every_position_the_same_weight():
    x = normal(0, 1, 7, 2, 3)
    assert pooled(x, 4).shape == (1, 4, 2, 3)
    np.testing.assert_allclose(pooled(x, 4)[:, 0], (x[:, 0] + 0.75 * x[:, 1]) / 1.75, atol=1e-6)
    np.testing.assert_allclose(pooled(x, 4).mean(1), x.mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("backbone", "size", "network", "rule"),
    [
        ("resnet50", 23_561_152, "deep", "em"),
        ("dinov2_small", 22_056_192, "capsnet", "attention"),
        ("resnet18", 11_186_112, "matrix", "em"),
        ("resnet18", 11_186_112, "efficient", "self"),
    ],
)
def test_any_head_and_rule_fits_any_backbone(backbone, size, network, rule):
    keys = {"model.backbone": backbone, "model.name": network, "model.routing": rule}
    anatomy = dissect(build_model(capsjax.load_config("photos", keys), 3), (100, 150, 1), 3)
    assert sum(x.size for x in jax.tree.leaves(anatomy.variables["frozen"])) == size
    assert "backbone" not in anatomy.variables["params"]


def test_a_frozen_run_computes_features_once_and_stands_alone(photos, cli, weights, tmp_path):
    own = shutil.copy(weights, tmp_path / "own.safetensors")
    assert "features of 401 images" in succeeded(photos(file=own))
    assert "features of" not in succeeded(
        photos("data.split_seed=1", name="linear", config="photos:linear")
    )
    assert min(summary(tmp_path / x)["test_accuracy"] for x in ("run", "linear")) > 0.6
    assert summary(tmp_path / "run")["step_bytes"] > 0

    own.unlink()
    shutil.rmtree(tmp_path / "cache")
    succeeded(photos("num_steps=41", file=None))
    run = shutil.move(tmp_path / "run", tmp_path / "moved")
    frozen = saved_state(run)["variables"]["frozen"]["backbone"]
    assert relative_error(frozen, safetensors.numpy.load_file(weights)) == 0
    shutil.rmtree(tmp_path / "cache")
    trained = capsjax.load(run)  # which must now pass whole images through the backbone
    images, labels = analysis.load_test_images(trained)
    logged = np.loadtxt(run / "predictions.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(trained.scores(images), logged[:, 3:6], atol=1e-4)
    assert analysis.confusion_matrix(trained, images, labels).trace() == sum(logged[:, 2] == labels)
    succeeded(cli("export", run, tmp_path / "model.stablehlo"))

    (run / "checkpoints" / "frozen.msgpack").write_bytes(b"damaged")
    assert_refused(cli("evaluate", run), "damaged")


def test_a_loaded_run_takes_the_cached_features(photos, cli, tmp_path):
    succeeded(photos())
    run = capsjax.load(tmp_path / "run")
    images, labels = analysis.load_test_images(run)
    inverted = run.scores(images, invert=True)
    table = max((tmp_path / "cache").rglob("*.npy"), key=lambda file: file.stat().st_size)
    np.load(table, mmap_mode="r+")[:] = 0  # so that all the known images look alike

    run = capsjax.load(tmp_path / "run")
    assert np.ptp(run.scores(images), axis=0).max() < 1e-6
    assert analysis.confusion_matrix(run, images, labels).any(0).sum() == 1
    assert json.loads(succeeded(cli("evaluate", run.path, "--format=json")))["accuracy"] < 0.5
    np.testing.assert_array_equal(run.scores(images, invert=True), inverted)


@pytest.mark.parametrize("backbone", ["resnet18", "dinov2_small"])
def test_bfloat16_reaches_the_backbones_products(backbone):
    keys = {"model.backbone": backbone, "model.dtype": "bfloat16"}
    model, images = (
        build_model(capsjax.load_config("photos:linear", keys), 3),
        normal(0, 1, 28, 28, 3),
    )
    program = jax.jit(model.apply).lower(dissect(model, (28, 28, 3), 3).variables, images).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*-> tensor<.*x(\w+)>", program)
    assert len(products) > 20 and products.count("f32") <= 2  # which resample DINOv2's positions


def test_a_released_run_in_bfloat16_keeps_its_backbone_in_float32(photos, tmp_path):
    keys = "model.dtype=bfloat16", "model.normalise_primary=false"
    succeeded(photos(*keys, "num_steps=2"))
    file, images = tmp_path / "run" / "config.json", np.abs(normal(0, 4, 24, 24)).clip(0, 1)
    rough = capsjax.load(file.parent).frozen_features.of(capsjax.load(file.parent).pixels(images))
    stored = json.loads(file.read_text())
    del stored["model"]["backbone_dtype"]  # as that release wrote it
    file.write_text(json.dumps(stored))
    record = file.with_name("run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"first_format": 2}))
    assert "Resuming" in succeeded(photos(*keys, "num_steps=3"))
    run = capsjax.load(file.parent)
    assert run.config.model.backbone_dtype == "float32"
    assert 1e-4 < relative_error(rough, run.frozen_features.of(run.pixels(images))) < 3e-2


@pytest.mark.parametrize(
    ("blocks", "extra", "tuned"),
    [(1, "seed=0", {"layer2"}), ("all", "augment.flip=true", {"conv1", "bn1", "layer1", "layer2"})],
)
@pytest.mark.slow
def test_fine_tuning_moves_the_last_blocks_slowly(photos, weights, tmp_path, blocks, extra, tuned):
    out = succeeded(photos(f"model.fine_tune={blocks}", extra, "num_steps=1"))
    assert ("features of" in out) == (blocks == 1)
    learned = saved_state(tmp_path / "run")["variables"]["params"]["backbone"]
    assert {name.split(".")[0] for name in learned} == tuned
    assert not any("running" in name for name in learned)
    published = safetensors.numpy.load_file(weights)
    moved = max(abs(x - published[name]).max() for name, x in learned.items())
    assert moved == pytest.approx(0.02 * 3e-3, 0.01)  # Adam's first step is as large as its rate


def test_other_weights_get_features_of_their_own(photos, weights, tmp_path):
    succeeded(photos("num_steps=1"))
    arrays = safetensors.numpy.load_file(weights)
    safetensors.numpy.save_file({**arrays, "bn1.bias": arrays["bn1.bias"] + 1}, tmp_path / "other")
    assert "features of" in succeeded(photos("num_steps=1", name="b", file=tmp_path / "other"))


def test_weights_are_downloaded_once_and_a_failure_names_the_ways_out(photos, weights, monkeypatch):
    content, statuses, requests = weights.read_bytes(), [503], []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_response(statuses[-1])
            for header in (("ETag", '"1"'), ("X-Repo-Commit", "a" * 40)):
                self.send_header(*header)
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        try:
            assert_refused(photos(file=None), "Cannot download", "backbone_weights=FILE", "custom")
            assert requests.count(f"/tests/narrow/resolve/{Narrow.revision}/model.safetensors") == 1
            statuses.append(200)
            succeeded(photos("num_steps=1", file=None))
            requests.clear()
            succeeded(photos("num_steps=1", file=None, name="again"))
            assert requests == []
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("model.fine_tune=3", "has 2"),
        ("model.fine_tune=some", "number of blocks, or all"),
        ("model.standardise=true", "pixels as they are"),
        ("optimiser.backbone_rate=0.5", "unless model.fine_tune"),
        ("model.conv_channels=8", "when model.backbone is set"),
        ("model.backbone=resnet34", "resnet18, resnet50, dinov2_small"),
        ("model.backbone=resnet18", "does not have the weights of resnet18"),
    ],
)
def test_a_mistake_is_refused(photos, override, phrase):
    assert_refused(photos(override), phrase)


def test_a_file_that_is_no_weights_and_a_missing_extra_are_refused(photos, tiny_data, monkeypatch):
    assert_refused(photos(file=tiny_data), "Cannot read weights", "tests/narrow/resolve/aaaa")
    assert_refused(photos(file="nowhere"), "No such file")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert_refused(photos(file=None), "pip install huggingface_hub")


def test_a_run_goes_on_with_the_weights_that_it_began_with(photos, weights, tmp_path):
    succeeded(photos("num_steps=2"))
    arrays = safetensors.numpy.load_file(weights)
    safetensors.numpy.save_file({name: 2 * x for name, x in arrays.items()}, tmp_path / "other")
    assert_refused(photos("num_steps=3", file=tmp_path / "other"), "began with other weights")
    assert "already finished" in succeeded(
        photos("num_steps=2", file=shutil.copy(weights, tmp_path / "moved"))
    )
