"""The trainer's real step for each shipped config, on noise of the shape of its usual data."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import capsjax
from capsjax.data.dataset import Dataset
from capsjax.data.stored import ByDigest
from capsjax.runs.assemble import assemble
from capsjax.runs.planning import plan_for
from capsjax.training import devices
from capsjax.training.feed import Feed, features_last
from capsjax.training.resolving import resolve
from capsjax.training.steps import Steps, build_steps

EXAMPLES = 200  # enough for every class to reach every split


class Data(NamedTuple):
    shape: tuple[int, ...]
    labels: str = "classes"  # or "numbers", or "masks"
    floats: bool = False


DIGITS, COLOUR = Data((28, 28, 1)), Data((32, 32, 3))
# Each config, with its variants and its data.
SHIPPED = {
    "mnist": (("notebook", "official"), DIGITS),
    "affine": (("cnn",), DIGITS),
    "cifar10": ((), COLOUR),
    "cifar10_fast": (("long",), COLOUR),
    "cnn": ((), DIGITS),
    "custom": ((), COLOUR),
    "efficient": ((), DIGITS),
    "em": (("paper",), DIGITS),
    "fashion_mnist": ((), DIGITS),
    "mnist_fast": (("minute", "long", "fashion", "linear"), DIGITS),
    "multimnist": (("long", "cnn"), DIGITS),
    "objects": (("control",), DIGITS),
    "photos": (("linear",), Data((224, 224, 3))),
    "quickstart": (("plain", "cnn"), DIGITS),
    "regression": (("linear",), Data((64, 64, 3), "numbers")),
    "segmentation": (("unet", "paper"), Data((128, 128, 1), "masks")),
    "signals": (("linear",), Data((1024, 1), floats=True)),
    "smallnorb": ((), Data((48, 48, 2))),
    "spectra": (("linear",), Data((9, 9, 200), floats=True)),
    "viewpoint": (("variational", "dynamic", "cnn"), COLOUR),
    "volumes": (("control",), Data((32, 48, 32, 1), "masks", floats=True)),
}
RECIPES = {
    name + variant: data
    for name, (variants, data) in SHIPPED.items()
    for variant in ("", *(f":{x}" for x in variants))
}


def noise(data: Data) -> tuple[np.ndarray, np.ndarray]:
    rng, shape = np.random.default_rng(0), (EXAMPLES, *data.shape)
    inputs = rng.normal(size=shape) if data.floats else rng.integers(256, size=shape, dtype="u1")
    if data.labels == "masks":
        return inputs, rng.integers(2, size=shape[:-1])
    return inputs, rng.random(EXAMPLES) if data.labels == "numbers" else np.arange(EXAMPLES) % 10


def steps_of(recipe: str, overrides: Mapping[str, Any] | None = None) -> tuple[Steps, Dataset]:
    config = capsjax.load_config(recipe, overrides)
    data, task = assemble(config, plan_for(config, noise(RECIPES[recipe])))
    return build_steps(resolve(config, data, task), data, task), data


def trainer_of(recipe: str, overrides: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
    """Gives the function that the training loop calls, and its arguments. The state is shapes."""
    steps, data = steps_of(recipe, overrides)
    shape = data.preprocessing.shape
    anatomy = steps.anatomy
    if anatomy.backbone and anatomy.frozen_work and features_last(steps.config):
        frozen_part = partial(anatomy.backbone.module.apply, method="frozen_part")
        weights = anatomy.backbone.within(anatomy.variables)
        each = jax.eval_shape(frozen_part, weights, np.zeros((1, *shape), "f")).shape[1:]
        digests = np.unique(data.train.digests)
        features = ByDigest(digests, np.zeros((len(digests), *each), "f"))
        data = replace(data, train=replace(data.train, features=features))
        steps = replace(steps, fields=data.train.fields)
    feed = Feed(steps.config, data, anatomy.work, anatomy.slow_in_loops)
    step = devices.parallel(steps.train_burst, donate=True, shared=1)
    return step, (jax.eval_shape(steps.init), feed.burst(0, feed.slots), feed.resident)
