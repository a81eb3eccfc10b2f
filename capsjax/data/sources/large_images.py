"""One large image with a map of its classes, such as a hyperspectral cube.

It is cut into square tiles, and each is an example. A network sees one tile at a time, so no pixel
of a test tile is ever in a training patch.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.image_files import Decoding, read_header, read_image
from capsjax.data.mask_classes import NONE
from capsjax.data.mask_files import MaskFile, code_of, name_of, read_mask
from capsjax.data.preprocess import pixels_of
from capsjax.data.source import Expected, Part, Source
from capsjax.data.sources.arrays import check_masks
from capsjax.data.sources.file_tree import Folder
from capsjax.data.sources.pixel_arrays import check_images
from capsjax.data.standardising import COLOUR_CHANNELS
from capsjax.errors import CapsjaxError, by, listing, setting

TILES = 80  # about so many let each class lie in several, and so in several splits
SMALLEST_TILE, LARGEST_TILE = 8, 64  # the first is three halvings, and the second a usual patch
OUTSIDE = -1  # marks the padding of the last tiles, which does not count


def read_mat(path: Path, expected: Expected) -> Source:
    """The map is in the same file, or in NAME_gt.mat beside NAME.mat or NAME_corrected.mat."""
    arrays = _variables(path)
    if not expected.labelled:
        return cube_to_predict(arrays, path, expected)
    stems = {f"{x}_gt" for x in (path.stem.lower(), path.stem.lower().removesuffix("_corrected"))}
    for file in (x for x in path.parent.glob(f"*{path.suffix}") if x.stem.lower() in stems):
        arrays |= {f"{file.name}: {name}": x for name, x in _variables(file).items()}
    return _required(scene_in(arrays, path, expected), arrays, path)


def read_scene_folder(root: Folder, expected: Expected) -> Source | None:
    """Reads a folder that has nothing but a cube and its map, as .mat or TIFF files."""
    matrices = [x for x in root.other_files if x.suffix.lower() == ".mat"]
    if root.folders or expected.volumes or (root.images and len(root.images) != 2):
        return None
    if matrices and not root.images:
        arrays = {f"{x.name}: {name}": y for x in matrices for name, y in _variables(x).items()}
        return _required(scene_in(arrays, root.path, expected), arrays, root.path)
    how = Decoding(expected.keys.get("pages"))
    files = sorted(root.images, key=lambda x: -read_header(x, how).channels)
    if not files or read_header(files[0], how).channels <= COLOUR_CHANNELS:
        return None
    arrays = {
        files[0].name: read_image(files[0], how),
        files[1].name: read_mask(MaskFile(files[1])).codes,
    }
    return _required(scene_in(arrays, root.path, expected), arrays, root.path)


def _variables(path: Path) -> dict[str, np.ndarray]:
    from scipy import io  # late, since it is slow to load

    try:
        return {name: x for name, x in io.loadmat(path).items() if isinstance(x, np.ndarray)}
    except Exception as error:  # its parser raises many kinds
        raise CapsjaxError(
            f"Cannot read {path} ({error}). In MATLAB, save it again with -v7."
        ) from None


def _required(scene: Source | None, arrays: dict[str, np.ndarray], path: Path) -> Source:
    if scene is None:
        found = listing(f"{name} ({by(x.shape)})" for name, x in arrays.items())
        raise CapsjaxError(
            f"{path} holds {found}. Give "
            "one cube, (height, width, bands), and one map of its classes, (height, width)."
        )
    return scene


def scene_in(arrays: dict[str, np.ndarray], path: Path, expected: Expected) -> Source | None:
    """Finds a cube and its map, unless the arrays are named as a batch and its labels are."""
    cubes = [x for name, x in arrays.items() if x.ndim == 3 and not _names_batch(name, path)]
    maps = [x for x in arrays.values() if len(cubes) == 1 and x.shape == cubes[0].shape[:2]]
    if len(maps) != 1 or expected.signals or expected.volumes:
        return None
    cube = _checked(cubes[0], path)
    part = Part(
        cube, check_masks(maps[0][None], cube, str(path)), np.arange(1), task="segmentation"
    )
    return Source(f"the image and its map in {path}", {"train": part})


def _names_batch(name: str, path: Path) -> bool:
    return path.suffix.lower() == ".npz" and (
        name.lower().split("_")[0] == "x" or name.lower().endswith("images")
    )


def _checked(cube: np.ndarray, path: Path) -> np.ndarray:
    return check_images(cube[None], str(path), Expected(channels=cube.shape[2]))


def cube_to_predict(arrays: dict[str, np.ndarray], path: Path, expected: Expected) -> Source:
    cubes = [x for x in arrays.values() if x.ndim in (3, 4)]
    if len(cubes) != 1:
        raise CapsjaxError(
            f"{path} holds {listing(arrays)}. Give one cube, (height, width, bands)."
        )
    return Source.unlabelled(
        path,
        _checked(cubes[0], path)
        if cubes[0].ndim == 3
        else check_images(cubes[0], str(path), expected),
    )


def in_tiles(source: Source, expected: Expected) -> Source:
    """Cuts up a source whose training part is one image with a mask, and leaves any other alone."""
    train = source.parts.get("train")
    is_one = train is not None and len(train) == 1 and train.task == "segmentation"
    if (
        not (train and is_one)
        or expected.volumes
        or (expected.is_trained and "tile" not in expected.settled)
    ):
        return source
    image, mask = _arrays(train, expected)
    side = 8 * round(math.sqrt(mask.size / TILES) / 8)
    side = expected.settled.get("tile", min(max(side, SMALLEST_TILE), LARGEST_TILE))
    unlabelled = expected.settled.get("unlabelled") or _unlabelled(image, mask, expected)
    pads = [(0, -length % side) for length in mask.shape]
    void = OUTSIDE if unlabelled == NONE else code_of(unlabelled)
    image, mask = (
        np.pad(image, [*pads, (0, 0)], "symmetric"),
        np.pad(mask, pads, constant_values=void),
    )
    corners = [
        (row, column)
        for row in range(0, len(mask), side)
        for column in range(0, mask.shape[1], side)
    ]
    places = {
        f"{row},{column}": np.s_[row : row + side, column : column + side]
        for row, column in corners
    }
    places = {name: x for name, x in places.items() if (mask[x] != void).any()}
    if not places:
        raise CapsjaxError(f"No pixel is labelled in {source.description}. Check its map.")
    tiles, masks = (np.array([x[place] for place in places.values()]) for x in (image, mask))
    values, counts = np.unique(masks[masks != void], return_counts=True)
    by_rarity = values[np.argsort(counts, kind="stable")]
    rarest = np.array([by_rarity[np.isin(by_rarity, own)][0] for own in masks])
    part = Part(tiles, masks, np.array(list(places)), task="segmentation", strata=rarest)
    settled = {"tile": side, "unlabelled": unlabelled, "ignored": name_of(void)}
    return replace(
        source,
        description=f"{side}x{side} tiles of {source.description}",
        parts=source.parts | {"train": part},
        settled=source.settled | settled,
    )


def _arrays(part: Part, expected: Expected) -> tuple[np.ndarray, np.ndarray]:
    image = pixels_of(part.pictures[0], Decoding(expected.keys.get("pages")))
    return image, read_mask(part.labels[0]).codes.astype(np.int64)


def _unlabelled(image: np.ndarray, mask: np.ndarray, expected: Expected) -> Any:
    """In the map of a hyperspectral cube, 0 marks the pixels that nobody has labelled."""
    if named := expected.keys.get("ignore_label"):
        return named
    if "background" in expected.keys or mask.all() or len(np.unique(mask)) <= 2:
        return NONE
    if image.shape[2] > COLOUR_CHANNELS:
        return "0"
    raise CapsjaxError(
        f"The one mask could have 0 for the background or for unlabelled pixels. Set "
        f"{setting('data.background', 0)} or {setting('data.ignore_label', 0)}."
    )
