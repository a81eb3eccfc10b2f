"""All that was decided about a data set, which a plan and a run keep as plan.json."""

import dataclasses
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from capsjax.data.formats.masks import IGNORED, code_of
from capsjax.data.formats.table import Mark, Parsing
from capsjax.data.mask_values import OTHERS, MaskValues
from capsjax.data.preprocess import Count, Preprocessing
from capsjax.errors import CapsjaxError, listing
from capsjax.files import replace_text

PLAN = "plan.json"
TASKS = ("classification", "multi_label", "regression", "segmentation")


@dataclass(frozen=True)
class Reading:
    """How further data of the same kind is read. Most fields are keys of `config.data`.

    Attributes:
      label_end: of a table without a header, unless a new one plainly has it at the other.
      samples: the names of a signal's columns.
      channel_names: the word by which the files of one example's channels differ.
    """

    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    group_folders: str | None = None
    group_pattern: str | None = None
    header: bool | None = None
    decimal_mark: Mark | None = None
    signal_columns: str | None = None
    mask_folder: str | None = None
    mask_orientation: str | None = None
    label_end: Literal["first", "last"] | None = None
    samples: tuple[str, ...] | None = None
    channel_names: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Plan:
    """docs/data.md explains the fields. `reasons` has a sentence for each of `SECTIONS`."""

    task: Literal["classification", "multi_label", "regression", "segmentation"]
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    folder: str | None = None
    dataset: str | None = None
    stereo: bool = False
    reading: Reading = Reading()
    tables: dict[str, Parsing] = field(default_factory=dict)
    values: dict[str, str | None] = field(default_factory=dict)
    background: str | None = None
    by_colour: bool = False
    smoothed: bool = False
    tile: Count | None = None
    held_out: tuple[Literal["validation", "test"], ...] = ()
    reasons: dict[str, str] = field(default_factory=dict)

    def stays_whole(self, split: str) -> bool:
        """A published test split does, so that results can be compared with published ones."""
        return bool(self.dataset) and split == "test" and split not in self.held_out

    @property
    def masks(self) -> MaskValues:
        return MaskValues(self.classes, self.values, self.background, self.by_colour, self.smoothed)


_SCALING = "value_range", "mean", "deviation", "lowest", "highest", "clips", "each_standardised"
_SIZE = "depth", "height", "width", "channels", "signal_length", "padded", "pages", "windowed"
SECTIONS = {
    "data": ("folder", "dataset", "stereo"),
    "reading": (*(x.name for x in dataclasses.fields(Reading)), "tables"),
    "task": ("task",),
    "classes": ("classes",),
    "masks": ("values", "background", "by_colour", "smoothed", "tile"),
    "groups": (),
    "splits": ("held_out",),
    "size": (*_SIZE, "spacing", "given_sides", "given_lengths"),
    "scaling": _SCALING,
}
_NESTED = {"preprocessing": Preprocessing, "reading": Reading}


def write_plan(plan: Plan, file: Path) -> None:
    """Writes a line for each field. It leaves out ways of reading that are not set."""
    fields = dataclasses.asdict(plan)
    fields |= fields["preprocessing"] | fields["reading"]
    sections = []
    for name, keys in SECTIONS.items():
        own = {x: fields[x] for x in keys if name != "reading" or fields[x] not in (None, {})}
        own["reason"] = plan.reasons.get(name, "")
        lines = (f'    "{key}": {json.dumps(x, ensure_ascii=False)}' for key, x in own.items())
        if own != {"reason": ""} and (name != "masks" or plan.values):
            sections.append(f'  "{name}": {{\n' + ",\n".join(lines) + "\n  }")
    replace_text(file, "{\n" + ",\n".join(sections) + "\n}\n")


def read_plan(file: Path) -> Plan:
    try:
        sections = msgspec.convert(json.loads(file.read_bytes()), dict[str, dict[str, Any]])
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise CapsjaxError(f"Cannot read {file} ({error}). Correct it, or plan again.") from None
    fields: dict[str, Any] = {"reasons": {k: x.pop("reason", "") for k, x in sections.items()}}
    for name, own in sections.items():
        if odd := [key for key in own if key not in SECTIONS.get(name, ())]:
            known = listing(SECTIONS.get(name) or SECTIONS, 20)
            raise CapsjaxError(
                f"{file} has the unknown field {name}.{odd[0]}. Choose from {known}."
            )
        fields |= own
    try:
        plan = msgspec.convert(fields | dict.fromkeys(_NESTED, fields), Plan)
    except msgspec.ValidationError as error:
        cause = re.sub(r"\$(\.preprocessing|\.reading)?\.?", "", str(error)).replace("`", "")
        raise CapsjaxError(f"{file} has a wrong field: {cause}. Correct it.") from None
    if fault := _fault(plan):
        raise CapsjaxError(f"{file} has a wrong field: {fault}. Correct it.")
    return plan


def _fault(plan: Plan) -> str | None:
    """Names a field that contradicts another."""
    to, least = plan.preprocessing, 1 if plan.task == "regression" else 2
    if not least <= len(set(plan.classes)) == len(plan.classes):
        return f"classes must have at least {least}, and none twice"
    if to.value_range and not to.value_range[0] < to.value_range[1]:
        return "value_range must rise"
    needs_floats = to.mean or to.deviation or to.depth or to.signal_length
    for pair, needed in (("mean", "deviation"), needs_floats), (("lowest", "highest"), to.clips):
        lengths = {len(getattr(to, name) or ()) for name in pair}
        if lengths != {to.channels} and (needed or lengths != {0}):
            return f"{' and '.join(pair)} must each have a number for each of the channels"
    if to.windowed and plan.task != "segmentation":
        return "windowed is only for a segmentation"
    if to.signal_length and to.width != 1:
        return "width must be 1 for signals"
    if plan.task != "segmentation":
        return None
    try:
        named = {plan.values[x] for x in plan.values if x != OTHERS and code_of(x) is not None}
    except CapsjaxError as error:
        return f"in values, {str(error).rstrip('.')}"
    if named - {None} != set(plan.classes) or plan.values.get(OTHERS) not in (None, *named):
        return f"values must give each of the classes, {listing(plan.classes)}, and no other"
    if len(plan.classes) > IGNORED or plan.background not in (None, *plan.classes):
        return f"background must be null or one of the classes, of which there may be {IGNORED}"
    return None
