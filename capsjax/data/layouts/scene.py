"""One large image with a map of its classes, such as a hyperspectral cube."""

from pathlib import Path

from capsjax.data.layouts.tree import Folder, Row
from capsjax.data.opening import Opener
from capsjax.data.pictures import COLOUR_CHANNELS
from capsjax.errors import CapsjaxError, by, listing


def list_scene(path: Path, opener: Opener) -> Row | None:
    """Takes a .mat or .npz file, or a folder with nothing but two .mat or TIFF files.

    The map of NAME.mat or NAME_corrected.mat may be in NAME_gt.mat.
    """
    files, is_npz = [path], path.suffix.lower() == ".npz"
    if path.is_dir():
        root = Folder(path)
        if len(root.images) == 2 and not root.folders:
            bands = {x: opener.how.header(x).channels for x in root.images}
            mask, image = sorted(bands, key=bands.__getitem__)
            return (
                {"path": str(image), "mask": str(mask)} if bands[image] > COLOUR_CHANNELS else None
            )
        files = [x for x in root.other_files if x.suffix.lower() == ".mat"]
        if root.folders or root.images or not files:
            return None
    elif not is_npz:
        stems = {
            f"{x}_gt" for x in (path.stem.lower(), path.stem.lower().removesuffix("_corrected"))
        }
        files += [x for x in path.parent.glob(f"*{path.suffix}") if x.stem.lower() in stems]
    arrays = {file / name: x for file in files for name, x in opener.bundle(file).items()}
    batches = [
        x
        for x in arrays
        if x.name.lower().split("_")[0] == "x" or x.name.lower().endswith("images")
    ]
    cubes = [name for name, x in arrays.items() if x.ndim == 3 and not (is_npz and name in batches)]
    maps = [
        name
        for name, x in arrays.items()
        if len(cubes) == 1 and x.shape == arrays[cubes[0]].shape[:2]
    ]
    if len(maps) != 1 and not is_npz:
        raise CapsjaxError(
            f"{path} holds "
            f"{listing(f'{name.name} ({by(x.shape)})' for name, x in arrays.items())}. Give one "
            "cube, (height, width, bands), and one map of its classes, (height, width)."
        )
    return {"path": str(cubes[0]), "mask": str(maps[0]), "tile": "0x0"} if len(maps) == 1 else None
