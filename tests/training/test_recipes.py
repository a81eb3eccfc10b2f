"""The recipes for the paper's other data, on small stand-ins, and the fast network's parts."""

import json
import re
import shutil

import jax
import numpy as np
import optax
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from support import ROOT, normal, relative_error, saved_state, succeeded, summary

import capsjax
from benchmarks.recipes import SHIPPED
from capsjax import analysis, load_config
from capsjax.training.optimiser import build_optimiser

SMALL = "conv_channels=4", "primary_types=2", "primary_stride=6", "num_iterations=1"


def prepare_stand_in(name, folder, monkeypatch):
    """TFDS's own builder and features, with noise for images. Class n has a bar at height n."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(folder))
    builder = tfds.builder(name, data_dir=folder, file_format="array_record")
    features, rng = builder.info.features, np.random.default_rng(0)
    label = builder.info.supervised_keys[1]
    classes = features[label].num_classes

    def examples(count):
        for index in range(count):
            example = {key: "" if key == "id" else 0 for key in features}
            for key in {"image", "image2"} & set(features):
                pixels = rng.integers(64, size=features[key].shape, dtype=np.uint8)
                row = round(len(pixels) * (0.3 + 0.4 * (index % classes) / classes))
                pixels[row : row + len(pixels) // 32] = 255 if key == "image" else 128
                example[key] = Image.fromarray(pixels.squeeze())
            yield index, {**example, label: index % classes}

    splits = {"train": examples(40), "test": examples(10)}
    monkeypatch.setattr(type(builder), "_split_generators", lambda self, manager: splits)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


@pytest.mark.parametrize(
    ("name", "shape", "whole", "classes"),
    [("cifar10", (24, 24, 3), 32, 10), ("smallnorb", (32, 32, 2), 48, 5)],
)
@pytest.mark.slow
def test_trains_on_a_stand_in_and_predicts_from_the_middle(
    name, shape, whole, classes, cli, tmp_path, monkeypatch
):
    prepare_stand_in(name, tmp_path / "tfds", monkeypatch)
    flags = [f"--config.model.{x}" for x in SMALL] + ["--config.batch_size=8"]
    succeeded(
        cli(
            "train",
            f"--config={name}",
            *flags,
            "--config.num_steps=2",
            "--workdir",
            tmp_path / "run",
        )
    )
    run = capsjax.load(tmp_path / "run")
    assert (run.image_shape, len(run.class_names)) == (shape, classes)
    images = analysis.load_test_images(run).images
    assert len(images) == 10 and images[..., 0].max() > 160
    assert (images[..., 1].max() <= 128) == (name == "smallnorb")  # the second camera

    rim = (whole - shape[0]) // 2
    framed = np.pad(images, ((0, 0), (rim, rim), (rim, rim), (0, 0)), constant_values=255)
    np.testing.assert_array_equal(run.preprocess(framed), run.preprocess(images))
    even = images // 2 * 2  # standardising undoes brightness and contrast
    assert relative_error(run.capsules(even // 2 + 100), run.capsules(even)) < 0.05


@pytest.mark.slow
def test_affine_reports_both_accuracies_and_scores_other_data(train, cli, tiny_data, tmp_path):
    out = succeeded(train("scene.name=affine", "scene.side=18", "scene.rotate=90", "num_steps=200"))
    run, result = tmp_path / "run", summary(tmp_path / "run")
    assert result["undistorted_test_accuracy"] > result["test_accuracy"] + 0.05
    assert f"{result['undistorted_test_accuracy']:.2%}" in out
    images, labels = analysis.load_test_images(capsjax.load(run))
    np.savez(tmp_path / "ready.npz", images=images, labels=labels)
    for data in (shutil.copy(tiny_data, tmp_path), tmp_path / "ready.npz"):
        out = succeeded(cli("evaluate", run, "--data", data, "--format=json"))
        assert json.loads(out)["accuracy"] == result["test_accuracy"]


@pytest.mark.parametrize("model", ["deep", "linear"])
def test_the_fast_recipe_learns_and_resumes_exactly(model, cli, tiny_data, tmp_path):
    flags = f"data.path={tiny_data}", "data.image_size=14", f"model.name={model}", "batch_size=16"
    flags += "model.block_channels=8,8", "model.block_kernels=3,3", "model.block_strides=2,1"
    flags += "num_steps=80", "checkpoint_every_steps=40", "learning_rate=2e-2"
    flags += (f"optimiser.average_fraction={0.75 if model == 'deep' else 0}",)
    command = (
        "train",
        "--config=mnist_fast",
        *(f"--config.{x}" for x in flags),
        "--workdir",
        tmp_path,
    )
    succeeded(cli(*command))
    assert summary(tmp_path)["test_accuracy"] > 0.9
    whole = saved_state(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints" / "80")
    (tmp_path / "summary.json").unlink()
    assert "Resuming from step 40" in succeeded(cli(*command))
    assert relative_error(saved_state(tmp_path), whole) == 0


@pytest.mark.parametrize("name", ["adam", "muon"])
def test_weight_decay_and_muon_touch_convolutions_alone(name):
    settings = {"schedule.name": "constant", "optimiser.name": name, "optimiser.weight_decay": "2"}
    optimiser = build_optimiser(load_config("quickstart", settings | {"learning_rate": "0.1"}))
    arrays = {"kernel": normal(0, 3, 3, 4, 6), "weights": normal(1, 3, 3, 4, 6)}
    params = {"conv": arrays, "dense": {"kernel": normal(2, 4, 6)}}
    gradients = jax.tree.map(lambda x: x * np.geomspace(1, 10, 6, dtype=np.float32), params)
    updates = jax.jit(optimiser.update)(gradients, optimiser.init(params), params)[0]
    step = updates["conv"].pop("kernel") + 0.1 * 2 * arrays.pop("kernel")
    sizes = np.concatenate([abs(x).ravel() for x in jax.tree.leaves(updates)])
    assert np.ptp(sizes) < 1e-4  # Adam's first step is the gradient's sign
    if name == "adam":
        np.testing.assert_allclose(abs(step), 0.1, rtol=1e-3)
    else:  # near an orthogonal matrix, times 0.2 √(rows)
        singular = np.linalg.svd(step.reshape(36, 6), compute_uv=False) / (0.1 * 0.2 * 6)
        assert singular.min() > 0.6 and singular.max() < 1.3


def descend(settings, gradients, start, state=None):
    """Gives the weights before the first step and after each, and the optimiser's last state."""
    optimiser = build_optimiser(load_config("quickstart", settings))

    def step(carry, gradient):
        updates, state = optimiser.update({"w": gradient}, carry[1], carry[0])
        return (params := optax.apply_updates(carry[0], updates), state), params["w"]

    params = {"w": start}
    (_, state), weights = jax.lax.scan(step, (params, state or optimiser.init(params)), gradients)
    return np.concatenate([start[None], weights]), state


@pytest.mark.parametrize(("steps", "first", "last"), [(400, 200, 350), (20, 10, 15), (1, 0, 0)])
def test_averaging_ends_at_the_mean_of_the_weights_and_holds_them_there(steps, first, last):
    def path(share):
        settings = {"num_steps": steps, "optimiser.average_fraction": share}
        return descend(settings, normal(1, steps, 3), normal(0, 3))[0]

    plain, averaged = path(0), path(0.5)
    np.testing.assert_allclose(averaged[: last + 1], plain[: last + 1], atol=1e-6)
    assert abs(averaged[last + 1 :] - plain[first : last + 1].mean(0)).max() < 1e-5


@pytest.mark.parametrize(("done", "steps"), [(150, 160), (150, 300), (300, 320), (400, 600)])
def test_averaging_ends_on_the_path_of_the_weights_when_the_length_changes(done, steps):
    # The weight starts far from the zeros of the mean, and falls by at most 0.01 in each step.
    keys = {"learning_rate": 0.01, "optimiser.average_fraction": 0.5}
    gradients = np.ones(steps, np.float32)
    before, state = descend(keys | {"num_steps": 400}, gradients[:done], np.float32(100))
    after, _ = descend(keys | {"num_steps": steps}, gradients[done:], before[-1], state)
    assert 100 - 0.01 * steps < after[-1] < 100


def test_muon_has_the_updates_and_the_state_of_optaxs():
    """Released runs hold that state."""
    keys = {"schedule.name": "constant", "optimiser.name": "muon", "optimiser.weight_decay": "0.5"}
    ours = build_optimiser(load_config("quickstart", keys | {"learning_rate": "0.1"}))
    shapes = {"tall": (9, 9, 8, 32), "like": (3, 3, 8, 16), "wide": (3, 3, 1, 16), "dense": (4, 6)}
    params = {name: {"kernel": normal(0, *shape)} for name, shape in shapes.items()}
    matrix = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    theirs = optax.contrib.muon(
        optax.constant_schedule(0.1),
        weight_decay=0.5,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=jax.tree.map(
            lambda x: matrix if x.ndim == 4 else None, params
        ),
    )

    def two_steps(optimiser):
        state = optimiser.init(params)
        for seed in (1, 2):  # the gradients' singular values span five decades
            gradients = jax.tree.map(
                lambda x, seed=seed: (
                    normal(seed, *x.shape) * np.logspace(0, -5, x.shape[-1], dtype="f")
                ),
                params,
            )
            updates, state = optimiser.update(gradients, state, params)
        return updates, state

    found, expected = (jax.jit(two_steps, static_argnums=0)(x) for x in (ours, theirs))
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert relative_error(found, expected) < 1e-4


def test_the_benchmarks_know_every_shipped_config():
    for file in (ROOT / "configs").glob("*.py"):
        tests = "".join(re.findall(r"variant (?:==|not in) (.*):", file.read_text()))
        variants = set(re.findall(r'"(\w+)"', tests)) - {"em"}  # viewpoint's default
        assert set(SHIPPED[file.stem][0]) == variants
