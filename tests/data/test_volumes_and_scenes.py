"""NIfTI files, arrays of volumes, and one large image with its map."""

import nibabel
import numpy as np
import pytest
import tifffile
from scipy.io import savemat
from support import normal, save, scored

from capsjax import CapsjaxError
from capsjax.data.formats.masks import IGNORED
from capsjax.data.formats.volumes import grid_of, read_volume, write_like

SHAPE = (10, 12, 8)
TURNED = np.array([[0, 0, -2.0, 30], [1.5, 0, 0, -4], [0, -1, 0, 7], [0, 0, 0, 1]])


def write(values, file, affine=TURNED):
    file.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, affine), file)
    return file


@pytest.fixture
def study(tmp_path):
    for index in range(8):
        scan = normal(index, *SHAPE)
        write(scan, tmp_path / f"imagesTr/s{index}_0000.nii.gz")
        write(np.uint8(scan > 1), tmp_path / f"labelsTr/s{index}.nii.gz")
    return tmp_path


def test_a_file_is_read_in_one_orientation_and_written_back_in_its_own(tmp_path):
    file = write(normal(0, *SHAPE), tmp_path / "x.nii.gz")
    canonical = nibabel.as_closest_canonical(nibabel.load(file))
    np.testing.assert_array_equal(read_volume(file)[..., 0], canonical.get_fdata())
    assert grid_of(file)[:3] == ((8, 10, 12), 1, (2, 1.5, 1))
    with (tmp_path / "mask.nii.gz").open("wb") as stream:
        write_like(np.uint8(read_volume(file)[..., 0] > 0), file, stream)
    mask = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(mask.get_fdata(), normal(0, *SHAPE) > 0)
    np.testing.assert_array_equal(mask.affine, TURNED)


def test_a_mask_may_order_its_axes_otherwise_and_a_coarse_scan_is_resampled(study):
    mask = nibabel.as_closest_canonical(nibabel.load(study / "labelsTr/s0.nii.gz"))
    nibabel.save(mask, study / "labelsTr/s0.nii.gz")
    coarse, ramp = TURNED @ np.diag([2, 1, 1, 1]), np.indices((5, 12, 8))[0].astype("f")
    write(ramp, study / "imagesTr/s1_0000.nii.gz", coarse)
    write(np.uint8(ramp > 3), study / "labelsTr/s1.nii.gz", coarse)
    data = scored(
        "volumes", study, test_fraction=0.0, validation_fraction=0.0, image_size=(8, 10, 12)
    )
    patches = data.patches.draw(np.arange(2), np.random.default_rng(0))
    np.testing.assert_array_equal(patches.images[0, ..., 0] > 1, patches.labels[0])
    assert patches.labels[1, 0, :, 0].tolist() == [0] * 8 + [1] * 2


def test_scans_in_arbitrary_units_are_standardised_one_by_one(study):
    assert not scored("volumes", study).preprocessing.each_standardised
    for index in range(4):
        write(500 + 90 * normal(index, *SHAPE), study / f"imagesTr/s{index}_0000.nii.gz")
    images = scored("volumes", study).train.images
    np.testing.assert_allclose(images.std((1, 2, 3, 4)), 1, 1e-4)


def cut_off(file):
    file.write_bytes(file.read_bytes()[:-300])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda x: write(
                np.ones(SHAPE, "u1"), x / "labelsTr/s3.nii.gz", TURNED + np.eye(4, k=3)
            ),
            "another grid.*1 mm",
        ),
        (
            lambda x: write(np.ones((9, 12, 8), "u1"), x / "labelsTr/s3.nii.gz"),
            "another grid.*8x9x12",
        ),
        (lambda x: cut_off(x / "imagesTr/s3_0000.nii.gz"), "s3_0000.nii.gz is damaged or cut off"),
        (lambda x: write(normal(0, *SHAPE, 5), x / "imagesTr/s3_0000.nii.gz"), "fourth axis"),
        (lambda x: write(abs(normal(0, *SHAPE)), x / "labelsTr/s3.nii.gz"), "holds fractions"),
    ],
)
def test_a_faulty_file_is_named(spoil, message, study):
    spoil(study)
    with pytest.raises(CapsjaxError, match=message):
        scored("volumes", study)


def test_another_config_names_this_one(study):
    with pytest.raises(CapsjaxError, match=r"configs/volumes\.py"):
        scored("segmentation", study)


def test_the_labels_decide_the_task(tmp_path):
    volumes = normal(0, 12, *SHAPE)
    for index, volume in enumerate(volumes):
        write(volume, tmp_path / f"classes/{'ab'[index % 2]}/{index}.nii")
    np.savez(tmp_path / "classes.npz", x=volumes, y=np.arange(12) % 2)
    np.savez(tmp_path / "masks.npz", x=volumes, y=volumes > 1)
    found = [scored("volumes", tmp_path / x) for x in ("classes", "classes.npz", "masks.npz")]
    assert [x.task.labels_are_masks for x in found] == [False, False, True]
    assert [x.preprocessing.shape for x in found] == [(8, 10, 12, 1), (*SHAPE, 1), (8, 8, 8, 1)]


CUBE = np.dstack([*np.indices((45, 52)), *normal(0, 4, 45, 52)]).astype(
    "f"
)  # which knows its places
MAP = np.uint8(np.indices((45, 52))[1] // 13 * (normal(1, 45, 52) > 0))


@pytest.mark.parametrize("name", ["", "pines.mat", "pines.npz", "tiffs"])
def test_one_image_is_split_by_area_and_its_unlabelled_pixels_do_not_count(name, tmp_path):
    savemat(tmp_path / "pines.mat", {"pines": CUBE})
    savemat(tmp_path / "pines_gt.mat", {"pines_gt": MAP})
    np.savez(tmp_path / "pines.npz", cube=CUBE, labels=MAP)
    if name == "tiffs":
        save(MAP, tmp_path / "tiffs/map.tif")
        tifffile.imwrite(
            tmp_path / "tiffs/cube.tif", CUBE, photometric="minisblack", planarconfig="contig"
        )
    data = scored("segmentation", tmp_path / name)
    assert (data.task.class_names, data.task.background) == (("1", "2", "3"), None)
    trained = data.patches.draw(np.arange(300) % len(data.train.labels), np.random.default_rng(0))
    splits = [x.take(np.arange(len(x.labels))) for x in (trained, data.test)]
    places = [set(map(tuple, x["images"][..., :2].reshape(-1, 2).tolist())) for x in splits]
    assert all(places) and not places[0] & places[1]
    rows, columns = np.moveaxis(splits[1]["images"][..., :2].astype(int), -1, 0)
    counted = splits[1]["labels"] != IGNORED
    np.testing.assert_array_equal(splits[1]["labels"][counted] + 1, MAP[rows, columns][counted])
    assert sum(
        np.sum(x.labels != IGNORED) for x in (data.train, data.validation, data.test)
    ) == np.count_nonzero(MAP)
