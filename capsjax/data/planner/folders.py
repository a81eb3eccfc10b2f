"""Chooses the layout of a folder of images or volumes, and asks if it could be another."""

import re
from collections import defaultdict
from pathlib import Path

from capsjax.data.examples import ExampleTable, class_name, each_distinct
from capsjax.data.formats.volumes import stem_of
from capsjax.data.layouts.cases import Cases
from capsjax.data.layouts.class_folders import list_classes
from capsjax.data.layouts.drive import Drive
from capsjax.data.layouts.nnunet import NnUNet
from capsjax.data.layouts.pairs import Pairs
from capsjax.data.layouts.tree import Folder, is_volume_file
from capsjax.data.layouts.voc import Voc
from capsjax.data.planner.findings import NONE, Findings
from capsjax.data.planner.groups import OWNER
from capsjax.data.planner.labels import decide_task
from capsjax.errors import CapsjaxError, listing, setting

_PATIENT = re.compile(rf"(?:{OWNER}|p|pt|pat)[ _-]?\d+", re.IGNORECASE)
_COUNTER = re.compile(r"(\D*\d{2,}|\W*\d+)\W*|.")  # as in img01, 7 or a, which are no channels


def layout_of(root: Folder, mask_folder: str | None) -> Pairs | None:
    """Gives the layout of images and masks that a folder plainly has, if it has one."""
    layouts = (x(root, mask_folder) for x in (NnUNet, Voc, Drive, Pairs, Cases))
    return next((x for x in layouts if x.fits()), None)


def list_folder(root: Folder, found: Findings) -> ExampleTable:
    keys = found.keys
    if not root.has_images():
        others = (x for folder in root.walk() for x in folder.other_files)
        if file := next((x for x in others if is_volume_file(x.name)), None):
            raise CapsjaxError(f"Cannot read {file}. It is a volume, so use configs/volumes.py.")
        if keys.volumes:
            raise CapsjaxError(
                f"{root.path} holds no NIfTI, MetaImage or NRRD files, and no folders of DICOM "
                "slices. Name one that does."
            )
    layout = layout_of(root, keys.mask_folder) if keys.task in (None, "segmentation") else None
    if layout or keys.task == "segmentation":
        return _list_pairs(layout or Pairs(root, keys.mask_folder), found)
    table = ExampleTable.of_rows(list_classes(root, found.skipped, keys.group_folders == "outer"))
    table = table.set(label=each_distinct(class_name, table["label"]))
    levels = "class" if set(table["split"]) == {"train"} else "split and class"
    found.decide("data", f"a folder for each {levels} in {root.path}")
    if table["group"].any():
        found.decide("groups", f"folders such as {table['group'][0]}")
    elif not (found.earlier or keys.group_folders):
        _ask_which_level(table.used("train"), found)
        _ask_about_cases(table.used("train"), root, found)
    return decide_task(table, found)


def _list_pairs(layout: Pairs, found: Findings) -> ExampleTable:
    table, root = ExampleTable.of_rows(layout.rows(found.skipped)), layout.root.path
    found.task, found.declared = "segmentation", layout.declared()
    found.decide("data", f"{layout.about} in {root}")
    above = {x.rpartition("/")[0] for x in table["folders"]}
    if isinstance(layout, Cases) and len(above) > 1 and not found.keys.task:
        found.ask(
            f"The cases in {root} have masks, and lie in {listing(sorted(above), 3)}, which may be "
            f"classes. Set {setting('task')} to segmentation or classification."
        )
    return table


def _ask_which_level(table: ExampleTable, found: Findings) -> None:
    """If the same few names recur inside the top folders, those names may be the classes."""
    inner: dict[str, set[str]] = {label: set() for label in table["label"]}
    for label, folders in zip(table["label"], table["folders"], strict=True):
        inner[label] |= {folders.partition("/")[0]} - {""}
    shared = set().union(*inner.values())
    recur = len(shared) < len(inner) or all(x == shared for x in inner.values())
    if len(inner) > 1 and len(shared) > 1 and recur and all(inner.values()):
        found.ask(
            f"The folders {listing(inner, 3)} hold {listing(sorted(shared), 3)}, so either could "
            "be the classes. For GROUP/CLASS, as with a folder for each patient, set "
            f"{setting('data.group_folders', 'outer')}. For CLASS/GROUP, set it to inner, and for "
            "classes without groups, to none."
        )
        found.keys.group_folders = NONE


def _ask_about_cases(table: ExampleTable, root: Folder, found: Findings) -> None:
    """Folders may be named like patients, or may all hold the same files, such as t1 and flair."""
    files = defaultdict(set)
    for label, path in zip(table["label"], table["path"], strict=True):
        files[label].add(stem_of(Path(path)).replace(label, ""))
    usual = next(iter(files.values()), set())
    are_alike = len(files) > 2 and all(x == usual for x in files.values())
    # Files that differ in one digit, as t1 and t2 do, may also be the few examples of a class.
    are_suspect = len({re.sub(r"\d", "", x) for x in usual}) > 1 or len(usual) < len(files)
    are_channels = are_alike and are_suspect and not any(map(_COUNTER.fullmatch, usual))
    if not found.keys.task and (are_channels or all(map(_PATIENT.fullmatch, files))):
        found.ask(
            f"The folders {listing(files, 3)} in {root.path} look like patients or cases, and not "
            "like classes. List each one's files and its label in a CSV, with the columns path, "
            "path_2 and so on, and label. If they are the classes, set "
            f"{setting('task', 'classification')}."
        )
