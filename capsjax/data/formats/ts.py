"""Reads the .ts files of the UCR and UEA archives of time series.

After a header of lines such as `@classLabel true a b`, each line is one example. Colons part its
channels and its label, and commas part its samples.
"""

from pathlib import Path

import numpy as np

from capsjax.data.formats.table import lines_of
from capsjax.errors import CapsjaxError
from capsjax.memory import require_memory


def read_ts(path: Path) -> tuple[np.ndarray, list[str], bool]:
    """Gives the signals, any labels, and whether the file says that those are numeric targets."""
    lines = {n: text for n, x in enumerate(lines_of(path), 1) if (text := x.strip())}
    tags = {tuple(x.lower().split()[:2]) for x in lines.values() if x.startswith("@")}
    rows = {n: x.split(":") for n, x in lines.items() if x[0] not in "@#%"}
    if ("@data",) not in tags or not rows:
        raise CapsjaxError(f"{path} has no line @data with series below it. Check the file.")
    if ("@timestamps", "true") in tags:
        raise CapsjaxError(f"{path} has time stamps. Resample its series at even steps.")
    regresses = ("@targetlabel", "true") in tags
    has_labels = regresses or ("@classlabel", "true") in tags
    labels = [row.pop().strip() for row in rows.values() if has_labels]
    return _signals(path, rows), labels, regresses


def _signals(path: Path, rows: dict[int, list[str]]) -> np.ndarray:
    """Gives (examples, time, channels). The shorter series end in NaN."""
    channels = len(next(iter(rows.values())))
    length = max((x.count(",") + 1 for row in rows.values() for x in row), default=1)
    require_memory(8 * len(rows) * length * channels, str(path), "Use fewer or shorter series.")
    signals = np.full((len(rows), length, channels), np.nan)
    for signal, (number, row) in zip(signals, rows.items(), strict=True):
        try:
            for own, text in zip(signal.T, row, strict=True):
                samples = text.replace("?", "nan").split(",")
                own[: len(samples)] = samples
        except ValueError:
            raise CapsjaxError(
                f"Line {number} of {path} is not {channels} series of numbers and then any label. "
                "Correct it, or remove it."
            ) from None
    return signals
