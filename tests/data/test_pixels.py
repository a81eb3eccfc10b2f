"""Files and arrays whose values a plain reading would lose."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import normal, save, scored

from capsjax import CapsjaxError
from capsjax.data.formats.images import Decoding, turned
from capsjax.data.preprocess import Preprocessing, prepare

CUBE = np.random.default_rng(0).integers(1, 120, size=(9, 10, 13))
LABELS = np.arange(40) % 2


@pytest.mark.parametrize(
    ("bands", "dtype", "options"),
    [
        (3, "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        (3, "u2", {"photometric": "rgb", "compression": "lzw"}),
        (4, "u1", {"photometric": "rgb", "extrasamples": [0]}),
        (
            4,
            "u1",
            {"photometric": "rgb", "extrasamples": [2]},
        ),  # infrared that is marked as opacity
        (2, "u1", {"photometric": "minisblack", "planarconfig": "separate"}),
        (13, "u2", {"photometric": "minisblack", "planarconfig": "contig"}),
        (1, "f8", {}),
        (1, "u4", {}),
        (1, "i1", {}),
    ],
)
def test_a_tiff_gives_all_its_bands_as_they_are(bands, dtype, options, tmp_path):
    scale = {"u2": 300, "u4": 2**25, "i1": -1}.get(dtype, 1)
    pixels = (CUBE[..., :bands] * scale).astype(dtype)
    stored = np.moveaxis(pixels, 2, 0) if options.get("planarconfig") == "separate" else pixels
    tifffile.imwrite(tmp_path / "x.tif", stored.squeeze(), **options)
    np.testing.assert_array_equal(Decoding().pixels(tmp_path / "x.tif"), pixels)
    assert Decoding().header(tmp_path / "x.tif")[:3] == pixels.shape


def test_a_true_opacity_is_no_band(tmp_path):
    pixels = np.dstack([CUBE[..., :3], 255 * (CUBE[..., 3] > 60)]).astype("u1")
    save(pixels, tmp_path / "x.tif")
    np.testing.assert_array_equal(
        Decoding().pixels(tmp_path / "x.tif"), np.where(pixels[..., 3:], pixels[..., :3], 255)
    )


def test_a_stack_is_refused_until_the_config_says_how_to_read_it(tmp_path):
    stack = np.moveaxis(CUBE[..., :5], 2, 0).astype("u1")
    tifffile.imwrite(tmp_path / "x.tif", stack, photometric="minisblack")
    with pytest.raises(CapsjaxError, match=r"has 5 pages.*data.pages"):
        Decoding().pixels(tmp_path / "x.tif")
    for pages, count in (("first", 1), ("channels", 5)):
        np.testing.assert_array_equal(Decoding(pages).pixels(tmp_path / "x.tif"), CUBE[..., :count])


def test_files_of_many_bands_are_standardised(tmp_path):
    for index, label in enumerate(LABELS):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        pixels = (5000 + normal(index, 9, 9, 6) * [1, 2, 4, 8, 16, 900]).astype("f")
        tifffile.imwrite(
            tmp_path / f"{label}/{index}.tif",
            pixels,
            photometric="minisblack",
            planarconfig="contig",
        )
    deviation = scored("spectra", tmp_path).preprocessing.deviation
    assert deviation == pytest.approx([1, 2, 4, 8, 16, 900], 0.1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_our_turns_are_pillows(orientation):
    image = Image.fromarray(CUBE[..., 0].astype("u1"))
    image.getexif()[274] = orientation
    np.testing.assert_array_equal(turned(CUBE[..., 0], orientation), ImageOps.exif_transpose(image))


def test_a_jpeg_gives_the_same_pixels_by_path_as_decoded(tmp_path):
    save(np.kron(CUBE[..., :3], np.ones((30, 30, 1))).astype("u1"), tmp_path / "x.jpg")
    with Image.open(tmp_path / "x.jpg") as image:
        expected = image.resize((20, 24), Image.BILINEAR)
    np.testing.assert_array_equal(
        prepare([tmp_path / "x.jpg"], Preprocessing(24, 20, 3))[0], expected
    )


@pytest.mark.parametrize(
    ("marker", "scale"), [(-9999, 1), (-9999, 2000), (-3.4e38, 1), (1e20, 1), (-500, 1)]
)
@pytest.mark.parametrize("where", ["x_train", "x_test"])
def test_no_data_values_leave_the_scaling_alone(marker, scale, where, tmp_path):
    clean = scale * np.random.default_rng(0).random((2, 40, 5, 5, 6), "f")
    arrays = {"x_train": clean[0].copy(), "x_test": clean[1].copy()}
    arrays[where][::3, 0, :2] = marker
    np.savez(tmp_path / "x.npz", **arrays, y_train=LABELS, y_test=LABELS)
    if marker == -500:  # which is no usual marker
        with pytest.raises(CapsjaxError, match=r"^Nearly all .* some are -500\. "):
            scored("spectra", tmp_path / "x.npz")
    data = scored("spectra", tmp_path / "x.npz", scaling="clip" if marker == -500 else None)
    assert data.preprocessing.deviation == pytest.approx([scale / 12**0.5] * 6, 0.1)
    for split in (data.train, data.test):
        assert abs(data.preprocessing.scaled(split.images)).max() < 2
    np.testing.assert_allclose(data.test.images[:, 1:], clean[1][:, 1:], 0, 0.01 * (marker == -500))


def test_floats_in_a_narrow_range_keep_their_detail_and_former_bytes_stay_bytes(tmp_path):
    faint = 0.5 + 1e-4 * normal(0, 40, 20, 20)
    np.savez(tmp_path / "x.npz", x=faint, y=LABELS)
    data = scored("custom", tmp_path / "x.npz")
    assert data.preprocessing.scaled(data.train.images).std() == pytest.approx(1, 0.05)
    np.savez(tmp_path / "x.npz", x=(100 + (faint > 0.5)) / 255, y=LABELS)
    assert not scored("custom", tmp_path / "x.npz").preprocessing.keeps_floats


def test_small_patches_are_read_and_their_transpose_is_not(tmp_path):
    patches = normal(0, 40, 3, 3, 30)
    np.savez(tmp_path / "x.npz", x=patches, y=LABELS)
    assert scored("spectra", tmp_path / "x.npz").preprocessing.shape == (3, 3, 30)
    np.savez(tmp_path / "x.npz", x=patches.transpose(0, 3, 1, 2), y=LABELS)
    with pytest.raises(CapsjaxError, match="channels-first"):
        scored("spectra", tmp_path / "x.npz")


@pytest.mark.parametrize("dtype", ["f", "u2"])
def test_the_scaling_is_of_the_final_training_split(dtype, tmp_path):
    x = (abs(normal(0, 20, 9, 9)) * np.arange(100, 2100, 100)[:, None, None]).astype(dtype)
    np.savez(tmp_path / "x.npz", x=np.r_[x, x], y=LABELS)
    for fold in range(3):
        data = scored("custom", tmp_path / "x.npz", folds=3, fold=fold)
        own, to = np.r_[x, x][data.train.identity.ids], data.preprocessing
        assert (to.mean[0] if to.mean else to.value_range[1]) == pytest.approx(
            own.mean() if to.mean else own.max()
        )
