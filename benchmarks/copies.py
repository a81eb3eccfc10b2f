"""Measures how well copies are recognised: python -m benchmarks.copies DATA

It takes the splits that `custom.py` would. Every test image that matches a training image counts as
a false match, though some may be true copies, so that metric is an upper bound.
"""

import io
import sys
from collections.abc import Callable

import numpy as np
from PIL import Image

import capsjax
from capsjax.data.examples import codes_of
from capsjax.data.sketches import near_copies, sketches_of
from capsjax.data.storing import store
from capsjax.runs.planning import plan_for

COPIED = 500


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(file)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG at quality 85": lambda x: as_jpeg(x, 85),
    "JPEG at quality 50": lambda x: as_jpeg(x, 50),
    "mirrored and turned": lambda x: x.transpose(Image.Transpose.TRANSVERSE),
    "twice the size": lambda x: x.resize((2 * x.width, 2 * x.height)),
    "half the size": lambda x: x.resize((x.width // 2, x.height // 2)),
}


def main(path: str) -> None:
    table, plan, opener = plan_for(capsjax.load_config("custom", {"data.path": path}))
    train, test = (opener.pictures(table.take(table["split"] == x)) for x in ("train", "test"))
    to, kinds = plan.preprocessing, codes_of(table["label"][table["split"] == "train"])
    known = sketches_of([store(train, to)], to)

    def share(pictures: list) -> str:
        matched = set(near_copies(sketches_of([store(pictures, to)], to), known, kinds)[0])
        return f"{len(matched):,} of {len(pictures):,} ({len(matched) / len(pictures):.2%})"

    print("test images that match:", share(list(test)))
    chosen = [train[row] for row in np.linspace(0, len(train) - 1, COPIED).astype(int)]
    images = [
        Image.fromarray(x.squeeze())
        if isinstance(x, np.ndarray)
        else Image.open(str(x)).convert("RGB")
        for x in chosen
    ]
    for name, change in CHANGES.items():
        print(
            f"copies found, {name}:", share([np.atleast_3d(np.asarray(change(x))) for x in images])
        )


if __name__ == "__main__":
    main(sys.argv[1])
