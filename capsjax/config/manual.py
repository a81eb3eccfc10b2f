"""Describes the keys, for `--help` and for the tables of docs/config.md.

`python -m capsjax.config.manual docs/config.md` brings that page up to date.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from capsjax.config.schema import OPEN_GROUPS, SECTIONS


def _rows(section: str) -> list[tuple[str, str, str]]:
    rows = [(name, _spelt(key.default), key.doc) for name, key in SECTIONS[section].items()]
    groups = OPEN_GROUPS.items() if section == "Model" else ()
    return rows + [(f"{name}.KEY", "its own", doc) for name, doc in groups]


def _spelt(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    return "unset" if value is None else str(value)


def help_text() -> str:
    lines = ["Override a key with --config.KEY=VALUE. Each is shown with its default."]
    for section in SECTIONS:
        lines.append(f"\n{section}:")
        for name, default, doc in _rows(section):
            plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", doc).replace("`", "")
            start = f"  {name} ({default})".ljust(37) + " "
            lines += textwrap.wrap(plain, 100, initial_indent=start, subsequent_indent=" " * 38)
    return "\n".join(lines)


def with_tables(page: str) -> str:
    """Replaces the first table under each section's heading."""
    for section in SECTIONS:
        rows = "".join(f"| `{name}` | {x} | {doc} |\n" for name, x, doc in _rows(section))
        table = "| key | default | meaning |\n| --- | --- | --- |\n" + rows
        page = re.sub(rf"(## {section}\n(?:[^|\n].*\n|\n)*)(?:\|.*\n)+", rf"\g<1>{table}", page)
    return page


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_tables(file.read_text("utf-8")), "utf-8")
