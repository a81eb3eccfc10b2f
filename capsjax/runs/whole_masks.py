"""Measures a segmentation against its masks as they were given, in training and afterwards."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from capsjax.data.formats.images import Header
from capsjax.data.preprocess import Preprocessing, headers_of, prepare_one
from capsjax.data.stored import Stored
from capsjax.runs.sliding import Slabs, Whole, slide, working_size
from capsjax.tasks.base import Statistics
from capsjax.tasks.mask_metrics import compare


def mask_statistics(
    task: Any,
    examples: Stored,
    to: Preprocessing,
    score: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
    batch_size: int,
) -> Statistics:
    """Scores a split during training. `score` and `batch_size` are as for `slide`."""
    assert examples.originals
    pictures, masks = examples.originals
    headers = headers_of(pictures, to.decoding)
    sizes = [working_size(pictures[row], x, to, not to.windowed) for row, x in enumerate(headers)]

    def wholes() -> Iterator[Whole]:
        for row, (header, size) in enumerate(zip(headers, sizes, strict=True)):
            if size == to.sides:
                yield Whole(examples.images[examples.rows[row]], header.sides, examples.labels[row])
            else:
                mask = task.masks.indices(masks[row], size)
                yield Whole(prepare_one(pictures[row], to.at(size)), header.sides, mask)

    return compared(task, slide(wholes(), to.sides, score, batch_size), masks, headers)


def compared(task: Any, scores: Iterable[Slabs], masks: Any, headers: list[Header]) -> Statistics:
    scored = zip(scores, masks, headers, strict=True)
    each = [compare(x, task.masks.indices(y), task.foreground, z.spacing) for x, y, z in scored]
    statistics = {name: np.stack([x[name] for x in each]) for name in each[0]}
    return statistics | task.of_each_image(statistics)
