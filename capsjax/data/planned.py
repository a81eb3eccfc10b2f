"""A table of examples with its plan: all that is needed to read a data set alike each time."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from capsjax.data.examples import EXAMPLES, SEEN, ExampleTable, read_examples, write_examples
from capsjax.data.opening import Opener
from capsjax.data.plan import PLAN, Plan, read_plan, write_plan


class Planned(NamedTuple):
    table: ExampleTable
    plan: Plan
    opener: Opener

    @classmethod
    def read(cls, folder: Path) -> "Planned":
        plan = read_plan(folder / PLAN)
        root = Path(os.path.normpath(folder.resolve() / plan.folder)) if plan.folder else Path()
        return cls(read_examples(folder / EXAMPLES, plan.folder), plan, opener_for(plan, root))

    def write(self, folder: Path) -> None:
        """Writes paths from `folder`, so that it can move together with the data."""
        way = None
        if self.plan.folder:
            way = Path(os.path.relpath(self.opener.root, folder.resolve())).as_posix()
        write_examples(self.table, folder / EXAMPLES, way)
        write_plan(replace(self.plan, folder=way), folder / PLAN)

    def left_out(self, split: str) -> int:
        """Counts the examples that a split has lost because the weights have seen them."""
        notes = self.table["note"][self.table["split"] == split]
        return sum(note.startswith(SEEN) for note in notes)

    def leaving_out(self, places: Any, note: Any) -> "Planned":
        return self._replace(table=self.table.set(places, note=note))

    def is_in_place(self) -> bool:
        """Tells whether the first example is where the table says."""
        first = self.table.used()
        has_rows = bool(first["row"][0] or first["tile"][0])
        return self.opener.exists(first["path"][0], has_rows)

    def moved_to(self, path: Path) -> "Planned":
        """Looks for the examples in a folder or a file, or else beside that file."""
        moved = [self._replace(opener=self.opener.at(x)) for x in (path, path.parent)]
        return next((x for x in moved[: 2 - path.is_dir()] if x.is_in_place()), moved[0])


def opener_for(plan: Plan, root: Path) -> Opener:
    to = plan.preprocessing
    return Opener(root, to.kind, to.decoding, plan.tables, plan.tile, plan.dataset, plan.stereo)


def plan_folder(path: Path) -> Path | None:
    """Gives the folder of the plan that `path` names, or of which it names a file."""
    folder = path.parent if path.name in (PLAN, EXAMPLES) else path
    return folder if (folder / PLAN).is_file() else None
