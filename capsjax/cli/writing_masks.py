"""Writes the masks that `capsjax predict` finds, each at its image's size, as PNG or NIfTI."""

import argparse
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.mask_files import code_of, mask_image
from capsjax.data.source import Picture, Pictures
from capsjax.data.sources.file_tree import Folder
from capsjax.data.sources.masked_images import IMAGE, kinds_of_files
from capsjax.data.volume_files import is_volume, stem_of, write_like
from capsjax.errors import CapsjaxError, listing, warn
from capsjax.files import replacing
from capsjax.runs.run import Run


def write_masks(
    run: Run, found: list[tuple[list[str], Pictures]], arguments: argparse.Namespace
) -> list[dict[str, Any]]:
    """Gives each image's name, the file of its mask, and each class's share of that."""
    inputs = {name: x for names, pictures in found for name, x in zip(names, pictures, strict=True)}
    read = {x.resolve() for x in inputs.values() if isinstance(x, Path)}
    folders = (
        Folder(x.expanduser(), run.config.data.volumes)
        for x in arguments.paths
        if x.expanduser().is_dir()
    )
    if masks := [
        str(x)
        for top in folders
        for x, kind in kinds_of_files(top, run.config.data.mask_folder)
        if kind != IMAGE
    ]:
        warn(f"Skipping masks: {listing(masks, 3)}.")
        inputs = {name: inputs[name] for name in sorted(inputs.keys() - masks)}
    if not inputs:
        raise CapsjaxError("There are only masks to predict on. Name the images.")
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
    entries, each = [], run.whole_scores(list(inputs.values()), arguments.invert, arguments.resize)
    for (name, picture), file, slabs in zip(inputs.items(), files, each, strict=True):
        pieces, kept, counts = [], [], np.zeros(len(run.class_names))
        for slab in slabs:
            pieces.append(slab.argmax(-1).astype(np.uint8))
            counts += np.bincount(pieces[-1].ravel(), minlength=len(counts))
            if extras:
                kept.append((slab / slab.sum(-1, keepdims=True).clip(1e-30)).astype(np.float16))
        file.parent.mkdir(parents=True, exist_ok=True)
        _write_mask(np.concatenate(pieces), file, picture, run.class_names)
        if extras:
            _write_array(np.concatenate(kept), _probabilities_file(file), picture)
        shares = counts / counts.sum()
        named = dict(zip(run.class_names, shares.tolist(), strict=True))
        entries.append({"path": name, "mask": str(file), "shares": named})
    return entries


def _write_mask(mask: np.ndarray, file: Path, picture: Picture, class_names: list[str]) -> None:
    """Writes it with the values or the colours of the training masks."""
    if mask.ndim == 3:
        codes = [code_of(name) for name in class_names]
        return _write_array(np.array(codes, np.min_scalar_type(max(codes)))[mask], file, picture)
    with replacing(file) as stream:
        mask_image(mask, class_names).save(stream, "png")


def _write_array(values: np.ndarray, file: Path, picture: Picture) -> None:
    with replacing(file) as stream:
        if isinstance(picture, Path) and is_volume(picture):
            if values.dtype.kind == "f":  # NIfTI has no float16
                write_like(np.rint(values * np.float16(255)).astype("u1"), picture, stream, 1 / 255)
            else:
                write_like(values, picture, stream)
        else:
            np.save(stream, values)


def _probabilities_file(mask: Path) -> Path:
    return mask.with_name(
        f"{stem_of(mask)}_probabilities{'.nii.gz' if is_volume(mask) else '.npy'}"
    )


def files_for(
    inputs: dict[str, Picture], folder: Path, are_volumes: bool, ending: str = ""
) -> list[Path]:
    """Keeps the folders that tell the images apart, and their suffixes too where those do."""
    paths = [Path(os.path.abspath(name)) for name in inputs]
    top = os.path.commonpath([path.parent for path in paths])
    whole = [str(path.relative_to(top)) for path in paths]
    stems = [
        str(Path(name).with_name(stem_of(Path(name)))) if isinstance(picture, Path) else name
        for name, picture in zip(whole, inputs.values(), strict=True)
    ]
    counts = Counter(stem.casefold() for stem in stems)
    chosen = (
        stem if counts[stem.casefold()] == 1 else name
        for stem, name in zip(stems, whole, strict=True)
    )
    suffixes = (
        ".png" if not are_volumes else ".nii.gz" if isinstance(x, Path) else ".npy"
        for x in inputs.values()
    )
    return [
        folder / f"{name}{ending}{suffix}" for name, suffix in zip(chosen, suffixes, strict=True)
    ]
