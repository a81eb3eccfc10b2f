import jax
import numpy as np
import pytest

import capsjax
from capsjax.ops.losses import reconstruction_loss

LENGTHS = np.array([[0.95, 0.05, 0.1], [0.5, 0.6, 0.0]])


def test_margin_loss_is_equation_4_for_each_example():
    expected = [0, 0.4**2 + 0.5 * 0.5**2]
    np.testing.assert_allclose(capsjax.margin_loss(LENGTHS, np.array([0, 0])), expected, atol=1e-6)


def test_margins_and_weight_are_options():
    loss = capsjax.margin_loss(LENGTHS[1], 0, m_plus=0.8, m_minus=0.2, absent_weight=2)
    assert loss == pytest.approx(0.3**2 + 2 * 0.4**2)


def test_targets_of_the_same_rank_are_multi_hot():
    loss = capsjax.margin_loss(LENGTHS, np.array([[1, 0, 0], [1, 1, 0]]))
    np.testing.assert_allclose(loss, [0, 0.4**2 + 0.3**2], atol=1e-6)


def test_targets_of_another_shape_are_refused():
    with pytest.raises(capsjax.CapsjaxError, match="integer labels"):
        capsjax.margin_loss(LENGTHS, np.array([[0], [1]]))


@pytest.mark.parametrize("loss", [capsjax.margin_loss, capsjax.spread_loss])
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused_or_under_jit_gives_nan(loss, label):
    with pytest.raises(capsjax.CapsjaxError, match=f"label {label} is out of range"):
        loss(LENGTHS, np.array([0, label]))
    assert np.isnan(jax.jit(loss)(LENGTHS, np.array([0, label]))).tolist() == [False, True]


def test_reconstruction_error_is_a_sum_over_pixels_not_a_mean():
    error = reconstruction_loss(np.full((2, 28, 28, 1), 0.5), np.zeros((2, 28, 28, 1)))
    np.testing.assert_allclose(error, [784 / 4] * 2)


def test_spread_loss_sums_over_the_wrong_classes():
    loss = capsjax.spread_loss(LENGTHS, np.array([0, 0]), margin=0.6)
    np.testing.assert_allclose(loss, [0, 0.7**2 + 0.1**2], atol=1e-6)
