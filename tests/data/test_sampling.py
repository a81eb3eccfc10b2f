import jax
import numpy as np
import pytest
from support import load_path

from capsjax.data.augment import augment
from capsjax.data.planner.splits import hold_out
from capsjax.data.sampler import Sampler

LABELS = np.repeat([0, 1], [190, 10])


def test_each_epoch_has_every_example_once_in_a_new_order():
    sampler = Sampler(LABELS, 16, seed=0, balanced=False)
    first, second = np.concatenate([sampler.rows(step) for step in range(25)]).reshape(2, 200)
    assert sorted(first) == sorted(second) == list(range(200))
    assert list(first) != list(second)


def test_a_batch_may_be_larger_than_the_data():
    assert np.bincount(Sampler(LABELS[:5], 15, 0, False).rows(3)).tolist() == [3] * 5


def test_balanced_sampling_draws_classes_evenly():
    assert LABELS[Sampler(LABELS, 2000, 0, True).rows(0)].mean() == pytest.approx(0.5, abs=0.04)


def test_held_out_examples_are_stratified_and_seeded():
    held, again, other = (hold_out(LABELS, None, 0.2, (seed,)).tolist() for seed in (0, 0, 1))
    assert np.bincount(LABELS[held]).tolist() == [38, 2]
    assert again == held != other


def test_a_training_fraction_is_stratified_and_nested_and_spares_the_other_splits(tmp_path):
    ids = np.arange(200, dtype=np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
    np.savez(tmp_path / "x.npz", images=ids, labels=LABELS)
    whole, half, least = (
        load_path(tmp_path / "x.npz", test_fraction=0.1, train_fraction=x) for x in (1, 0.5, 0.01)
    )
    counts = [np.bincount(data.train.labels).tolist() for data in (whole, half, least)]
    assert counts == [[154, 8], [77, 4], [2, 1]]
    assert set(least.train.images.flat) < set(half.train.images.flat) < set(whole.train.images.flat)
    assert (LABELS[half.train.images[:, 0, 0, 0]] == half.train.labels).all()
    assert (least.test.images == whole.test.images).all()
    assert (least.validation.images == whole.validation.images).all()


def augmented(image, **options):
    keys = jax.random.split(jax.random.key(0), 400)
    return np.asarray(jax.jit(jax.vmap(lambda key: augment(key, image, **options)))(keys))[..., 0]


def spots(**options):
    """Where a spot 10 pixels right of the centre goes, as (down, right) from the centre."""
    image = np.zeros((41, 41, 1), np.float32)
    image[20, 30] = 1
    images = augmented(image, **options)
    return np.einsum("nij,aij->an", images, np.indices((41, 41)) - 20) / images.sum((1, 2))


def test_shifts_cover_two_pixels_each_way():
    expected = {(down, 10 + right) for down in range(-2, 3) for right in range(-2, 3)}
    assert set(zip(*spots(shift=2), strict=True)) == expected


def test_rotation_zoom_and_flips_have_the_stated_range():
    angles, radii = np.degrees(np.arctan2(*spots(rotate=30))), spots(zoom=0.2)[1]
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=1.5)
    assert (radii.min(), radii.max()) == pytest.approx((8, 12), abs=0.2)
    assert set(spots(flip=True)[1]) == {-10, 10}


def test_fill_brightness_and_contrast():
    grey, stripes = np.full((4, 4, 1), 0.5, np.float32), np.float32([[[0.25], [0.75]]])
    assert augmented(grey, shift=1).min() == 0
    assert augmented(grey, shift=1, fill="edge").min() == 0.5
    assert np.ptp(augmented(grey, brightness=0.1)) == pytest.approx(0.2, abs=0.01)
    assert np.ptp(augmented(stripes, contrast=0.4)) == pytest.approx(0.7, abs=0.01)


def test_erasing_blanks_one_box_anywhere_up_to_the_largest_size():
    blank = augmented(np.ones((10, 20, 1), "f"), erase=0.5) == 0
    heights, widths = blank.any(2).sum(1), blank.any(1).sum(1)
    assert (set(heights), set(widths)) == (set(range(1, 6)), set(range(1, 11)))
    assert (blank.sum((1, 2)) == heights * widths).all()
    assert blank.any((0, 1)).all() and blank.any((0, 2)).all()
