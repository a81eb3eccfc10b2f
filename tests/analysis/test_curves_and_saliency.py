import flax.linen as nn
import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from support import TINY

import capsjax
from capsjax import analysis
from capsjax.analysis.thresholds import Curve


def test_curves_agree_with_the_figures_and_pass_through_the_predictions(tiny_run):
    run = capsjax.load(tiny_run)
    images, labels = analysis.load_test_images(run)
    labels = np.where(np.arange(len(labels)) % 5, labels, 0)  # so that no curve is perfect
    classes = list(run.evaluate(images, labels)["classes"].values())
    both = (
        analysis.roc_curves(run, images, labels),
        analysis.precision_recall_curves(run, images, labels),
    )
    for own, roc, other in zip(classes, *both, strict=True):
        assert roc.area == pytest.approx(own["auc"], abs=1e-3) and roc.area < 1
        assert roc.chosen == pytest.approx((1 - own["specificity"], own["recall"]))
        assert other.chosen == pytest.approx((own["recall"], own["precision"]))
        assert other.area == pytest.approx(-np.diff(other.x) @ other.y[:-1])
    legend = analysis.plot_roc_curves(both[0], ["_a", "b", "c"]).legends[0]
    assert legend.texts[0].get_text() == f"_a: {both[0][0].area:.4f}"
    with pytest.raises(analysis.NotApplicable):
        analysis.roc_curves(run, images[:3], [0, 0, 0])


def test_saliency_finds_the_only_pixels_that_a_network_reads():
    class Corner(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, images, labels=None, *, train=False):
            logits = nn.Dense(self.num_classes)(images[:, :2, -2:].mean((1, 2)) - 0.5)
            return capsjax.Output(nn.softmax(logits), logits=logits)

    capsjax.register_model("corner", Corner)
    labels, images = np.arange(60) % 2, np.random.default_rng(0).uniform(0.4, 0.6, (60, 14, 14))
    images[:, :2, -2:] = labels[:, None, None]
    overrides = {"model.name": "corner", "learning_rate": 0.3, "augment.shift": 0}
    run = capsjax.train(TINY, data=(images, labels), overrides=overrides)
    result, chosen = (analysis.saliency(run, images[:2], label) for label in (None, "1"))
    assert chosen.explained.tolist() == [1, 1] and chosen.predictions.tolist() == [0, 1]
    np.testing.assert_allclose(chosen.maps, result.maps * [[[-1]], [[1]]])
    assert result.predictions.tolist() == [0, 1]
    assert (result.maps[:, :2, -2:] > 0.1).all()
    assert abs(result.maps[:, 5:]).max() == abs(result.maps[:, :, :-5]).max() == 0


def test_a_reliability_plot_has_scikit_learns_bins(tiny_run):
    run = capsjax.load(tiny_run)
    images, labels = analysis.load_test_images(run)
    result, said = analysis.reliability(run, images, labels), run.probabilities(images)
    expected = calibration_curve(
        said.argmax(1) == labels, said.max(1), n_bins=5, strategy="uniform"
    )
    np.testing.assert_allclose((result.happened, result.said), expected)
    assert result.counts.sum() == 101


@pytest.mark.parametrize(("miss", "zoomed"), [(0.01, True), (0.3, False)])
def test_curves_that_crowd_a_corner_are_zoomed_in_on(miss, zoomed):
    curve = Curve(0, np.array([0, miss, 1]), np.array([0, 1 - miss, 1]), 0.9, (miss, 1 - miss))
    axes = analysis.plot_roc_curves([curve], ["a"]).axes[0]
    assert ("zoomed" in axes.get_title()) == zoomed
    assert miss < axes.get_xlim()[1] < 4 * miss and 1 - 4 * miss < axes.get_ylim()[0] < 1 - miss
