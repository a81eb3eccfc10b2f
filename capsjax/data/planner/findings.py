"""What the planner has decided so far, why, and what it must ask."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from capsjax.data.formats.table import TABLES
from capsjax.data.layouts.tree import Skipped
from capsjax.data.opening import Opener
from capsjax.data.plan import Plan, Reading
from capsjax.data.shapes import Kind
from capsjax.errors import CapsjaxError

NONE = "none"  # as a key says that there are no groups, no background or no ignored value


class Questions(CapsjaxError):
    """The data could be read in several ways. `reasons` has what was decided all the same."""

    def __init__(self, questions: list[str], reasons: dict[str, str]) -> None:
        listed = "".join(f"\n{n}. {x}" for n, x in enumerate(questions, 1))
        several = f"There are {len(questions)} open questions about the data.{listed}"
        super().__init__(several if len(questions) > 1 else questions[0])
        self.reasons = reasons


class Findings:
    """After a question, the planner goes on as if it had the likelier answer, to find any others.

    Attributes:
      keys: those of `config.data`, the `task`, and the fields of `Reading`.
      earlier: the plan of a trained run, if this is further data for it. Keys that do not fit such
        data are passed over, since the user can no longer change them.
      task: the task that the labels are for, once that is known.
      fields, reasons: for the plan.
      declared: the class of each value of the masks, if the data names them.
      suffixes: of the files that may be a folder's tables of signals.
      totals_in: numbers those of a table's lines that are totals, if the caller knows them.
    """

    suffixes: tuple[str, ...] = (*TABLES, ".ts")
    totals_in: Callable[[list[str]], list[int]] | None = None

    def __init__(
        self, keys: Mapping[str, Any], opener: Opener, earlier: Plan | None = None
    ) -> None:
        stored = asdict(earlier.reading) if earlier else {}
        known = asdict(Reading()) | dict(keys) | {k: x for k, x in stored.items() if x is not None}
        self.keys, self.earlier, self.opener = SimpleNamespace(**known), earlier, opener
        opener.kind = Kind(self.keys.signals, self.keys.volumes, self.keys.channels)
        self.task: Any = None
        self.fields: dict[str, Any] = {}
        self.reasons: dict[str, str] = {}
        self.questions: list[str] = []
        self.skipped = Skipped()
        self.declared: dict[str, str | None] = {}

    @property
    def reading(self) -> Reading:
        return Reading(**{name: getattr(self.keys, name) for name in asdict(Reading())})

    def decide(self, section: str, reason: str, **fields: Any) -> None:
        self.reasons[section] = reason
        self.fields |= fields

    def add(self, section: str, reason: str) -> None:
        """Adds a further reason to a section."""
        if reason not in (old := self.reasons.get(section, "")):
            self.reasons[section] = f"{old}; {reason}" if old else reason

    def ask(self, question: str) -> None:
        if question not in self.questions:
            self.questions.append(question)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Ends with all the questions at once. An error that stops the work is the last of them."""
        try:
            yield
        except CapsjaxError as error:
            self.ask(str(error))
        if self.questions:
            raise Questions(self.questions, self.reasons)
