"""A folder for each case, with one mask and a file for each channel, as in BraTS and KiTS."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from capsjax.data.examples import numbered
from capsjax.data.formats.volumes import stem_of
from capsjax.data.layouts.names import holds_masks, place_of, words_of
from capsjax.data.layouts.pairs import IMAGE, MASK, Pairs
from capsjax.data.layouts.tree import Folder, Row, Skipped
from capsjax.errors import CapsjaxError, listing

MOST_FILES = 12  # in a case's folder. A folder with more is a class, or holds slices.


def _ending(file: Path) -> str:
    """Gives what a file's name adds to its folder's."""
    return stem_of(file).lower().replace(file.parent.name.lower(), "", 1)


def _masks(folder: Folder) -> list[Path]:
    return [x for x in folder.images if any(map(holds_masks, words_of(_ending(x))))]


def _is_case(folder: Folder) -> bool:
    return 1 < len(folder.images) <= MOST_FILES and len(_masks(folder)) == 1


class Cases(Pairs):
    about = "a folder for each case"

    def fits(self) -> bool:
        """Most folders of images must be cases, and their masks must be named alike."""
        filled = [x for x in self.root.walk() if x.images]
        endings = Counter(_ending(_masks(x)[0]) for x in filled if _is_case(x))
        return not self.chosen and 2 * max(endings.values(), default=0) > max(2, len(filled))

    def kinds(self, folder: Folder | None = None, kind: str = "") -> Iterator[tuple[Path, str]]:
        return ((y, MASK if y in _masks(x) else IMAGE) for x in self.root.walk() for y in x.images)

    def rows(self, skipped: Skipped) -> list[Row]:
        cases = {x: [y for y in x.images if y not in _masks(x)] for x in self.root.walk()}
        usual = Counter(tuple(sorted(map(_ending, x))) for x in cases.values() if x).most_common(1)[
            0
        ][0]
        rows = []
        for folder, files in cases.items():
            folder.note_others(skipped)
            if not (files and _masks(folder)):
                skipped.add("images that have no mask (predict reads them)", folder.images)
                continue
            if not _is_case(folder) or tuple(sorted(map(_ending, files))) != usual:
                raise CapsjaxError(
                    f"{folder.path} has {listing(x.name for x in folder.images)}, where other "
                    f"cases have one mask and {listing(x or 'one image' for x in usual)}. Make "
                    "them alike, or list the files in a CSV with the columns path, path_2 and so "
                    "on, and mask."
                )
            above = "/".join(place_of(folder.path.relative_to(self.root.path) / "file"))
            own = {
                "mask": str(_masks(folder)[0]),
                "split": self.split_of(files[0]),
                "folders": above,
            }
            rows.append(numbered("path", map(str, sorted(files, key=_ending))) | own)
        return rows
