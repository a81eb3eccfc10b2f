"""The sums through which routing reads its votes."""

import jax
import numpy as np
import pytest
from support import normal, relative_error

from capsjax.ops.kernels.sums import repeated, stored, total


@pytest.mark.parametrize("size", [0, 1, 7, 12, 16, 24, 37, 64, 136, 277, 300])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_sum_of_any_length_and_its_transpose_equal_numpys(size, axis):
    terms, x = np.moveaxis(normal(0, size, 3, 5), 0, axis), normal(1, 3, 5)
    copies = np.moveaxis(np.broadcast_to(x, (size, 3, 5)), 0, axis)

    @jax.jit
    def both_ways(terms, x):
        sums, spread = jax.vjp(lambda terms: total(stored(terms), axis), terms)
        repeats, gather = jax.vjp(lambda x: repeated(x, axis, size), x)
        return sums, gather(terms), repeats, spread(x)

    exact = np.float64(terms).sum(axis)
    assert relative_error(both_ways(terms, x), (exact, exact, copies, copies)) < 1e-6


def test_vmap_may_take_any_axis():
    terms = normal(0, 20, 3, 5)
    sums = jax.jit(jax.vmap(lambda x: total(x, 0), 1))(terms)
    assert relative_error(sums, terms.sum(0)) < 1e-6


def test_an_export_may_leave_the_length_open():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, m, 16"), "float32")
    exported = jax.export.export(jax.jit(lambda x: total(total(x, -1), 1)))(shape)
    terms = normal(0, 2, 40, 16)
    assert relative_error(exported.call(terms), terms.sum((1, 2))) < 1e-5
