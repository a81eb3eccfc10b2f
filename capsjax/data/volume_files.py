"""Reads and writes NIfTI files.

In memory, a volume's axes run to the subject's right, front and top, however its file orders them.
"""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from capsjax.errors import CapsjaxError, by, setting
from capsjax.memory import require_memory

SUFFIXES = (".nii", ".nii.gz")
_DICOM = "Convert each DICOM series to NIfTI, for example with dcm2niix."
_OTHER = "Convert it to NIfTI, for example with SimpleITK."
CONVERTERS = dict.fromkeys((".nrrd", ".mha", ".mhd", ".mgz"), _OTHER) | {
    ".dcm": _DICOM,
    ".dicom": _DICOM,
    ".ima": _DICOM,
}
_MILLIMETRES = {"meter": 1000, "micron": 0.001}
SAME_PLACE = 0.1  # of a voxel. Headers round their numbers, but by far less than this.


class Grid(NamedTuple):
    sides: tuple[int, ...]
    channels: int
    spacing: tuple[float, ...]  # in millimetres
    affine: np.ndarray  # from a voxel's indices to its place in the scanner


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def stem_of(path: Path) -> str:
    """Also takes off the two suffixes of NAME.nii.gz."""
    return path.name[:-7] if path.name.lower().endswith(".nii.gz") else path.stem


def with_stem(path: Path, stem: str) -> Path:
    return path.with_name(stem + path.name[len(stem_of(path)) :])


def refuse_volumes(paths: Iterable[Path]) -> None:
    """Refuses those that a run on images cannot read, or that no run can."""
    for path in paths:
        remedy = "It is a volume, so use configs/volumes.py." if is_volume(path) else None
        if remedy := remedy or CONVERTERS.get(path.suffix.lower()):
            raise CapsjaxError(f"Cannot read {path}. {remedy}")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import nibabel  # late, since it is slow to load

    try:
        yield nibabel.load(path, mmap=False)
    except CapsjaxError:
        raise
    except Exception as error:  # gzip, zlib and nibabel each raise their own
        cause = str(error).partition("\n")[0]
        raise CapsjaxError(f"{path} is damaged or cut off ({cause}). Copy it again.") from None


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
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
        spacing = tuple(float(f"{x:.5g}") for x in unit * np.linalg.norm(affine[:3, :3], axis=0))
        return Grid(sides, channels if pages == "channels" else 1, spacing, affine)


def read_volume(path: Path, pages: str | None = None) -> np.ndarray:
    """Gives float32 (*sides, channels)."""
    from nibabel import orientations

    grid = grid_of(path, pages)
    require_memory(
        12 * np.prod(grid.sides, dtype=float) * grid.channels, str(path), "Crop it first."
    )
    with _opened(path) as image:
        values = np.asarray(image.dataobj, np.float32).reshape(*(*image.shape, 1, 1)[:3], -1)
        values = orientations.apply_orientation(values[..., : grid.channels], _turn(image))
    if not np.isfinite([values.min(), values.max()]).all():
        raise CapsjaxError(f"{path} holds NaN or infinite values. Replace them.")
    return values


def require_one_grid(volume: Path, mask: Path) -> None:
    ours, theirs = grid_of(volume, "first"), grid_of(mask)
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
            f"The mask {mask} is on another grid than {volume}: it {cause}. Resample it onto that "
            "volume by nearest neighbour, as nibabel.processing.resample_from_to does."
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
