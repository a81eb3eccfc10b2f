"""All that capsjax knows of the run folders of earlier releases.

A record and a config are brought up to date on opening. Data cannot be, since a run knows its data
by a fingerprint. So a record keeps its `first_format`, which other modules only pass to this one.
"""

from capsjax.runs.old_formats.readers import (
    fingerprint,
    overlooks_near_copies,
    read_as_then,
    read_orbax,
    trained_digests,
    unseen_by_name,
)
from capsjax.runs.old_formats.settings import (
    inherit,
    upgraded_config,
    upgraded_record,
    variables_then,
    without_penalties,
)

__all__ = [
    "fingerprint",
    "inherit",
    "overlooks_near_copies",
    "read_as_then",
    "read_orbax",
    "trained_digests",
    "unseen_by_name",
    "upgraded_config",
    "upgraded_record",
    "variables_then",
    "without_penalties",
]
