"""Opens the data that a config names."""

from typing import Any

from ml_collections import ConfigDict

from capsjax.data.source import Source
from capsjax.data.sources import open_source


def source_of(config: ConfigDict, data: Any = None, first_format: int | None = None) -> Source:
    """Opens `data`, or else the config's, as a run that began in `first_format` reads it."""
    keys = config.data
    source = open_source(keys.name, keys.path if data is None else data, keys.stereo)
    for part in source.parts.values() if first_format == 1 else ():
        x: Any = part.pictures  # format 1 takes any split of wide integers that fit for bytes
        wide = isinstance(x, np.ndarray) and x.dtype.kind in "ui" and x.dtype.itemsize != 2
        if wide and x.size and x.min() >= 0 and x.max() <= 255:
            part.pictures = x.astype(np.uint8, copy=False)
    return source
