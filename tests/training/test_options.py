"""Networks and rules own their options and defaults."""

import copy
import csv
import json

import flax.linen as nn
import jax
import numpy as np
import pytest
from support import (
    TINY,
    assert_refused,
    load_data,
    normal,
    reasons,
    resolved,
    steps_for,
    succeeded,
    tiny_arguments,
)

import capsjax
from capsjax.analysis.report import page
from capsjax.analysis.report.subject import Subject
from capsjax.config.reading import SHIPPED
from capsjax.layers import Decoder, DenseCapsules, PrimaryCapsules
from capsjax.models import NETWORKS
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model
from capsjax.tasks.losses import class_loss


class Scaled(capsjax.layers.RoutingRule):
    temperature: float = 1.0
    use_bias: bool = True

    @nn.compact
    def __call__(self, links):
        total = links.votes().mean(-3) / self.temperature
        poses = capsjax.squash(total + (self.param("bias", nn.zeros, ()) if self.use_bias else 0))
        return capsjax.Capsules(poses, (poses**2).sum(-1) ** 0.5)


class Perceptron(nn.Module):
    classes: int
    widths: tuple = (8,)
    padding: str = "its own"

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        x = images.reshape(images.shape[0], -1)
        for width in self.widths:
            x = nn.Dropout(0.1, deterministic=not train)(nn.relu(nn.Dense(width)(x)))
        return capsjax.Output(nn.softmax(nn.Dense(self.classes)(x)))


class Routed(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        parts = PrimaryCapsules(2, 4, 7, 4)(images).flatten()
        classes = DenseCapsules(self.num_classes, 4)(parts)
        drawn = Decoder(images.shape[1:], (8,))(classes, labels)
        return capsjax.Output(classes.activations, classes.poses, reconstructions=drawn)


class Bare(Perceptron):
    def __call__(self, images, labels=None, *, train=False):
        return super().__call__(images).scores


class Failing(Perceptron):
    def __call__(self, images, labels=None, *, train=False):
        return images.nothing


class Narrow(Perceptron):
    def __call__(self, images):
        return super().__call__(images)


capsjax.register_routing("scaled", Scaled)
for network in (Perceptron, Routed, Bare, Failing, Narrow):
    capsjax.register_model(network.__name__.lower(), network)


def test_layers_take_a_rule_instance_and_each_gets_its_own_parameters():
    class Two(nn.Module):
        rule: Scaled

        @nn.compact
        def __call__(self, poses):
            return DenseCapsules(2, 4, routing=self.rule)(
                DenseCapsules(3, 4, routing=self.rule)(poses)
            )

    poses = normal(0, 2, 5, 4)
    variables = Two(Scaled()).init(jax.random.key(0), poses)
    assert [set(x["rule"]) for x in variables["params"].values()] == [{"bias"}] * 2
    warm, cold = (Two(Scaled(x)).apply(variables, poses).activations for x in (1.0, 0.1))
    assert (cold > warm).all()


@pytest.mark.slow
def test_a_rules_option_is_swept_and_stored_with_its_other_defaults(cli, tiny_data, tmp_path):
    flags = tiny_arguments(tiny_data, tmp_path, "model.routing=scaled", "num_steps=20")[1:]
    key = "model.routing_options.temperature"
    out = succeeded(cli("sweep", *flags, f"--vary={key}=1e6,0.1", "--seeds=1"))
    assert "capsnet, scaled routing" in out
    assert next(csv.DictReader((tmp_path / "results.csv").open()))["variant"] == f"{key}=0.1"
    run = capsjax.load(tmp_path / f"{key}=0.1+seed=0")
    assert run.config.model.routing_options.to_dict() == {"temperature": 0.1}
    assert run.config.model.routing_bias is True
    assert run.anatomy.rule.temperature == 0.1
    assert "bias" in run.variables["params"]["classes"]["rule"]  # the rule's own default holds


def test_a_rule_that_is_registered_again_takes_effect():
    class Unbiased(Scaled):
        use_bias: bool = False

    model, counts = capsjax.CapsNet(2, conv_channels=2, primary_types=1, routing="edited"), []
    for rule in (Scaled, Unbiased):
        capsjax.register_routing("edited", rule)
        counts.append(dissect(model, (20, 20, 1), 2).parameters)
    assert counts[0] == counts[1] + 1


def test_a_network_with_scores_alone_trains_and_is_reported(train, tmp_path):
    out = succeeded(train("model.name=perceptron", "model.options.widths=16x12"))
    assert "perceptron, with no routing, under the margin loss" in out
    stored = json.loads((tmp_path / "run" / "config.json").read_text())["model"]["options"]
    assert stored == {"widths": [16, 12], "padding": "its own"}
    run = capsjax.load(tmp_path / "run")
    assert run.model.widths == (16, 12) and run.summary["test_accuracy"] > 0.85
    findings = page.measure(Subject(run, None, None, [0], 4))
    shown = {name for name, x in findings.items() if "why" not in x} | {"mistakes"}
    assert shown == {
        "curves",
        "confusion",
        "thresholds",
        "reliability",
        "saliency",
        "mistakes",
        "equivariance",
        "scrambling",
    }
    assert_refused(train("model.name=perceptron"), "model.options.widths was (16, 12)")


@pytest.mark.slow
def test_a_network_of_our_layers_gets_the_whole_report(tiny_data):
    run = capsjax.train(TINY, data=tiny_data, overrides={"model.name": "routed", "num_steps": 8})
    subject = Subject(run, None, None, [0], 4)
    vars(subject)["untrained"] = run  # which spares a compilation
    text = page.render(subject, page.measure(subject))
    assert list(reasons(text)) == ["attacks"]  # which need more than 4 images
    assert "routed, dynamic routing with 3 iterations" in text


def test_options_reach_built_in_fields_from_a_file_even_after_a_copy():
    config = copy.deepcopy(capsjax.load_config("custom", {"model.routing": "em"}))
    config.model.options.conv_channels = 5
    config.model.routing_options.update(variance_floor=0.5, num_iterations=2)
    model = build_model(capsjax.load_config(config), 3)
    assert (model.conv_channels, model.routing.variance_floor, model.routing.num_iterations) == (
        5,
        0.5,
        2,
    )
    other = capsjax.load_config(config, {"model.name": "cnn"})
    assert not other.model.options and not other.model.routing_options


@pytest.mark.parametrize("file", sorted(SHIPPED.glob("*.py")), ids=lambda file: file.stem)
def test_the_name_alone_gives_a_network_on_every_shipped_config(file, tmp_path):
    base = capsjax.load_config(file, {"data.path": tmp_path / "x.npz"})
    shapes = {"cifar10": (32, 32, 3), "smallnorb": (48, 48, 2), "signals": (64, 1)}
    shapes["volumes"] = 20, 20, 20, 1
    images = (50 * abs(normal(0, 40, *shapes.get(file.stem, (28, 28, 1))))).astype(np.uint8)
    segments = file.stem == "segmentation"
    labels = np.uint8(images[..., 0] > 30) if segments else np.arange(40) % 2
    np.savez(base.data.path, x=images, y=labels)
    data = load_data(base)
    names = {name for name in NETWORKS.built_in if (name in ("segcaps", "unet")) == segments}
    for name in names - ({"objects", "positions"} if file.stem == "regression" else set()):
        config = resolved(capsjax.load_config(base, {"model.name": name}), data)  # which traces it
        assert config.model.name == name


def test_another_network_gets_its_own_defaults_and_keeps_what_the_file_chose(tiny_data):
    def model(spec, name, **more):
        config = capsjax.load_config(spec, {"model.name": name, "data.path": tiny_data, **more})
        return steps_for(config, load_data(config)).model

    matrix = model("mnist", "matrix")
    assert (type(matrix.routing).__name__, matrix.conv_channels) == ("EM", 64)
    assert (model("custom", "deep").primary_kernel, model("custom", "deep").primary_types) == (1, 8)
    assert type(model("em", "capsnet").routing).__name__ == "Dynamic"
    assert model("multimnist", "linear").block_channels == (32, 64, 96, 128)


def config_with(**keys):
    config = capsjax.default_config()
    for key, value in keys.items():
        group, name = key.split("__")
        config[group][name] = value
    return capsjax.load_config(config)


@pytest.mark.parametrize("name", NETWORKS.built_in)
def test_a_file_and_a_flag_both_give_the_classs_own_defaults(name):
    by_flag = capsjax.load_config(capsjax.default_config(), {"model.name": name})
    assert config_with(model__name=name) == by_flag
    model, own = build_model(by_flag, 10), NETWORKS.find(name)()
    shapes = [dissect(x, (32, 32, 1), 10).variables for x in (model, own)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"model__name": "deep", "model__backbone": "resnet19"}, "no backbone named 'resnet19'"),
        ({"model__name": "deep", "model__conv_channels": 8}, "no effect on model deep"),
        ({"model__routing": "self", "model__num_iterations": 2}, "no effect on self routing"),
        ({"model__fine_tune": 2}, "without a pretrained backbone"),
        ({"loss__spread_end": 0.5}, "no effect on the margin loss"),
        ({"schedule__decay_rate": 0.5}, "unless schedule.name is exponential"),
    ],
)
def test_a_files_key_that_nothing_takes_is_an_error(keys, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        config_with(**keys)


def test_a_confidently_wrong_sigmoid_still_has_a_gradient():
    config = capsjax.default_config()
    config.model.loss = "binary_cross_entropy"

    def loss(logits):
        output = capsjax.Output(nn.sigmoid(logits), logits=logits)
        return class_loss(output, np.array([[False, True]]), 0, config).sum()

    assert jax.grad(loss)(np.float32([[200, -200]])).tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        ("model.options.width=3", "no option width in model capsnet"),
        ("model.options.conv_channels=0", "1 or more"),
        ("model.options.conv_channels=4 model.conv_channels=5", "given twice"),
        ("model.routing_options.temperature=2", "no option temperature in dynamic routing"),
        ("model.routing=scaled model.routing_options.temperature=hot", "a number"),
        ("model.name=cnn model.routing_options.leaky=true", "no effect on model cnn"),
        ("model.name=perceptron model.padding=SAME", "under model.options"),
        ("model.name=unheard", "--import MODULE"),
        ("model.name=bare", "capsjax.Output(scores)"),
        ("model.name=failing", "Cannot build Failing, line"),
        ("model.name=narrow", "labels=None"),
    ],
)
def test_mistakes_get_a_short_error(train, overrides, phrase):
    assert_refused(train(*overrides.split()), phrase)
