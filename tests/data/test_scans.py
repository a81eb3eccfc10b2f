"""Scans and TIFF files give the pixels that they declare, whichever program wrote them."""

import locale

import nibabel
import numpy as np
import pytest
import SimpleITK as itk
import tifffile
from support import normal

from capsjax import CapsjaxError
from capsjax.data.formats.images import Decoding
from capsjax.data.formats.volumes import grid_of, read_volume

GREY = np.random.default_rng(0).integers(256, size=(20, 30), dtype="u1")
SCAN = np.int16(300 * normal(0, 5, 6, 7))


def as_itk_image():
    image = itk.GetImageFromArray(SCAN)
    image.SetSpacing((0.5, 0.75, 2.0))
    return image


def write_series(image, folder):
    folder.mkdir()
    writer, before = itk.ImageFileWriter(), locale.setlocale(locale.LC_ALL)
    writer.KeepOriginalImageUIDOn()
    for n in range(image.GetDepth()):
        piece = image[:, :, n]
        tags = {"0020|000e": "1.2.3", "0008|0060": "CT", "0020|0037": r"1\0\0\0\1\0"}
        for tag, value in (tags | {"0020|0032": rf"0\0\{2 * n}"}).items():
            piece.SetMetaData(tag, value)
        writer.SetFileName(str(folder / f"IM{7 * n % 5}.dcm"))
        writer.Execute(piece)
    locale.setlocale(locale.LC_ALL, before)  # which the writer leaves at ASCII


@pytest.mark.parametrize("name", ["x.mha", "x.mhd", "x.nrrd", "series"])
def test_other_formats_give_the_volume_of_the_nifti_file(name, tmp_path):
    itk.WriteImage(image := as_itk_image(), tmp_path / "x.nii")
    (itk.WriteImage if "." in name else write_series)(image, tmp_path / name)
    np.testing.assert_array_equal(read_volume(tmp_path / name), read_volume(tmp_path / "x.nii"))
    assert grid_of(tmp_path / name).spacing == (0.5, 0.75, 2)


def test_a_series_that_lacks_a_slice_is_refused(tmp_path):
    write_series(as_itk_image(), tmp_path / "series")
    (tmp_path / "series" / "IM4.dcm").unlink()
    with pytest.raises(CapsjaxError, match="evenly spaced"):
        read_volume(tmp_path / "series")


def test_no_flipped_bit_gives_wrong_voxels(tmp_path):
    nibabel.save(
        nibabel.Nifti1Image(normal(0, 12, 12, 12), np.eye(4)), file := tmp_path / "x.nii.gz"
    )
    whole = file.read_bytes()
    for place in range(500, len(whole) - 8, 300):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(CapsjaxError, match=r"x\.nii\.gz is damaged"):
            read_volume(file)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.rot90(GREY), {"extratags": [(274, "H", 1, 6)]}),
        (GREY.T, {"extratags": [(274, "H", 1, 5)]}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (GREY, {"compression": "jpeg2000", "compressionargs": {"reversible": True}}),
        (GREY, {"bigtiff": True, "byteorder": ">"}),
    ],
)
def test_a_tiff_file_gives_the_picture_that_it_declares(stored, options, tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", stored, **options)
    np.testing.assert_array_equal(Decoding().pixels(tmp_path / "x.tif").squeeze(), GREY)
