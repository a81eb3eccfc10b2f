"""Prints, as JSON, how far results on several devices are from those on one."""

import dataclasses
import json
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import capsjax
from capsjax import load_config

sys.path.append(str(Path(__file__).parent.parent))
from rules import RULES, by_function, rule_inputs
from support import TINY, Penalised, load_data, normal, relative_error, steps_for

errors = {}
mesh = jax.sharding.Mesh(np.array(jax.devices()), "devices")
shard = partial(jax.shard_map, mesh=mesh, out_specs=P("devices"))
x = rule_inputs((4,), children=20, dim=16)
batched = {key: x.pop(key) for key in ("votes", "a", "gates")}
for name in RULES:

    def poses(batched, name=name):
        return jax.tree.leaves(by_function(name, x | batched))[0]

    def with_gradient(function):
        return jax.jit(jax.value_and_grad(lambda x: function(x)[..., 0].sum()))(batched)

    alone = with_gradient(poses)
    errors[f"{name}, pmap"] = relative_error(jax.pmap(poses)(batched), poses(batched))
    sharded = with_gradient(shard(poses, in_specs=P("devices")))
    errors[f"{name}, shard_map"] = relative_error(sharded, alone)

model = capsjax.CapsNet(3, conv_channels=16, primary_types=2, decoder=False)
images = np.abs(normal(0, 40, 28, 28, 1)) / 4
variables = jax.jit(model.init)(jax.random.key(0), images)


def scores(variables, images):
    return model.apply(variables, images).scores


def gradient_of(scores):
    return jax.jit(jax.grad(lambda variables: scores(variables, images).sum()))(variables)


sharded = gradient_of(shard(scores, in_specs=(P(), P("devices"))))
errors["model, shard_map"] = relative_error(sharded, gradient_of(scores))

capsjax.register_routing("penalised", Penalised)
config = load_config(str(TINY), {"data.path": sys.argv[1], "model.routing": "penalised"})
data = load_data(config)
steps = steps_for(config, data)
state = jax.jit(steps.init)()
batch = {"images": data.train.images[:32], "labels": data.train.labels[:32]}
batch["positions"] = np.arange(32)
expected = jax.jit(dataclasses.replace(steps, axis_name=None).gradients)(state, batch)
assert expected[2]["length_loss"] > 0
for count in (2, 4):
    shares = {name: x.reshape(count, -1, *x.shape[1:]) for name, x in batch.items()}
    step = jax.pmap(steps.gradients, steps.axis_name, in_axes=(None, 0), out_axes=None)
    errors[f"gradients, {count} devices"] = relative_error(step(state, shares), expected)
print(json.dumps(errors))
