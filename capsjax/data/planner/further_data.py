"""Reads further data for a trained run, as its plan read its own: to score, or to predict on."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.data.examples import ExampleTable, with_word
from capsjax.data.formats.images import warn_of_frames
from capsjax.data.formats.masks import COLOUR, MaskFile
from capsjax.data.formats.table import TABLES
from capsjax.data.layouts.pairs import IMAGE, Pairs
from capsjax.data.layouts.tree import Folder, is_series
from capsjax.data.opening import Opener
from capsjax.data.pictures import Channels, Part, Picture, Pictures, whole_of
from capsjax.data.plan import Plan
from capsjax.data.planned import Planned, plan_folder
from capsjax.data.planner.arrays import images_among, label_columns, pictures_in, task_of
from capsjax.data.planner.editing import as_edited
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.folders import layout_of
from capsjax.data.planner.groups import decide_groups
from capsjax.data.planner.labels import decide_task, kinds_of, spelt_as
from capsjax.data.planner.listing import OF_ARRAYS, list_examples, places_of, warn_of_skipped
from capsjax.data.planner.mask_pairs import check_pairs, mask_turns
from capsjax.data.planner.tables import list_table
from capsjax.data.preprocess import prepare
from capsjax.data.shapes import Kind, check_batch, check_images, check_masks
from capsjax.errors import CapsjaxError, listing, warn


def _findings(keys: Mapping[str, Any], plan: Plan) -> Findings:
    return Findings(keys, Opener(how=plan.preprocessing.decoding), plan)


def other_examples(data: Any, keys: Mapping[str, Any], plan: Plan) -> Planned:
    """Lists labelled data. The plan that comes back has the task and the description of that."""
    found = _findings(keys, plan)
    if isinstance(data, str | os.PathLike) and (folder := plan_folder(Path(data).expanduser())):
        table, own, opener = as_edited(Planned.read(folder))
        table, task, reasons = table.used(), own.task, {"data": f"the examples in {folder}"}
    else:
        with found.asking():
            try:
                table = list_examples(data, found).used()
            finally:
                warn_of_skipped(found)
            table = ExampleTable.of(table.columns, table.file)
            table = decide_groups(table, kinds_of(table, "classification"), table.places, found)
        opener, task, reasons = found.opener, found.task, found.reasons
    table = _with_classes(table, task, keys["task"], plan)
    return Planned(table, replace(plan, task=task, reasons=reasons), opener)


def _with_classes(table: ExampleTable, task: str, wanted: str, plan: Plan) -> ExampleTable:
    if task != wanted and task != "classification":
        raise CapsjaxError(
            f"This run is for {wanted.replace('_', '-')}, but the data has "
            f"{task.replace('_', '-')} targets. Label it as the run's own data was."
        )
    has_classes = wanted in ("classification", "multi_label")
    return spelt_as(table, plan.classes, task) if has_classes else table


def labelled_arrays(pictures: Pictures, labels: Any, keys: Mapping[str, Any], plan: Plan) -> Part:
    """Takes labels as training does, or in the form in which `Run.predict` gives them."""
    found, ids = _findings(keys, plan), np.arange(len(pictures))
    if keys["task"] == "segmentation":
        with found.asking():
            masks = _masks(pictures, labels, plan, found)
        return Part(pictures, masks, ids, task="segmentation")
    labels = np.asarray(labels)
    found.task = task_of([labels], keys["task"], "`labels`")
    has_words = not any(x.lstrip("-").isdecimal() for x in plan.classes)
    if has_words and labels.dtype.kind in "ui" and labels.ndim == 1 and not found.task:
        labels = np.array([dict(enumerate(plan.classes)).get(x, str(x)) for x in labels.tolist()])
    names = plan.classes if labels.shape[1:] == (len(plan.classes),) else None
    table = ExampleTable.of(label_columns(labels, len(ids), found.task, "`data`", names))
    table = table.set(path="labels", row=ids.astype(str))
    table = table if found.task == "multi_label" else decide_task(table, found)
    table = _with_classes(table, found.task, keys["task"], plan)
    texts = np.stack([table[x] for x in table.names("label")], 1)
    return Part(pictures, texts, ids, task=found.task)


def _masks(pictures: Pictures, masks: Any, plan: Plan, found: Findings) -> np.ndarray:
    """Indices stand for classes, where those are colours or have names."""
    codes = np.array(plan.masks.codes)
    takes_indices = codes.max() >= COLOUR or not set(plan.classes) <= plan.values.keys()

    def checked(mask: Any) -> MaskFile | np.ndarray:
        if isinstance(mask, str | os.PathLike):
            return MaskFile(Path(mask))
        batch = np.asarray(mask)[None]
        like = batch.reshape(*batch.shape[:4], -1) if found.keys.volumes else batch
        return check_masks(batch, like, "the images")[0]

    if isinstance(masks, str | os.PathLike) or len(masks) != len(pictures):
        raise CapsjaxError(f"Give a list of {len(pictures):,} masks, one for each image.")
    own = list(map(checked, masks))
    if takes_indices and all(
        isinstance(x, np.ndarray) and x.ndim != 3 and 0 <= x.min() <= x.max() < len(codes)
        for x in own
    ):
        own = [codes[np.asarray(x, int)] for x in own]
    turns = mask_turns(pictures, np.fromiter(own, object), found)
    turned = (
        replace(x, orientation=n) if isinstance(x, MaskFile) else x
        for x, n in zip(own, turns, strict=True)
    )
    check_pairs(pictures, result := np.fromiter(turned, object), found.keys.pages)
    return result


def pictures_to_predict(
    given: Any, keys: Mapping[str, Any], plan: Plan
) -> tuple[list[str], Pictures]:
    """Names and gives the pictures of a file or a folder, of a batch, or of a list."""
    if not isinstance(given, str | os.PathLike):
        return [], _with_channels(pictures_in(given, plan.preprocessing.kind), plan)
    path, home, inner = places_of(given, found := _findings(keys, plan), labelled=False)
    pictures = _with_channels(_unlabelled(inner, found, plan), plan)
    warn_of_skipped(found)
    if not len(pictures):
        raise CapsjaxError(f"{path} holds no images. Name image files, or a folder of them.")
    warn_of_frames(x for x in pictures if isinstance(x, Path))
    are_files = isinstance(pictures, list)
    names = (str(x) if are_files else f"{inner}[{n}]" for n, x in enumerate(pictures))
    return [x.replace(str(home), str(path), 1) for x in names], pictures


def _unlabelled(path: Path, found: Findings, plan: Plan) -> Pictures:
    opener, suffix, to = found.opener, path.suffix.lower(), plan.preprocessing
    kind = to.kind
    if path.is_dir():
        is_one = kind.volumes and is_series(path)
        return [path] if is_one else _files_in(Folder(path, kind.volumes), found, plan)
    if suffix in TABLES:
        values: Any = whole_of(opener.pictures(list_table(path, found, labelled=False)))
        is_binary = isinstance(values, np.ndarray) and values.max() == 1
        if is_binary and not to.keeps_floats and prepare(values[:1], to).max() <= 1:
            warn(f"{path} has only the pixels 0 and 1, of 255. For white, write 255 or 1.0.")
        return values
    if suffix == ".ts":
        if not kind.signals:
            raise CapsjaxError(f"{path} holds signals. Use configs/signals.py.")
        return check_images(opener.array(str(path)), str(path), kind)
    if suffix not in (*OF_ARRAYS, ".mat"):
        return [path]
    arrays = opener.bundle(path)
    if suffix != ".mat" and not plan.tile:
        images = images_among(arrays, path, 1 if kind.signals else 2 + kind.volumes)
        return check_batch(images, str(path), kind)
    if len(cubes := [x for x in arrays.values() if x.ndim in (3, 4)]) != 1:
        held = listing(arrays)
        raise CapsjaxError(f"{path} holds {held}. Give one cube, (height, width, bands).")
    batch = cubes[0] if cubes[0].ndim == 4 else cubes[0][None]
    return check_images(batch, str(path), Kind(channels=kind.channels))


def _files_in(root: Folder, found: Findings, plan: Plan) -> list[Path]:
    """Leaves out any masks, and the files that are further channels of others."""
    for folder in root.walk():
        folder.note_others(found.skipped)
    files = [x for folder in root.walk() for x in folder.images]
    if plan.task == "segmentation":
        chosen = found.keys.mask_folder
        kinds = dict((layout_of(root, chosen) or Pairs(root, chosen)).kinds())
        found.skipped.add("masks", (x for x in files if kinds[x] != IMAGE))
        if files and not (files := [x for x in files if kinds[x] == IMAGE]):
            raise CapsjaxError("There are only masks to predict on. Name the images.")
    first, *others = plan.reading.channel_names or [""]
    pairs = ((str(x), with_word(str(x), first, name)) for x in files for name in others)
    further = {other for own, other in pairs if other != own}
    return [x for x in files if str(x) not in further]


def _with_channels(pictures: Pictures, plan: Plan) -> Pictures:
    """Joins each file to those of its further channels."""
    names = plan.reading.channel_names or ()

    def joined(picture: Picture) -> Picture:
        if not isinstance(picture, Path):
            return picture
        files = dict.fromkeys(Path(with_word(str(picture), names[0], name)) for name in names)
        return Channels(own) if len(own := tuple(x for x in files if x.exists())) > 1 else picture

    return list(map(joined, pictures)) if isinstance(whole_of(pictures), list) else pictures
