"""Reads and writes volumes: NIfTI with nibabel, and MetaImage, NRRD and DICOM with SimpleITK.

In memory, a volume's axes run to the subject's right, front and top, however its file orders them.
"""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from capsjax.errors import CapsjaxError, by, setting
from capsjax.memory import require_memory

NIFTI, OF_ITK = (".nii", ".nii.gz"), (".mha", ".mhd", ".nrrd", ".nhdr")
_MILLIMETRES = {1: 1000, 3: 0.001}  # in NIfTI's codes for the metre and the micron
SAME_PLACE = 0.1  # of a voxel. Headers round their numbers, but by far less than this.


class Grid(NamedTuple):
    sides: tuple[int, ...]
    channels: int
    spacing: tuple[float, ...]  # in millimetres
    affine: np.ndarray  # from a voxel's indices to its place in the scanner


def is_volume(path: Path) -> bool:
    """A folder stands for the DICOM series in it."""
    return path.name.lower().endswith(NIFTI + OF_ITK) or path.is_dir()


def is_dicom(path: Path) -> bool:
    """Scanners give their files any name, so this goes by the mark that each begins with."""
    with path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"


def stem_of(path: Path) -> str:
    """Also takes off the two suffixes of NAME.nii.gz."""
    return path.name[:-7] if path.name.lower().endswith(".nii.gz") else path.stem


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import nibabel  # late, since it is slow to load

    try:
        if path.name.lower().endswith(NIFTI):
            yield nibabel.load(path, mmap=False)
        else:
            yield nibabel.Nifti1Image(*_by_itk(path, path.stat().st_mtime_ns))
    except CapsjaxError:
        raise
    except Exception as error:  # gzip, zlib, nibabel and ITK each raise their own
        cause = str(error).strip().rpartition("\n")[2][:200]
        raise CapsjaxError(f"{path} is damaged or cut off ({cause}). Copy it again.") from None


@lru_cache(1)  # since a file's grid and its voxels are asked for in turn
def _by_itk(path: Path, version: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the voxels and the affine, as NIfTI has them."""
    try:
        import SimpleITK as itk
    except ImportError:
        raise CapsjaxError(
            f"Reading {path} needs SimpleITK. In a clone of capsjax, run: pip install '.[scans]'"
        ) from None
    reader: Any = itk.ImageSeriesReader()
    if path.is_dir() and len(series := reader.GetGDCMSeriesIDs(str(path))) != 1:
        raise CapsjaxError(f"{path} holds {len(series)} DICOM series. Give each its own folder.")
    names = reader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else [str(path)]
    image = itk.ReadImage(names if len(names) > 1 else names[0], itk.sitkUnknown)
    places = [_place_of(name, itk) for name in names] if len(names) > 2 else np.eye(2)
    gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    if image.GetDimension() != 3 or np.ptp(gaps) > SAME_PLACE * gaps.min():
        raise CapsjaxError(f"{path} is no evenly spaced stack of slices. Add any that it lacks.")
    axes = np.reshape(image.GetDirection(), (3, 3)) * np.reshape(image.GetSpacing(), (1, 3))
    affine = np.r_[np.c_[axes, image.GetOrigin()], [[0, 0, 0, 1]]]
    voxels = itk.GetArrayFromImage(image).swapaxes(0, 2).astype(np.float32)
    return voxels, np.diag([-1, -1, 1, 1]) @ affine  # ITK's axes run to the left and the back


def _place_of(file: str, itk: Any) -> tuple[float, ...]:
    reader = itk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return reader.GetOrigin()


def _turn(image: Any) -> np.ndarray:
    from nibabel import orientations

    return orientations.io_orientation(image.affine)


def grid_of(path: Path, pages: str | None = None) -> Grid:
    """`pages` is that of `config.data`."""
    from nibabel import orientations

    with _opened(path) as image:
        shape, turn = (*image.shape, 1, 1), _turn(image)
        channels = int(np.prod(shape[3:]))
        if image.get_data_dtype().kind not in "uif":
            raise CapsjaxError(f"{path} holds {image.get_data_dtype()}. Save it as plain numbers.")
        if channels > 1 and pages not in ("channels", "first"):
            raise CapsjaxError(
                f"{path} is {by(image.shape)}, with a fourth axis, as of time. Save each volume on "
                f"its own, or if those are channels, set {setting('data.pages', 'channels')}."
            )
        affine = image.affine @ orientations.inv_ornt_aff(turn, shape[:3])
        sides = tuple(int(shape[axis]) for axis in np.argsort(turn[:, 0]))
        stated = image.header["pixdim"][1:4][np.argsort(turn[:, 0])]
        steps = np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(steps, 1) and (stated > 0).all():  # some programs leave the affine unset
            steps = stated
        spacing = millimetres(steps, int(image.header["xyzt_units"]) % 8)
        return Grid(sides, channels if pages == "channels" else 1, spacing, affine)


def millimetres(steps: np.ndarray, unit: int) -> tuple[float, ...]:
    return tuple(float(f"{x:.5g}") for x in _MILLIMETRES.get(unit, 1) * steps.astype(float))


def read_volume(path: Path, pages: str | None = None) -> np.ndarray:
    """Gives float32 (*sides, channels)."""
    from nibabel import orientations

    grid = grid_of(path, pages)
    require_memory(
        12 * np.prod(grid.sides, dtype=float) * grid.channels, str(path), "Crop it first."
    )
    with _opened(path) as image:
        if path.name.lower().endswith(".gz"):
            with gzip.open(path) as stream:
                values = np.asarray(type(image).from_stream(stream).dataobj, np.float32)
                stream.seek(0, os.SEEK_END)  # where the checksum is, which nibabel never reaches
        else:
            values = np.asarray(image.dataobj, np.float32)
        values = values.reshape(*(*image.shape, 1, 1)[:3], -1)[..., : grid.channels]
        return orientations.apply_orientation(values, _turn(image))


def require_one_grid(volume: Path, other: Path) -> None:
    ours, theirs = grid_of(volume, "first"), grid_of(other, "first")
    corners = np.array([[0, 0, 0, 1], *np.c_[np.diag(ours.sides), np.ones(3)]]).T
    shift = abs((ours.affine - theirs.affine) @ corners).max()
    if (
        ours.sides != theirs.sides
        or shift > SAME_PLACE * np.linalg.norm(ours.affine[:3, :3], axis=0).min()
    ):
        cause = (
            f"is {by(theirs.sides)}, not {by(ours.sides)}"
            if ours.sides != theirs.sides
            else f"lies up to {shift:.3g} mm away"
        )
        raise CapsjaxError(
            f"{other} is on another grid than {volume}: it {cause}. Resample it onto that volume, "
            "as nibabel.processing.resample_from_to does, and a mask by nearest neighbour."
        )


def write_like(values: np.ndarray, original: Path, file: BinaryIO, slope: float = 1) -> None:
    """Writes a .nii.gz with the `original`'s header. A viewer shows the values times `slope`."""
    from nibabel import orientations

    with _opened(original) as image:
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), _turn(image))
        result = type(image)(
            orientations.apply_orientation(values, back), image.affine, image.header
        )
    result.set_data_dtype(values.dtype)
    result.header.set_slope_inter(slope, 0)
    result.header["cal_min"] = result.header["cal_max"] = 0  # or a viewer takes the scan's window
    with gzip.GzipFile("", "wb", 1, file) as stream:
        result.to_stream(stream)
