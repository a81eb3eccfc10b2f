import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import load_path as load

import capsjax
from capsjax.data.preprocess import prepare

RNG = np.random.default_rng(0)
GREY = RNG.integers(256, size=(24, 32), dtype=np.uint8)


def fill(root, classes=("a", "b"), count=6, pixels=GREY):
    """Each image has the `pixels` in another order, so that none is a copy."""
    for place, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            rng = np.random.default_rng((place, index, root.name in ("val", "test") and count))
            Image.fromarray(rng.permuted(pixels, axis=1)).save(root / name / f"{index}.png")
    return root


def test_finds_classes_size_and_channels(tmp_path):
    data = load(fill(tmp_path, ["10", "9", "2"]))
    assert (data.class_names, data.preprocessing.shape) == (("2", "9", "10"), (24, 32, 1))
    np.testing.assert_array_equal(np.sort(data.train.images[0, ..., 0]), np.sort(GREY))


def test_photos_shrink_and_keep_their_colour_and_proportions(tmp_path):
    photo = RNG.integers(256, size=(150, 600, 3), dtype=np.uint8)
    assert load(fill(tmp_path, count=3, pixels=photo)).preprocessing.shape == (24, 96, 3)


def test_given_splits_are_kept(tmp_path):
    for split, count in [("Train", 5), ("val", 2), ("test", 3)]:
        fill(tmp_path / split, count=count)
    data = load(tmp_path)
    assert [len(x.labels) for x in (data.train, data.validation, data.test)] == [10, 4, 6]
    assert data.held_out == {}


def test_litter_changes_nothing(tmp_path, capsys):
    names = ["crème brûlée", "猫 cat"]
    clean = load(fill(tmp_path / "clean", names))
    root = fill(tmp_path / "messy", [unicodedata.normalize("NFD", name) for name in names])
    first = next(root.iterdir())
    (first / "5.png").rename(first / "5.PNG")
    for folder in (root, first):
        fill(folder, [".ipynb_checkpoints", "__MACOSX"], 1)
        for name in (".DS_Store", "._0.png", "Thumbs.db", "desktop.ini", "0.png:Zone.Identifier"):
            (folder / name).write_bytes(b"litter")
    of_clean = capsys.readouterr().err
    assert load(root).fingerprint() == clean.fingerprint()
    assert capsys.readouterr().err == of_clean


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        ("bmp", "RGB"),
        ("gif", "P"),
        ("tiff", "CMYK"),
        ("png", "LA"),
        ("JPG", "RGB"),
        ("webp", "RGBA"),
    ],
)
def test_formats_and_modes_give_the_same_picture(tmp_path, suffix, mode):
    to = load(fill(tmp_path)).preprocessing
    options = {"JPG": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"x.{suffix}", **options)
    np.testing.assert_allclose(
        prepare([tmp_path / f"x.{suffix}"], to)[0, ..., 0] * 1.0, GREY, atol=2
    )


def test_exif_rotation_is_applied(tmp_path):
    to, exif = load(fill(tmp_path)).preprocessing, Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "x.png", exif=exif)
    np.testing.assert_array_equal(prepare([tmp_path / "x.png"], to)[0, ..., 0], GREY)


@pytest.mark.parametrize("ink", [0, 240, 254, 255])
def test_ink_on_a_transparent_background_shows(tmp_path, ink):
    to = load(fill(tmp_path)).preprocessing
    Image.fromarray(np.dstack([np.full_like(GREY, ink)] * 3 + [GREY])).save(tmp_path / "x.png")
    expected = GREY * (ink / 255) if ink else 255 - GREY
    np.testing.assert_allclose(prepare([tmp_path / "x.png"], to)[0, ..., 0] * 1.0, expected, atol=1)


def test_12_bit_images_share_one_range(tmp_path):
    ramp = np.linspace(0, 4095, 24 * 32).reshape(24, 32).astype(np.uint16)
    data = load(fill(fill(tmp_path, ["bright"], pixels=ramp), ["dim"], pixels=ramp // 4))
    assert data.preprocessing.value_range == (0, 4095)
    assert [data.train.images[data.train.labels == k].max() for k in (0, 1)] == [255, 64]


@pytest.mark.parametrize(
    ("name", "phrase"), [("x.png", "Replace or remove"), ("x.dcm", "DICOM"), ("x.HEIC", "JPEG")]
)
def test_an_unreadable_image_is_named(tmp_path, name, phrase):
    (fill(tmp_path) / "a" / name).write_bytes(b"no image")
    with pytest.raises(capsjax.CapsjaxError, match=f"{name}.*{phrase}"):
        load(tmp_path)


def test_an_empty_class_is_named(tmp_path):
    (fill(tmp_path) / "hollow").mkdir()
    with pytest.raises(capsjax.CapsjaxError, match="hollow"):
        load(tmp_path)


def test_a_class_that_a_split_lacks_is_named(tmp_path, capsys):
    fill(tmp_path / "train", ["a", "b", "rare"])
    fill(tmp_path / "test")
    load(tmp_path)
    assert "test split lacks the class 'rare'" in capsys.readouterr().err
    fill(tmp_path / "test", ["new", "odd"])
    with pytest.raises(capsjax.CapsjaxError, match="train split lacks the classes 'new', 'odd'"):
        load(tmp_path)


def test_a_set_too_large_for_memory_is_refused(tmp_path):
    with pytest.raises(capsjax.CapsjaxError, match=r"GB of memory.*image_size"):
        load(fill(tmp_path), image_size=1_000_000)
