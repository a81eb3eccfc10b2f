"""Writes the masks that `capsjax predict` finds, each at its image's size, as PNG or NIfTI."""

import argparse
import itertools
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.formats.masks import mask_image
from capsjax.data.formats.volumes import is_volume, stem_of, write_like
from capsjax.data.pictures import Picture, files_of
from capsjax.errors import CapsjaxError, listing
from capsjax.files import replacing
from capsjax.runs.run import Run
from capsjax.runs.scoring import Segmenting


def write_masks(
    run: Run, names: list[str], way: Segmenting, arguments: argparse.Namespace
) -> list[dict[str, Any]]:
    """Gives each image's name, the file of its mask, and each class's share of that."""
    inputs, codes = dict(zip(names, way.pictures, strict=True)), run.task.masks.codes  # type: ignore[attr-defined]
    read = {file.resolve() for x in inputs.values() for file in files_of(x)}
    files = files_for(
        inputs, (arguments.output or run.path / "masks").expanduser(), run.config.data.volumes
    )
    extras = [_probabilities_file(file) for file in files] if arguments.probabilities else []
    if clashing := [file for file in files + extras if file.resolve() in read]:
        raise CapsjaxError(f"A mask would replace {listing(clashing, 3)}. Choose another --output.")
    if (present := [file for file in files + extras if file.exists()]) and not arguments.force:
        raise CapsjaxError(
            f"There are masks already: {listing(present, 3)}. Use another --output, or --force."
        )
    entries, each = [], replace(way, pictures=list(inputs.values())).slabs()
    for (name, picture), file, slabs in zip(inputs.items(), files, each, strict=True):
        pieces, kept, counts = [], [], np.zeros(len(run.class_names))
        for slab in slabs:
            pieces.append(slab.argmax(-1).astype(np.uint8))
            counts += np.bincount(pieces[-1].ravel(), minlength=len(counts))
            if extras:
                kept.append((slab / slab.sum(-1, keepdims=True).clip(1e-30)).astype(np.float16))
        file.parent.mkdir(parents=True, exist_ok=True)
        _write_mask(np.concatenate(pieces), file, picture, codes)
        if extras:
            _write_array(np.concatenate(kept), _probabilities_file(file), picture)
        shares = counts / counts.sum()
        named = dict(zip(run.class_names, shares.tolist(), strict=True))
        entries.append({"path": name, "mask": str(file), "shares": named})
    return entries


def _write_mask(mask: np.ndarray, file: Path, picture: Picture, codes: list[int]) -> None:
    """Writes it with the values or the colours of the training masks."""
    if mask.ndim == 3:
        return _write_array(np.array(codes, np.min_scalar_type(max(codes)))[mask], file, picture)
    with replacing(file) as stream:
        mask_image(mask, codes).save(stream, "png")


def _write_array(values: np.ndarray, file: Path, picture: Picture) -> None:
    with replacing(file) as stream:
        if not is_volume(file):
            np.save(stream, values)
        elif values.dtype.kind == "f":  # NIfTI has no float16
            write_like(
                np.rint(values * np.float16(255)).astype("u1"),
                files_of(picture)[0],
                stream,
                1 / 255,
            )
        else:
            write_like(values, files_of(picture)[0], stream)


def _probabilities_file(mask: Path) -> Path:
    return mask.with_name(
        f"{stem_of(mask)}_probabilities{'.nii.gz' if is_volume(mask) else '.npy'}"
    )


def files_for(
    inputs: dict[str, Picture], folder: Path, are_volumes: bool, ending: str = ""
) -> list[Path]:
    """Keeps the folders that tell the images apart, and their suffixes too where those do.

    No two get one file, even on a disk that ignores letter case.
    """
    paths = [Path(os.path.abspath(name)) for name in inputs]
    top = os.path.commonpath([path.parent for path in paths])
    whole = [path.relative_to(top) for path in paths]
    stems = [
        str(x.with_name(stem_of(x)) if files_of(y) and not Path(top, x).is_dir() else x)
        for x, y in zip(whole, inputs.values(), strict=True)
    ]
    counts, taken, files = Counter(stem.casefold() for stem in stems), set[str](), []
    for stem, name, picture in zip(stems, map(str, whole), inputs.values(), strict=True):
        options = itertools.chain(
            [stem] if counts[stem.casefold()] == 1 else [],
            [name],
            (f"{name}_{n}" for n in itertools.count(2)),
        )
        chosen = next(
            x for x in options if not {x.casefold(), f"{x.casefold()}_probabilities"} & taken
        )
        taken |= {chosen.casefold(), f"{chosen.casefold()}_probabilities"}
        suffix = ".png" if not are_volumes else ".nii.gz" if files_of(picture) else ".npy"
        files.append(folder / f"{chosen}{ending}{suffix}")
    return files
