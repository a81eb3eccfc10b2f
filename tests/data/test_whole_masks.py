"""Windows over whole pictures, and the measured of whole masks, with no network."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, spatial
from sklearn import metrics
from support import assessed, normal, scored

from capsjax.data.formats.masks import IGNORED
from capsjax.data.resampling import resampled, resampled_slabs
from capsjax.runs.sliding import Whole, slide
from capsjax.tasks.classification import Classification
from capsjax.tasks.mask_metrics import compare
from capsjax.tasks.regression import Regression


@pytest.mark.parametrize("size", [(40, 31), (5, 30), (13, 4)])
def test_resampling_is_pillows_whole_or_in_slabs(size):
    x = normal(0, 13, 11, 1)
    expected = Image.fromarray(x[..., 0]).resize(size[::-1], Image.BILINEAR)
    in_slabs = np.concatenate(list(resampled_slabs(np.split(x, [1, 2, 8]), (13, 11), size)))
    for ours in (resampled(x, size), in_slabs):
        np.testing.assert_allclose(ours[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("window", "sizes"),
    [((8, 6), [(30, 19), (8, 6), (5, 20), (9, 3)]), ((4, 6, 4), [(11, 7, 9), (3, 6, 5)])],
)
def test_windows_that_copy_their_input_give_back_each_picture(window, sizes):
    pictures = [normal(n, *size, 2) for n, size in enumerate(sizes)]
    wholes = (Whole(x, x.shape[:-1]) for x in pictures)
    for slabs, picture in zip(slide(wholes, window, lambda x, _: x, 5), pictures, strict=True):
        np.testing.assert_allclose(np.concatenate(list(slabs)), picture, atol=1e-5)


def test_a_windows_edge_counts_for_little():
    def wrong_at_the_top(windows, _):
        return np.where(np.arange(16)[:, None, None] == 0, 1, windows)

    (slabs,) = (
        list(x)
        for x in slide([Whole(np.zeros((64, 16, 1)), (64, 16))], (16, 16), wrong_at_the_top, 4)
    )
    assert np.concatenate(slabs)[1:].max() < 0.01


@pytest.mark.parametrize("size", [(16, 16), (1600, 160)], ids=["enlarged", "in windows"])
def test_many_classes_never_lie_in_memory_at_full_size(size, monkeypatch):
    monkeypatch.setattr("capsjax.data.resampling.SLAB_VALUES", 10**5)
    whole = Whole(np.zeros((*size, 1), "u1"), (1600, 160))
    resampled(normal(0, 2, 2, 1), (3, 3))  # which imports SciPy
    tracemalloc.start()
    pictures = slide([whole], (16, 16), lambda x, _: np.ones((len(x), 16, 16, 40), "f"), 8)
    rows = sum(len(slab) for slabs in pictures for slab in slabs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 1600 and peak < 1600 * 160 * 40 * 4 / 10


def test_the_metrics_agree_with_scikit_learn_and_with_all_pairs_of_distances():
    logits = ndimage.gaussian_filter(40 * normal(0, 12, 14, 10, 3), (2, 2, 2, 0))
    spacing = (1, 2.5, 0.7)
    mask = logits.argmax(-1).astype("u1")
    scores = np.exp(logits + ndimage.gaussian_filter(20 * normal(1, *logits.shape), (2, 2, 2, 0)))
    scores /= scores.sum(-1, keepdims=True)
    mask[:, :2] = IGNORED
    found = compare(np.split(scores, [5]), mask, np.array([False, True, True]), spacing)
    counted = mask != IGNORED
    for index in (1, 2):
        true, said = mask == index, (scores.argmax(-1) == index) & counted
        assert found["found"][index] / found["present"][index] == metrics.recall_score(
            true[counted], said[counted]
        )
        assert found["auc"][index] == pytest.approx(
            metrics.roc_auc_score(true[counted], scores[counted][:, index]), abs=1e-4
        )
        distances = spatial.distance.cdist(
            *(np.argwhere(x ^ ndimage.binary_erosion(x)) * spacing for x in (true, said))
        )
        assert found["hd95"][index] == pytest.approx(
            max(np.percentile(distances.min(x), 95) for x in (0, 1))
        )
    missed = compare(
        [np.eye(2)[np.zeros((3, 4), int)]], np.eye(3, 4, dtype="u1"), np.array([False, True]), None
    )
    assert missed["hd95"][1] == 5


@pytest.mark.parametrize(("side", "is_windowed"), [(2, True), (100, False)])
def test_masks_that_shrinking_would_damage_are_drawn_as_patches_on_their_objects(
    side, is_windowed, tmp_path
):
    masks = np.zeros((8, 400, 400), "u1")
    for row, mask in enumerate(masks):
        mask[35 * row + 2 :, 200:][:side, :side] = 1
    np.savez(
        tmp_path / "x.npz",
        images=np.uint8(100 * masks + 9 * abs(normal(0, *masks.shape))),
        masks=masks,
    )
    data = scored("segmentation", tmp_path / "x.npz")
    assert data.preprocessing.windowed == is_windowed
    if is_windowed:
        patches = data.patches.draw(np.arange(200) % 6, np.random.default_rng(0))
        assert 0.4 < np.mean(patches.labels.sum((1, 2)) == side**2) < 0.65
        np.testing.assert_array_equal(patches.images[..., 0] >= 100, patches.labels)


def test_a_group_gets_the_mean_of_its_predictions():
    groups, targets = np.array(list("aabbcc")), np.array([[1.0], [1], [2], [2], [6], [6]])
    task = Regression(("price",), (3.0,), (1.0,))
    measured = assessed(task, targets + np.array([[3], [-3], [2], [-2], [2], [0]]), targets, groups)
    assert measured["per_group"]["rmse"] == pytest.approx(3**-0.5) and measured[
        "rmse"
    ] == pytest.approx(5**0.5)
    assert [x["mae"] for x in measured["each_group"].values()] == [0, 0, 1]


def test_groups_of_several_classes_are_not_combined_by_their_labels():
    task, scores = Classification(("x", "y")), np.eye(2)[[0, 0, 0, 1, 1, 1]] * [0.9, 0.6]
    groups = np.array(list("aaaabb"))
    same = assessed(task, scores, np.array([0, 0, 0, 0, 1, 1]), groups)["per_group"]
    mixed = assessed(task, scores, np.array([0, 1, 0, 0, 1, 1]), groups)["per_group"]
    assert [(x["combined"], x["accuracy"]) for x in (same, mixed)] == [(True, 1), (False, 0.75)]
