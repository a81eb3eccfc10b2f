"""Prints, as JSON, what sharding the batch over four devices does to each named case."""

import contextlib
import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import capsjax
from capsjax import layers

sys.path.append(str(Path(__file__).parent.parent))
from rules import RULES, by_function, rule_inputs
from support import Slots, normal, relative_error

BATCH = 20  # which takes the paths for large batches. A device's share of it does not.


def function(name):
    x = rule_inputs((BATCH,), children=20, dim=16)
    batch = {key: x.pop(key) for key in ("votes", "a", "gates")} | {
        "mask": normal(6, BATCH, 20) > 0
    }
    return lambda x, batch: by_function(name, x | batch, mask=batch["mask"]), x, batch


def others(weights, x):
    lengths, labels = capsjax.squash(x * weights)[:, 0, 0], x[:, 0, 0].argmax(-1)
    losses = (loss(lengths, labels) for loss in (capsjax.margin_loss, capsjax.spread_loss))
    return capsjax.coupling_coefficients(x, bias=weights, leaky=True), *losses


def not_zero(path, x):
    """A pretrained backbone and some other weights start at 0, which would hide a mistake."""
    return x if x.any() else normal(x.size, *x.shape) / 20 + path[-1].key.endswith("var")


def layer(module, *shape, batch=BATCH, masks=False, **options):
    x = {"x": normal(0, batch, *shape) / 3}
    x |= {"mask": normal(1, batch, *shape[:-1]) > 0} if masks else {}
    variables = jax.device_get(jax.jit(module.init)(jax.random.key(0), x["x"]))
    variables = jax.tree.map_with_path(not_zero, variables)

    def apply(params, x):
        keys = options | ({"mask": x["mask"]} if masks else {}) | {"rngs": jax.random.key(1)}
        return module.apply(variables | {"params": params}, x["x"], mutable="batch_stats", **keys)

    return apply, variables["params"], x


def dense(**options):
    return layers.DenseCapsules(5, 16, **options)


PAPER = capsjax.CapsNet(3, conv_channels=32, primary_types=4, decoder_widths=(8,))
ON_FEATURES = PAPER.clone(primary_kernel=1, feature_grid=2, feature_dropout=0.1, decoder=False)
CASES = {
    "others": lambda: (others, normal(0, 6, 4), normal(1, BATCH, 7, 6, 4)),
    "CapsNet": lambda: layer(PAPER, 28, 28, 1, batch=40),
    "CapsNet, internals": lambda: layer(
        PAPER.clone(normalise_primary=True, stem_channels=(4,), standardise=True),
        *(56, 56, 1),
        train=True,
        internals=True,
    ),
    **{
        f"CapsNet, on {x}": lambda x=x: layer(ON_FEATURES.clone(backbone=x), 70, 70, 3, train=True)
        for x in ("resnet18", "dinov2_small")
    },
    "few examples": lambda: layer(dense(), 24, 8, batch=4),
    "own rule": lambda: layer(dense(routing=Slots, share_weights=True), 24, 8, masks=True),
    "shared on a grid": lambda: layer(dense(share_weights=True), 3, 3, 2, 8),
    "matrices": lambda: layer(dense(routing="em", matrix=True, add_coordinates=True), 3, 3, 2, 16),
    "primary, by passes": lambda: layer(layers.PrimaryCapsules(2, 8, 3, 2, "SAME"), 32, 32, 12),
    "primary, by patches": lambda: layer(layers.PrimaryCapsules(4, 8, 3, 1), 14, 14, 1),
    "primary, by taps": lambda: layer(layers.PrimaryCapsules(4, 8, 1, 1), 6, 6, 16),
    "primary, signals": lambda: layer(layers.PrimaryCapsules(4, 8, 5), 30, 16),
    "local, volumes": lambda: layer(layers.LocalCapsules(3, 4, 3), 4, 4, 4, 2, 4),
    "up": lambda: layer(layers.UpCapsules(3, 8), 5, 5, 2, 8),
    "decoder": lambda: layer(layers.Decoder((8, 8, 1), (16,), 4), 3, 4),
}
for name in RULES:
    CASES[f"function, {name}"] = lambda name=name: function(name)
for name in (*RULES, "uniform"):
    CASES[f"dense, {name}"] = lambda x=name: layer(dense(routing=x), 24, 8)
    CASES[f"set, {name}"] = lambda x=name: layer(
        dense(routing=x, share_weights=True), 24, 8, masks=True
    )
for name in ("dynamic", "em"):
    CASES[f"conv, {name}"] = lambda x=name: layer(layers.ConvCapsules(3, 4, routing=x), 4, 4, 2, 4)
    CASES[f"local, {name}"] = lambda x=name: layer(
        layers.LocalCapsules(3, 4, routing=x), 6, 6, 2, 4
    )


def compare(apply, weights, batch):
    def both(weights, batch):
        def loss(weights, batch):
            return sum(jax.numpy.sin(y).sum() for y in jax.tree.leaves(apply(weights, batch)))

        value, gradients = jax.value_and_grad(loss, (0, 1), allow_int=True)(weights, batch)
        floats = [x for x in jax.tree.leaves(gradients) if x.dtype == np.float32]
        return value, floats

    def joined(result):  # since a gradient that should be 0 has no relative error of its own
        return result[0], np.concatenate([np.ravel(x) for x in result[1]])

    expected = joined(jax.jit(both)(weights, batch))
    for kind in (AxisType.Explicit, AxisType.Auto):
        mesh = jax.make_mesh((4,), ("batch",), (kind,))
        shardings = NamedSharding(mesh, P()), NamedSharding(mesh, P("batch"))
        explicit = kind == AxisType.Explicit
        with jax.set_mesh(mesh) if explicit else contextlib.nullcontext():
            # Given only `in_shardings`, a function is traced without any sign of the mesh.
            arguments = (
                jax.device_put((weights, batch), shardings) if explicit else (weights, batch)
            )
            program = jax.jit(both, in_shardings=shardings).lower(*arguments).compile()
            error = relative_error(joined(program(*arguments)), expected)
        moves = re.findall(r" (all-[\w-]+|collective-permute)\(", program.as_text())
        yield kind.name, {"error": error, "collectives": sorted(set(moves))}


chosen = {name: make for name, make in CASES.items() if re.search(sys.argv[1], name)}
print(json.dumps({f"{x}, {y}": z for x, make in chosen.items() for y, z in compare(*make())}))
