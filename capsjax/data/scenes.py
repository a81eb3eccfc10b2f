"""Makes a model's inputs out of other examples: overlaid, placed on a canvas, or cropped.

Training draws fresh scenes for each step. Held-out scenes are drawn once, from one split each.
Drawing only picks random numbers. An image is read when its scene is taken.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from capsjax.data.stored import Arrays, Examples, Field, Identity, Stored, pieces_of
from capsjax.errors import CapsjaxError, setting
from capsjax.memory import require_memory

Rng = np.random.Generator
ATTEMPTS = 100  # at a distortion that fits the canvas, after which none is likely to


@dataclass(frozen=True)
class Scene:
    """A way to make square scenes from `source`. Its other fields are keys of `config.scene`.

    A subclass declares what it does by setting these class attributes:
      source_task: the task whose labels it needs, if it cannot take any.
      task: what changes in the stored form of the task.
      crops: whether an image to predict on is cropped too, and not only resized.
    """

    source_task: ClassVar[str | None] = None
    task: ClassVar[dict[str, Any]] = {}
    crops: ClassVar[bool] = False

    source: Stored = field(repr=False)
    classes: int
    side: int

    def __post_init__(self) -> None:
        height, width, channels = self.source.fields["images"].shape
        size, side = f"{height}x{width}", f"{self.side}x{self.side}"
        keys = setting("scene.side"), setting("data.image_size")
        if self.crops and self.side > min(height, width):
            raise CapsjaxError(
                f"Images of {size} are too small for a crop of {side}. "
                f"Lower {keys[0]}, or raise {keys[1]}."
            )
        if not self.crops and self.side < max(height, width):
            raise CapsjaxError(
                f"Images of {size} do not fit a canvas of {side}. "
                f"Raise {keys[0]}, or lower {keys[1]}."
            )
        batch = 1000 * self.side**2 * channels  # a generous one
        require_memory(batch, "A batch of such scenes", f"Lower {keys[0]}.")

    def draw(self, rows: np.ndarray, rng: Rng) -> Examples:
        """Draws one training scene for each of these rows of the source."""
        raise NotImplementedError

    def validation(self, rng: Rng) -> Examples:
        return self.draw(np.arange(len(self.source.labels)), rng)

    def test(self, rng: Rng) -> Examples:
        return self.validation(rng)

    def other_tests(self, rng: Rng) -> dict[str, Examples]:
        """Gives any other versions of the test images on which to score a run, by name."""
        return {}

    @classmethod
    def are_scenes(cls, task: str, sizes: set[tuple[int, ...]], side: int) -> bool:
        """Tells whether a user's images need no scene, from their task and any unusual sizes."""
        return sizes == {(side, side)}

    def _canvases(self, count: int, side: int | None = None) -> np.ndarray:
        images, side = self.source.fields["images"], side or self.side
        return np.zeros((count, side, side, images.shape[2]), images.dtype)

    def _images(self, rows: np.ndarray) -> np.ndarray:
        return self.source.take(rows)["images"]


@dataclass(frozen=True)
class Drawn:
    """Scenes whose random numbers are fixed. `compose` makes the pictures of some of them."""

    scene: Scene
    labels: np.ndarray
    compose: Callable[[np.ndarray], Arrays]
    identity: Identity

    @cached_property
    def fields(self) -> dict[str, Field]:
        empty = self.take(np.zeros(0, int)).items()
        return {name: Field(x.shape[1:], x.dtype, name != "labels") for name, x in empty}

    def take(self, rows: np.ndarray) -> Arrays:
        return {**self.compose(rows), "labels": self.labels[rows]}

    def fingerprint(self) -> str:
        return f"{self.scene} of {self.scene.source.fingerprint()}"


class Overlap(Scene):
    """MultiMNIST: each image and one of another class, each anywhere on the canvas, added.

    The field "objects" holds the two apart, in order of class.
    """

    source_task = "classification"
    task: ClassVar[dict[str, Any]] = {"name": "multi_label", "label_counts": (2, 2)}

    def draw(self, rows: np.ndarray, rng: Rng) -> Examples:
        labels, partners = self.source.labels, rows.copy()
        if len(rows) and self._has_one_class:
            raise CapsjaxError("A split has one class, so nothing to overlap it with. Add images.")
        while (same := labels[partners] == labels[rows]).any():
            partners[same] = rng.integers(len(labels), size=same.sum())
        pairs = np.where(labels[rows] < labels[partners], [rows, partners], [partners, rows])
        room = self.side - np.array(self.source.fields["images"].shape[:2]) + 1
        corners = rng.integers(room, size=(2, len(rows), 2))

        def compose(chosen: np.ndarray) -> Arrays:
            first, second = (
                _paste(self._canvases(len(chosen)), self._images(each[chosen]), at[chosen])
                for each, at in zip(pairs, corners, strict=True)
            )
            white = 255 if first.dtype == np.uint8 else np.inf
            room: Any = white - first
            images = first + np.minimum(second, room)
            return {"images": images, "objects": np.stack([first, second], 1)}

        present = (labels[pairs][..., None] == np.arange(self.classes)).any(0)
        return Drawn(self, present, compose, Identity(np.arange(len(rows))))

    @cached_property
    def _has_one_class(self) -> bool:
        return len(np.unique(self.source.labels)) == 1

    @classmethod
    def are_scenes(cls, task: str, sizes: set[tuple[int, ...]], side: int) -> bool:
        return task != cls.source_task


@dataclass(frozen=True)
class Affine(Scene):
    """Each image's ink goes anywhere on the canvas. Only the test images are distorted as well.

    Each axis has a shear and a scale of its own, as in affNIST.
    """

    rotate: float = 20
    shear: float = 0.2
    zoom: float = 0.2

    def draw(self, rows: np.ndarray, rng: Rng) -> Examples:
        boxes = self._boxes[rows]
        corners = rng.integers(self.side - (boxes[:, 1::2] - boxes[:, ::2]) + 1)

        def compose(chosen: np.ndarray) -> Arrays:
            # Whole images go on larger canvases, whose margins get only blank pixels.
            images, margin = self._images(rows[chosen]), self._margin
            canvases = self._canvases(len(chosen), self.side + 2 * margin)
            _paste(canvases, images, corners[chosen] - boxes[chosen, ::2] + margin)
            return {"images": canvases[:, margin : margin + self.side, margin : margin + self.side]}

        return Drawn(self, self.source.labels[rows], compose, self.source.identity.take(rows))

    def test(self, rng: Rng) -> Examples:
        """Whether a distortion fits depends on the image, so these scenes are made at once."""
        count = len(self.source.labels)
        require_memory(count * self._canvases(1).nbytes, "The test scenes", "Use fewer images.")
        canvases = self._canvases(count)
        images = (image for piece in pieces_of(self.source) for image in piece["images"])
        for canvas, image in zip(canvases, images, strict=True):
            ink = self._distorted(_ink(image), rng)
            _paste(canvas[None], ink[None], rng.integers(self.side - np.array([ink.shape[:2]]) + 1))
        return Stored.of(canvases, self.source.labels, self.source.identity)

    def other_tests(self, rng: Rng) -> dict[str, Examples]:
        return {"undistorted": self.validation(rng)}

    def draw_matrix(self, rng: Rng) -> np.ndarray:
        """Gives a matrix that scales, then shears, then rotates a point (row, column)."""
        angle = np.deg2rad(rng.uniform(-self.rotate, self.rotate))
        shears, zooms = rng.uniform(-1, 1, (2, 2)) * [[self.shear], [self.zoom]]
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return rotation @ np.array([[1, shears[0]], [shears[1], 1]]) @ np.diag(1 + zooms)

    @cached_property
    def _boxes(self) -> np.ndarray:
        boxes = [_ink_boxes(piece["images"]) for piece in pieces_of(self.source)]
        return np.concatenate([np.zeros((0, 4), int), *boxes])

    @cached_property
    def _margin(self) -> int:
        """Finds the most blank pixels between any image's ink and its edge."""
        size = self.source.fields["images"].shape[:2]
        return int(np.max([self._boxes[:, ::2], size - self._boxes[:, 1::2]], initial=0))

    def _distorted(self, image: np.ndarray, rng: Rng) -> np.ndarray:
        for _ in range(ATTEMPTS):
            result = _ink(_transformed(image, self.draw_matrix(rng)))
            if max(result.shape[:2]) <= self.side:
                return result
        raise CapsjaxError(
            f"Distorted images do not fit a canvas of {self.side}x{self.side}. "
            f"Raise {setting('scene.side')}."
        )


class Crop(Scene):
    """A square from anywhere in a training image, and from the middle of any other."""

    crops = True

    def draw(self, rows: np.ndarray, rng: Rng) -> Examples:
        return self._cut(rows, rng.integers(self._spare + 1, size=(len(rows), 2)))

    def validation(self, rng: Rng) -> Examples:
        count = len(self.source.labels)
        return self._cut(np.arange(count), np.tile(self._spare // 2, (count, 1)))

    @property
    def _spare(self) -> np.ndarray:
        return np.array(self.source.fields["images"].shape[:2]) - self.side

    def _cut(self, rows: np.ndarray, corners: np.ndarray) -> Examples:
        def compose(chosen: np.ndarray) -> Arrays:
            windows = _windows(self._images(rows[chosen]), self.side, self.side)
            return {"images": windows[np.arange(len(chosen)), *corners[chosen].T]}

        return Drawn(self, self.source.labels[rows], compose, self.source.identity.take(rows))


SCENES: dict[str, type[Scene]] = {"overlap": Overlap, "affine": Affine, "crop": Crop}


def _windows(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """Views each image's every part of this size: (images, top, left, height, width, channels)."""
    return np.moveaxis(sliding_window_view(images, (height, width), (1, 2), writeable=True), 3, 5)


def _paste(canvases: np.ndarray, images: np.ndarray, corners: np.ndarray) -> np.ndarray:
    _windows(canvases, *images.shape[1:3])[np.arange(len(images)), *corners.T] = images
    return canvases


def _ink_boxes(images: np.ndarray) -> np.ndarray:
    """Finds the least box around each image's pixels above 0: (top, bottom, left, right)."""
    edges = []
    for inked in map(np.asarray, (images.any((2, 3)), images.any((1, 3)))):
        edges += [inked.argmax(1), inked.shape[1] - inked[:, ::-1].argmax(1)]
    return np.stack(edges, 1)


def _ink(image: np.ndarray) -> np.ndarray:
    top, bottom, left, right = _ink_boxes(image[None])[0]
    return image[top:bottom, left:right]


def _transformed(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Resamples an image bilinearly, in a frame large enough to lose nothing."""
    from scipy import ndimage  # late, since few runs need it and it is slow to load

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
