"""Writes files so that a crash or a full disk never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from capsjax.errors import CapsjaxError


@contextmanager
def replacing(file: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Opens a draft, which takes the place of `file` only once it is whole and on the disk."""
    draft = file.with_name(
        f"{file.name[:50]}.{secrets.token_hex(8)}.tmp"
    )  # which no user's file is
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def replace_text(file: Path, text: str) -> None:
    with replacing(file) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def refuse_to_replace(file: Path | None, force: bool) -> None:
    if file and file.exists() and not force:
        raise CapsjaxError(f"{file} exists. Choose another name, or pass --force.")
