"""Makes a model's inputs out of a data set's images: overlaid, placed on a canvas, or cropped.

Training draws fresh scenes for each step. Held-out scenes are drawn once, from one split each.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from capsjax.data.dataset import Dataset, Examples, Overlaid, Split
from capsjax.data.labels import multi_hot
from capsjax.data.preprocess import middle
from capsjax.errors import CapsjaxError
from capsjax.memory import require_memory

Rng = np.random.Generator
ATTEMPTS = 100  # at a distortion that fits the canvas


@dataclass(frozen=True)
class Scene:
    side: int
    classes: int

    def check(self, height: int, width: int) -> None:
        """Refuses source images of a size that it cannot use."""
        if self.side < max(height, width):
            raise CapsjaxError(
                f"Images of {height}x{width} do not fit a canvas of {self.side}x{self.side}. "
                "Raise --config.scene.side, or lower --config.data.image_size."
            )

    def describe(self, source: str) -> str:
        return f"{type(self).__name__.lower()} scenes from {source}"

    def train(self, split: Split, rows: np.ndarray, rng: Rng) -> Examples:
        """One scene for each of `rows`."""
        raise NotImplementedError

    def validation(self, split: Split, rng: Rng) -> Examples:
        return self.train(split, np.arange(len(split.labels)), rng)

    def test(self, split: Split, rng: Rng) -> Examples:
        return self.validation(split, rng)

    def _canvases(self, images: np.ndarray) -> np.ndarray:
        return np.zeros((len(images), self.side, self.side, images.shape[3]), np.uint8)


class Overlap(Scene):
    """MultiMNIST: each image and one of another class, each anywhere on the canvas, added."""

    def train(self, split: Split, rows: np.ndarray, rng: Rng) -> Overlaid:
        labels, partners = split.labels, rows.copy()
        if len(rows) and (labels == labels[0]).all():
            raise CapsjaxError("A split has one class, so nothing to overlap it with. Add images.")
        while (same := labels[partners] == labels[rows]).any():
            partners[same] = rng.integers(len(labels), size=same.sum())
        pairs = np.where(labels[rows] < labels[partners], [rows, partners], [partners, rows])
        layers = np.stack([self._placed(split.images[each], rng) for each in pairs], 1)
        images = layers.sum(1, np.uint16).clip(max=255).astype(np.uint8)
        first, second = (multi_hot(labels[each], self.classes) for each in pairs)
        return Overlaid(images, first | second, layers)

    def _placed(self, images: np.ndarray, rng: Rng) -> np.ndarray:
        canvases = self._canvases(images)
        for canvas, image in zip(canvases, images, strict=True):
            _paste_anywhere(canvas, image, rng)
        return canvases


@dataclass(frozen=True)
class Affine(Scene):
    """Each image's ink goes anywhere on the canvas. Only the test images are distorted as well.

    Each axis has a shear and a scale of its own, as in affNIST.
    """

    rotate: float = 20
    shear: float = 0.2
    zoom: float = 0.2

    def train(self, split: Split, rows: np.ndarray, rng: Rng) -> Split:
        images = split.images[rows]
        canvases = self._canvases(images)
        for canvas, image in zip(canvases, images, strict=True):
            _paste_anywhere(canvas, _ink(image), rng)
        return Split(canvases, split.labels[rows])

    def test(self, split: Split, rng: Rng) -> Split:
        canvases = self._canvases(split.images)
        for canvas, image in zip(canvases, split.images, strict=True):
            _paste_anywhere(canvas, self._distorted(_ink(image), rng), rng)
        return Split(canvases, split.labels)

    def draw_matrix(self, rng: Rng) -> np.ndarray:
        """Scales, then shears, then rotates a point (row, column)."""
        angle = np.deg2rad(rng.uniform(-self.rotate, self.rotate))
        shears, zooms = rng.uniform(-1, 1, (2, 2)) * [[self.shear], [self.zoom]]
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return rotation @ np.array([[1, shears[0]], [shears[1], 1]]) @ np.diag(1 + zooms)

    def _distorted(self, image: np.ndarray, rng: Rng) -> np.ndarray:
        for _ in range(ATTEMPTS):
            result = _ink(_transformed(image, self.draw_matrix(rng)))
            if max(result.shape[:2]) <= self.side:
                return result
        raise CapsjaxError(
            f"Distorted images do not fit a canvas of {self.side}x{self.side}. "
            "Raise --config.scene.side."
        )


class Crop(Scene):
    """A square from anywhere in a training image, and from the middle of any other."""

    def check(self, height: int, width: int) -> None:
        if self.side > min(height, width):
            raise CapsjaxError(
                f"Images of {height}x{width} are too small for a crop of {self.side}x{self.side}. "
                "Lower --config.scene.side, or raise --config.data.image_size."
            )

    def train(self, split: Split, rows: np.ndarray, rng: Rng) -> Split:
        square = self.side, self.side
        crops = np.lib.stride_tricks.sliding_window_view(split.images, square, (1, 2))
        tops, lefts = rng.integers(crops.shape[1:3], size=(len(rows), 2)).T
        return Split(np.moveaxis(crops[rows, tops, lefts], 1, 3), split.labels[rows])

    def validation(self, split: Split, rng: Rng) -> Split:
        return Split(middle(split.images, self.side, self.side), split.labels)


SCENES: dict[str, type[Scene]] = {"overlap": Overlap, "affine": Affine, "crop": Crop}


def stage(data: Dataset, scene: Scene, split_seed: int) -> Dataset:
    """`data` with its held-out splits as scenes. Its training images stay as they are."""
    assert isinstance(data.validation, Split) and isinstance(data.test, Split)
    scene.check(*data.preprocessing.shape[:2])
    if isinstance(scene, Overlap) and data.train.labels.ndim > 1:
        raise CapsjaxError("Only images of one class each can overlap. Unset scene.name.")
    pixels = (len(data.validation.labels) + len(data.test.labels)) * scene.side**2
    require_memory(6 * pixels * data.preprocessing.channels, "The scenes", "Lower scene.side.")
    uncropped = data.preprocessing.shape[:2] if isinstance(scene, Crop) else None
    to = dataclasses.replace(data.preprocessing, height=scene.side, width=scene.side)
    staged = dataclasses.replace(
        data,
        description=scene.describe(data.description),
        preprocessing=dataclasses.replace(to, uncropped=uncropped),
        validation=scene.validation(data.validation, np.random.default_rng((split_seed, 3))),
        test=test_scenes(scene, data.test, split_seed),
        scene=scene,
    )
    if isinstance(scene, Affine):
        staged.undistorted = scene.validation(data.test, np.random.default_rng((split_seed, 5)))
    return staged


def test_scenes(scene: Scene, split: Split, split_seed: int) -> Examples:
    return scene.test(split, np.random.default_rng((split_seed, 4)))


def _paste_anywhere(canvas: np.ndarray, image: np.ndarray, rng: Rng) -> None:
    top, left = (rng.integers(canvas.shape[axis] - image.shape[axis] + 1) for axis in (0, 1))
    canvas[top : top + image.shape[0], left : left + image.shape[1]] = image


def _ink(image: np.ndarray) -> np.ndarray:
    """The least box that holds every pixel above 0."""
    rows, columns = (np.flatnonzero(image.any(axes)) for axes in ((1, 2), (0, 2)))
    return image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else image


def _transformed(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Bilinear, in a frame large enough to lose nothing."""
    size = np.array(image.shape[:2])
    shape = np.ceil(abs(matrix) @ (size + 1)).astype(int)
    shape += (shape - size) % 2  # so that the middles are whole pixels apart
    inverse = np.linalg.inv(matrix)
    offset = (size - 1) / 2 - inverse @ (shape - 1) / 2
    planes = [
        ndimage.affine_transform(x, inverse, offset, tuple(shape), order=1, mode="grid-constant")
        for x in np.moveaxis(image, 2, 0)
    ]
    return np.dstack(planes)
