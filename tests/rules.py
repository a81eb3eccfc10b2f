"""Calls each routing function, or its loop, on one set of inputs."""

import loops
import numpy as np
from support import normal

import capsjax

# Each function, its loop, and the names of their arguments after the votes.
RULES = {
    "dynamic": (capsjax.routing, loops.dynamic, []),
    "em": (capsjax.em_routing, loops.em, ["a", "beta_u", "beta_a"]),
    "variational": (capsjax.variational_routing, loops.variational, ["a", "beta_u"]),
    "attention": (capsjax.attention_routing, loops.attention, ["prior"]),
    "inverted_attention": (capsjax.inverted_attention_routing, loops.inverted_attention, []),
    "self": (capsjax.self_routing, loops.self_routing, ["a", "gates"]),
}


def rule_inputs(batch=(), children=7, parents=3, dim=4):
    return {
        "votes": normal(0, *batch, children, parents, dim),
        "a": np.abs(np.tanh(normal(1, *batch, children))),
        "gates": normal(2, *batch, children, parents),
        "prior": normal(3, children, parents),
        "beta_u": normal(4, parents),
        "beta_a": 100 * normal(5, parents),
    }


def by_function(name, x, **options):
    function, _, names = RULES[name]
    return function(x["votes"], *(x[key] for key in names), **options)


def one_example(x, index):
    return {**x, **{key: x[key][index] for key in ("votes", "a", "gates")}}


def by_loop(name, x, *options):
    _, loop, names = RULES[name]
    x = {key: value.astype(np.float64) for key, value in x.items()}
    return loop(x["votes"], np.ones(x["gates"].shape, bool), *(x[key] for key in names), *options)
