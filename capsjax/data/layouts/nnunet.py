"""The layout of nnU-Net and the Medical Segmentation Decathlon: imagesTr/, labelsTr/ and so on."""

import json
from collections import defaultdict
from pathlib import Path

from capsjax.data.examples import numbered
from capsjax.data.formats.volumes import stem_of
from capsjax.data.layouts.pairs import Pairs
from capsjax.data.layouts.tree import Row, Skipped
from capsjax.errors import CapsjaxError


class NnUNet(Pairs):
    about = "nnU-Net's layout"
    masks = "labelst[rs]"

    def split_of(self, file: Path) -> str:
        is_test = file.parent.name.lower() in ("imagests", "labelsts")
        return "test" if is_test else super().split_of(file)

    def name_of(self, file: Path, is_mask: bool) -> str:
        return super().name_of(file.with_name(f"{stem_of(file).removesuffix('_0000')}.x"), is_mask)

    def examples(self, images: list[Path], masks: list[Path], skipped: Skipped) -> dict[Path, Row]:
        """NAME_0001 is a further channel of NAME_0000, unless it has a mask of its own."""
        stems, drawn = set(map(stem_of, images)), set(map(stem_of, masks))
        channels = defaultdict(list)
        for file in images:
            name, _, number = stem_of(file).rpartition("_")
            is_channel = len(number) == 4 and f"{name}_0000" in stems and stem_of(file) not in drawn
            channels[file.parent, name if is_channel else file.name].append(file)
        return {own[0]: numbered("path", map(str, own)) for own in channels.values()}

    def rows(self, skipped: Skipped) -> list[Row]:
        rows = super().rows(skipped)
        skipped.pop(self._description(), None)
        return rows

    def _description(self) -> Path:
        top = next(
            x for x in self.root.walk() if any(y.name.lower()[:7] == "labelst" for y in x.folders)
        )
        return top.path / "dataset.json"

    def declared(self) -> dict[str, str | None]:
        """nnU-Net gives a value for each name, and the Decathlon a name for each value."""
        if not (file := self._description()).is_file():
            return {}
        try:
            labels = dict(json.loads(file.read_bytes()).get("labels", {}))
        except (AttributeError, TypeError, ValueError) as error:
            raise CapsjaxError(f"Cannot read {file} ({error}). Correct it, or remove it.") from None
        pairs = ((x, y) if x.isdecimal() else (y, x) for x, y in labels.items())
        names = {str(value): str(name) for value, name in pairs if str(value).isdecimal()}
        return {value: None if name.lower() == "ignore" else name for value, name in names.items()}
