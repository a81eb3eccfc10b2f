"""Cuts a labelled hyperspectral scene into patches, split at random and split by area.

python -m benchmarks.hyperspectral_patches SCENE.npz FOLDER

SCENE.npz has `cube`, (height, width, channels), and `labels`, (height, width) with 0 for none.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from capsjax.data.sampler import share_of_each_class

SIDE, TRAIN_SHARE = 11, 0.15  # as in most papers on capsules for such scenes


def splits_of(labels: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Marks the training and test pixels. By area, each class trains on its topmost pixels, and no
    test patch shares a pixel with a training patch.
    """
    labelled, at_random, topmost = np.flatnonzero(labels), *np.zeros((2, *labels.shape), bool)
    at_random.flat[labelled[share_of_each_class(labels.flat[labelled], TRAIN_SHARE, (0,))]] = True
    for label in np.unique(labels.flat[labelled]):
        topmost.flat[np.flatnonzero(labels == label)[: np.sum(at_random & (labels == label))]] = (
            True
        )
    overlapping = ndimage.maximum_filter(topmost, 2 * SIDE - 1)
    return {
        "random": (at_random, (labels > 0) & ~at_random),
        "area": (topmost, (labels > 0) & ~overlapping),
    }


def main(scene: Path, folder: Path) -> None:
    with np.load(scene) as arrays:
        cube, labels = arrays["cube"], arrays["labels"]
    padded = np.pad(cube, [(SIDE // 2,) * 2] * 2 + [(0, 0)], "reflect")
    patches = np.moveaxis(sliding_window_view(padded, (SIDE, SIDE), (0, 1)), 2, 4)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (train, test) in splits_of(labels).items():
        file = folder / f"{name}.npz"
        np.savez(
            file,
            x_train=patches[train],
            y_train=labels[train],
            x_test=patches[test],
            y_test=labels[test],
        )
        print(f"Wrote {file}: {train.sum():,} patches to train on, and {test.sum():,} to test on.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
