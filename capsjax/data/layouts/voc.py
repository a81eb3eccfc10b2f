"""Pascal VOC's layout, in which only some images have masks, and text files list the splits."""

from pathlib import Path

from capsjax.data.formats.table import lines_of
from capsjax.data.layouts.names import split_of
from capsjax.data.layouts.pairs import Pairs
from capsjax.data.layouts.tree import Row, Skipped


class Voc(Pairs):
    about = "Pascal VOC's layout"
    masks = "segmentationclass"

    def examples(self, images: list[Path], masks: list[Path], skipped: Skipped) -> dict[Path, Row]:
        drawn = {file.stem for file in masks}
        skipped.add("images that have no mask", (x for x in images if x.stem not in drawn))
        return super().examples([x for x in images if x.stem in drawn], masks, skipped)

    def rows(self, skipped: Skipped) -> list[Row]:
        rows, splits = super().rows(skipped), dict[str, str]()
        for file in sorted(
            Path(rows[0]["mask"]).parent.parent.glob("ImageSets/Segmentation/*.txt")
        ):
            skipped.pop(file, None)
            if split := split_of(file.stem):
                splits |= {line.strip(): split for line in lines_of(file)}
        return [x | {"split": splits.get(Path(x["path"]).stem, x["split"])} for x in rows]
