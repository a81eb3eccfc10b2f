"""Scores runs of configs/objects.py on pictures of two and three of their held-out images.

python -m benchmarks.objects RUN... [--split=validation]

A picture counts only if the run's highest classes are exactly its own. Runs whose folders differ
only in their seeds share a row.
"""

import argparse
import re
from collections import defaultdict

import jax
import numpy as np

import capsjax
from capsjax.analysis import load_test_images
from capsjax.runs.run import Run
from capsjax.tables import markdown_text

SIDE_BY_SIDE, SCATTERED = 2000, 500  # pictures, which give 98% to within 0.6 and 1.2 points
CANVAS = 4  # images a side, on which two lie scattered


def draw(labels: np.ndarray, count: int, each: int) -> np.ndarray:
    """Gives the rows of `each` images of different classes, for `count` pictures."""
    rng, classes = np.random.default_rng(each), np.unique(labels)
    members = {x: np.flatnonzero(labels == x) for x in classes}
    chosen = (rng.choice(classes, each, replace=False) for _ in range(count))
    return np.array([[rng.choice(members[x]) for x in own] for own in chosen])


def scattered(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Puts each two images apart on black, and also gives their corners."""
    rng, (count, _, *sides, channels) = np.random.default_rng(0), pairs.shape
    pictures = np.zeros((count, *np.multiply(sides, CANVAS), channels), pairs.dtype)
    corners = np.zeros((count, 2, 2), int)
    for picture, pair, own in zip(pictures, pairs, corners, strict=True):
        while (abs(own[0] - own[1]) < sides).all():
            own[:] = rng.integers(np.multiply(sides, CANVAS - 1) + 1, size=(2, 2))
        for image, (top, left) in zip(pair, own, strict=True):
            picture[top : top + sides[0], left : left + sides[1]] = image
    return pictures, corners


def share_right(scores: np.ndarray, labels: np.ndarray) -> float:
    highest = np.argsort(scores)[:, -labels.shape[1] :]
    return float((np.sort(highest) == np.sort(labels)).all(1).mean())


def measure(run: Run, split: str) -> dict[str, float]:
    images, labels = load_test_images(run, split=split)
    found = {"one": share_right(run.scores(images), labels[:, None])}
    for name, each in (("two", 2), ("three", 3)):
        rows = draw(labels, SIDE_BY_SIDE, each)
        pictures = np.concatenate(images[rows.T], 2)
        found[name] = share_right(run.scores(pictures, resize=False), labels[rows])

    at_once = jax.jit(lambda x: run.model.apply(run.variables, x / 255).scores)  # type: ignore[union-attr]
    scores = np.concatenate([at_once(x) for x in np.split(pictures, SIDE_BY_SIDE // 50)])
    found["three, without windows"] = share_right(scores, labels[rows])

    rows = draw(labels, SCATTERED, 2)
    pictures, corners = scattered(images[rows])
    scores, places = run.locate(pictures)
    found["two, scattered"] = share_right(scores, labels[rows])
    within = np.take_along_axis(places, labels[rows][..., None], 1) - corners
    found["placed on the object"] = ((within >= 0) & (within <= images.shape[1:3])).all(-1).mean()

    rng = np.random.default_rng(0)
    classes = rng.choice(np.unique(labels), SCATTERED)
    rows = np.array([rng.choice(np.flatnonzero(labels == x), 2, replace=False) for x in classes])
    listed = zip(run.objects(np.concatenate(images[rows.T], 2)), classes, strict=True)
    found["two of one class"] = float(np.mean([x.classes.tolist() == [y, y] for x, y in listed]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--split", default="test")
    arguments, groups = parser.parse_args(), defaultdict(list)
    for run in map(capsjax.load, arguments.runs):
        groups[re.sub(r"\+?seed=\d+", "", run.path.name)].append(measure(run, arguments.split))
    rows = []
    for name, results in groups.items():
        columns = 100 * np.array([list(x.values()) for x in results]).T
        spreads = (f" ± {x.std(ddof=1):.1f}" if len(x) > 1 else "" for x in columns)
        rows.append([name, *(f"{x.mean():.1f}{y}" for x, y in zip(columns, spreads, strict=True))])
    print(markdown_text([["run", *results[0]], *rows]))


if __name__ == "__main__":
    main()
