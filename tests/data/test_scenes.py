from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from support import digits, load_data

import capsjax
from capsjax.data.scenes import Affine, Crop, Overlap
from capsjax.data.stored import Stored, read_all


def rng(seed=0):
    return np.random.default_rng(seed)


def ink(image):
    return image[ndimage.find_objects((image > 0).astype(int))[0]]


@pytest.fixture(scope="module")
def split():
    images, labels = digits(range(10), 300)
    return Stored.of(images.reshape(-1, 28, 28, 1), labels.astype(np.int32))


@pytest.fixture
def load(tiny_data):
    def load(seed=0, **scene):
        config = capsjax.default_config()
        config.data.path, config.seed = str(tiny_data), seed
        config.scene.update(scene)
        return load_data(config)

    return load


def test_an_overlap_is_the_clipped_sum_of_two_classes_in_order(split):
    drawn = read_all(Overlap(split, 10, 36).draw(np.arange(300), rng()))
    images, labels, layers = drawn["images"], drawn["labels"], drawn["objects"]
    np.testing.assert_array_equal(images, np.minimum(layers.astype(int).sum(1), 255))
    assert labels[np.arange(300), split.labels].all()
    class_of = {
        ink(x).tobytes(): label for x, label in zip(split.images, split.labels, strict=True)
    }
    found = [[class_of[ink(layer).tobytes()] for layer in pair] for pair in layers]
    assert found == [np.flatnonzero(row).tolist() for row in labels]


def test_each_overlaid_image_moves_up_to_four_pixels_on_its_own():
    squares = Stored.of(np.ones((2, 28, 28, 1), np.uint8), np.arange(2))
    layers = read_all(Overlap(squares, 2, 36).draw(np.zeros(2000, int), rng()))["objects"]
    tops, lefts = layers.any((3, 4)).argmax(2), layers.any((2, 4)).argmax(2)
    for pairs in (tops, lefts, np.stack([tops[:, 0], lefts[:, 0]], 1)):
        assert set(map(tuple, pairs)) == set(np.ndindex(9, 9))


def test_held_out_overlaps_are_fixed_and_made_of_their_own_split(load):
    plain, first, other = load(), *(load(seed, name="overlap", side=36) for seed in (0, 1))
    np.testing.assert_array_equal(first.test.images, other.test.images)
    for name in ("validation", "test"):
        own = {ink(x).tobytes() for x in getattr(plain, name).images}
        assert {ink(x).tobytes() for pair in getattr(first, name).objects for x in pair} == own


def test_training_scenes_depend_on_the_seed_and_step_alone(load):
    data = load(name="overlap", side=36)
    keys = (0, 0), (0, 1), (1, 0), (0, 0)
    drawn = [read_all(data.dataset.draw(np.arange(4), *key))["images"].tobytes() for key in keys]
    assert len(set(drawn)) == 3 and drawn[0] == drawn[-1]


def test_affine_training_sees_only_shifts_and_they_reach_every_edge(load):
    plain, data = load(), load(name="affine", side=40)
    drawn = data.dataset.draw(np.arange(len(data.train.labels))), data.other_tests["undistorted"]
    batch, undistorted = (SimpleNamespace(**read_all(x)) for x in drawn)
    pairs = (batch, plain.train), (data.validation, plain.validation)
    for moved, original in (*pairs, (undistorted, plain.test)):
        for a, b in zip(moved.images, original.images, strict=True):
            np.testing.assert_array_equal(ink(a), ink(b))
    assert batch.images.any((0, 1, 3)).all() and batch.images.any((0, 2, 3)).all()
    changed = zip(data.test.images, plain.test.images, strict=True)
    assert not any(np.array_equal(ink(a), ink(b)) for a, b in changed)
    np.testing.assert_array_equal(data.test.images, load(1, name="affine", side=40).test.images)


def test_distortions_span_their_stated_ranges(split):
    def matrices(**amounts):
        scene = Affine(split, 10, 40, **{"rotate": 0, "shear": 0, "zoom": 0, **amounts})
        source = rng()
        return np.array([scene.draw_matrix(source) for _ in range(1000)])

    angles = np.rad2deg(np.arcsin(matrices(rotate=20)[:, 1, 0]))
    shears, zooms = matrices(shear=0.2)[:, [0, 1], [1, 0]], matrices(zoom=0.2)[:, [0, 1], [0, 1]]
    for values, span in ((angles, (-20, 20)), (shears, (-0.2, 0.2)), (zooms, (0.8, 1.2))):
        assert (values.min(), values.max()) == pytest.approx(span, rel=0.01)


def test_a_distortion_moves_the_ink_as_its_matrix_says_and_loses_none(split, monkeypatch):
    def spread(image):
        return np.cov(np.indices(image.shape[:2]).reshape(2, -1), aweights=image.ravel(), bias=True)

    matrix = np.array([[1.15, 0.3], [-0.1, 0.9]])
    monkeypatch.setattr(Affine, "draw_matrix", lambda *_: matrix)
    for after, before in zip(Affine(split, 10, 40).test(rng()).images, split.images, strict=True):
        assert after.sum() == pytest.approx(np.linalg.det(matrix) * before.sum(), rel=0.02)
        np.testing.assert_allclose(spread(after), matrix @ spread(before) @ matrix.T, atol=1)


def test_crops_come_from_anywhere_in_training_and_from_the_middle_after():
    grid = Stored.of(np.arange(60, dtype=np.uint8).reshape(1, 5, 6, 2), np.zeros(1, int))
    crops = read_all(Crop(grid, 1, 3).draw(np.zeros(200, int), rng()))["images"]
    expected = {grid.images[0, y : y + 3, x : x + 3].tobytes() for y, x in np.ndindex(3, 4)}
    assert {crop.tobytes() for crop in crops} == expected
    np.testing.assert_array_equal(
        read_all(Crop(grid, 1, 3).test(rng()))["images"], grid.images[:, 1:4, 1:4]
    )


@pytest.mark.parametrize(
    ("scene", "phrase"),
    [
        ({"name": "overlap"}, "needs a size"),
        ({"name": "affine", "side": 20}, "do not fit"),
        ({"name": "crop", "side": 30}, "too small"),
        ({"name": "overlap", "side": 10**6}, "Lower config.scene.side"),
    ],
)
def test_an_impossible_scene_is_refused(load, scene, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        load(**scene)
