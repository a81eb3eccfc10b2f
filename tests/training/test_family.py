"""Other rules and networks under the same trainer."""

import json
import re

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import (
    PROGRAMS,
    ROOT,
    assert_refused,
    digits,
    finish,
    load_path,
    metrics,
    relative_error,
    saved_state,
    start,
    steps_for,
    succeeded,
    summary,
    tiny_arguments,
)

import capsjax
from capsjax import load_config
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model
from capsjax.models.output import Output
from capsjax.tasks.losses import all_losses

CASES = {
    "efficient": "model.name=efficient model.routing=attention",
    "own": "model.routing=cosine model.backbone=small",
    "network": "model.name=two_layers model.options.types=2",
}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """The manual's own rule, backbone and network, as the files that it describes."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S)
    files = [
        tmp_path_factory.mktemp("own") / name
        for name in ("my_rule.py", "my_backbone.py", "my_net.py")
    ]
    for file, code in zip(files, blocks, strict=False):
        file.write_text(code)
    return [f"--import={file}" for file in files]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_resumes_on_two_devices_as_on_one_then_loads_and_exports(
    case, own, cli, train, tiny_data, tmp_path
):
    flags = [*own, *CASES[case].split(), "num_steps=6", "schedule.name=constant"]
    flags += ["learning_rate=1e-4", "log_every_steps=1"]
    one, two = tmp_path / "run", tmp_path / "two"
    succeeded(train(*flags))
    arguments = tiny_arguments(tiny_data, two, *flags)
    succeeded(finish(start(PROGRAMS / "in_two_parts.py", *arguments, devices=2)))
    assert (summary(two)["devices"], summary(two)["resumed_from_step"]) == (2, 3)
    losses = [np.array([line["loss"] for line in metrics(run)]) for run in (two, one)]
    np.testing.assert_allclose(*losses, rtol=1e-3)
    stats = [saved_state(run)["variables"]["batch_stats"] for run in (two, one)]
    assert relative_error(*stats) < 1e-3

    images = digits((0, 1, 2), 3)[0]
    np.save(tmp_path / "x.npy", images)
    run = capsjax.load(two)
    printed = json.loads(succeeded(cli("predict", two, tmp_path / "x.npy", "--format=json")))
    assert [x["class"] for x in printed] == [run.class_names[i] for i in run.predict(images)]
    succeeded(cli("export", two, tmp_path / "model"))
    exported = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    assert relative_error(exported.call(run.preprocess(images)), run.scores(images)) < 1e-4


@pytest.mark.slow
def test_an_own_rule_learns_and_a_new_process_must_import_it(own, train, tmp_path):
    succeeded(train(own[0], "model.routing=cosine"))
    run = tmp_path / "run"
    assert summary(run)["test_accuracy"] > 0.85
    assert saved_state(run)["variables"]["params"]["classes"]["rule"]["sharpness"] != 1
    assert_refused(finish(start("-m", "capsjax", "evaluate", run)), "'cosine'", "--import")


@pytest.mark.parametrize(
    ("overrides", "name", "first", "last"),
    [
        ({"routing": "attention"}, "margin_loss", 0.3**2 + 0.1**2 / 2, None),
        ({"routing": "em"}, "spread_loss", 0, 0.5**2),
        ({"routing": "self"}, "cross_entropy_loss", -np.log(0.75), None),
        ({"routing": "inverted_attention"}, "cross_entropy_loss", -np.log(0.75), None),
        ({"name": "cnn"}, "cross_entropy_loss", -np.log(0.75), None),
        ({"routing": "self", "loss": "spread"}, "spread_loss", 0, 0.5**2),
    ],
)
def test_a_rule_brings_its_loss_unless_overridden(tiny_data, overrides, name, first, last):
    config = load_config("mnist", {"model": overrides})
    steps = steps_for(config, load_path(tiny_data))
    output, batch = Output(np.array([[0.6, 0.2]])), {"labels": np.array([0])}
    for step, expected in ((0, first), (10**6, last or first)):
        values = all_losses(steps.task, output, {}, batch, step, steps.config)
        assert values["loss"] == values[name] == pytest.approx(expected, abs=1e-6)


def test_efficient_capsnet_has_its_papers_size():
    config = load_config("efficient", {"loss.reconstruction_weight": "0"})
    model = build_model(config, 10)
    params = dissect(model, (28, 28, 1), 10).variables["params"]
    assert params["depthwise_kernel"].shape == (9, 9, 128)
    assert sum(x.size for x in jax.tree.leaves(params)) == pytest.approx(162_000, abs=1000)


def test_the_automatic_length_comes_from_the_layers_sizes_alone():
    """So no backend and no version of JAX can change it."""
    cnn = dissect(build_model(load_config("cnn"), 10), (28, 28, 1), 10)
    assert cnn.work == 28**2 * 25 * 32 + 14**2 * 800 * 64 + 4 * 454_922

    class Own(nn.Module):
        @nn.compact
        def __call__(self, images, labels=None, *, train=False):
            return Output(nn.Conv(10, (5, 5), use_bias=False)(images).mean((1, 2)))

    assert dissect(Own(), (28, 28, 1), 10).work == 28**2 * 250 + 4 * 250


class GivesCapsules(nn.Module):
    @nn.compact
    def __call__(self, images):
        return capsjax.layers.PrimaryCapsules(2, 4, 3)(images)


capsjax.register_backbone("gives_capsules", GivesCapsules)


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        ("model.routing=EM", "inverted_attention"),
        ("model.backbone=unheard", "--import MODULE"),
        ("model.backbone=gives_capsules", "must return one array"),
        ("--import=unheard", "No module named 'unheard'"),
        ("model.routing=self model.num_iterations=2", "no effect on self routing"),
        ("model.routing=em loss.m_plus=0.8", "no effect on the spread loss"),
        ("model.name=cnn model.routing=em", "no effect on model cnn"),
        ("model.name=matrix", "17x17"),
    ],
)
def test_mistakes_get_a_short_error(train, overrides, phrase):
    assert_refused(train(*overrides.split()), phrase)
