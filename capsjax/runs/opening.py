"""Opens the data that a config names."""

from dataclasses import replace
from typing import Any

from ml_collections import ConfigDict

from capsjax.data.source import READING_KEYS, ROLES, Expected, Source
from capsjax.runs import old_formats
from capsjax.runs.record import FORMAT_VERSION, Record


def expected_of(config: ConfigDict, record: Record | None = None) -> Expected:
    keys, to = config.data, record.preprocessing if record else None
    return Expected(
        task=config.task,
        signals=keys.signals,
        volumes=keys.volumes,
        channels=keys.channels,
        stereo=keys.stereo,
        columns={role: name for role in ROLES if (name := keys[f"{role}_column"])},
        keys={name: keys[name] for name in READING_KEYS if keys[name] is not None},
        is_trained=record is not None,
        settled=record.reading if record else {},
        signal_length=to.signal_length if to else None,
        padded=bool(to and to.padded),
    )


def source_of(
    config: ConfigDict,
    data: Any = None,
    record: Record | None = None,
    labelled: bool = True,
    as_then: bool = True,
) -> Source:
    """Opens `data`, or else the config's, as the run of any `record` reads its own.

    `as_then` is false for other labelled data, which gets today's checks whatever the run's age.
    """
    expected = replace(expected_of(config, record), is_own=data is None, labelled=labelled)
    first_format = record.first_format if record else FORMAT_VERSION
    data = config.data.path if data is None else data
    return old_formats.read_as_then(first_format, config.data.name, data, expected, as_then)
