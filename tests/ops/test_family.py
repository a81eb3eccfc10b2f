"""What holds for every routing function."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from rules import RULES, by_function, by_loop, one_example, rule_inputs
from support import relative_error

import capsjax

each_rule = pytest.mark.parametrize("name", RULES)


@pytest.mark.parametrize("name", [x for x in RULES if x != "dynamic"])
def test_matches_a_float64_loop_on_each_example_of_any_leading_axes(name):
    x = rule_inputs((2, 3))
    result = jax.jit(lambda x: by_function(name, x, return_couplings=True))(x)
    for index in np.ndindex(2, 3):
        actual = [leaf[index] for leaf in jax.tree.leaves(result)]
        assert relative_error(actual, by_loop(name, one_example(x, index))) < 1e-4


@pytest.mark.parametrize("iterations", [1, 4])
def test_options_reach_the_iterating_rules(iterations):
    x, options = rule_inputs(children=20), {"num_iterations": iterations, "return_couplings": True}
    em = by_function("em", x, cost_scale=30.0, variance_floor=0.1, **options)
    assert relative_error(em, by_loop("em", x, iterations, 30.0, 0.1)) < 1e-4
    assert (
        relative_error(
            by_function("variational", x, **options), by_loop("variational", x, iterations)
        )
        < 1e-4
    )
    inverted = by_function("inverted_attention", x, **options)
    assert relative_error(inverted, by_loop("inverted_attention", x, iterations)) < 1e-4


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] if x == "variational" else []) for x in RULES]
)
def test_first_and_second_derivatives_match_finite_differences(name):
    with jax.enable_x64():
        x = {key: jnp.asarray(value, jnp.float64) for key, value in rule_inputs((2,)).items()}
        check_grads(jax.jit(lambda x: by_function(name, x)), (x,), 2, ["fwd", "rev"], eps=1e-6)


@each_rule
@pytest.mark.parametrize(("children", "parents"), [(7, 3), (1, 3), (7, 1)])
def test_values_and_gradients_are_finite_in_the_corners(name, children, parents):
    @jax.jit
    @jax.value_and_grad
    def total(x):
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(by_function(name, x)))

    x = rule_inputs((), children, parents)
    changes = [{"votes": x["votes"] * scale} for scale in (1, 0, 1e-20, 1e4, 1e8)]
    changes += [{"votes": x["votes"][:1].repeat(children, 0) * scale} for scale in (1, 1e8)]
    changes += [{"a": x["a"] * 0}, {"a": x["a"] * 1e-30}, {"gates": x["gates"] * 1e4}]
    changes += [{"a": x["a"] * 0, "votes": x["votes"] * 1e8}]
    for change in changes:
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(total(x | change))), change


@each_rule
def test_the_order_of_the_children_changes_nothing(name):
    x, order = rule_inputs(), np.random.default_rng(0).permutation(7)
    shuffled = one_example(x, order) | {"prior": x["prior"][order]}
    function = jax.jit(lambda x: by_function(name, x))
    assert relative_error(function(shuffled), function(x)) < 1e-4


@pytest.mark.parametrize("name", ["em", "variational", "inverted_attention"])
def test_iterates_in_a_loop(name):
    programs = [jax.make_jaxpr(partial(by_function, name, num_iterations=n)) for n in (3, 9)]
    assert len({len(str(program(rule_inputs()))) for program in programs}) == 1


@each_rule
def test_a_second_call_without_jit_compiles_nothing(name):
    x = jax.device_put(rule_inputs((2,)))
    first = by_function(name, x)
    with jax.no_tracing():
        assert relative_error(by_function(name, x), first) == 0


@pytest.mark.parametrize(
    ("name", "key", "phrase"),
    [("em", "a", "children"), ("em", "beta_u", "parents"), ("self", "gates", "children, parents")],
)
def test_an_argument_of_the_wrong_shape_is_named(name, key, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        by_function(name, rule_inputs() | {key: np.ones(5)})
