"""Downloads the files that tensorflow-datasets lists for a data set, into its usual cache."""

import sys
from pathlib import Path

import pooch
import tensorflow_datasets as tfds

from capsjax.errors import CapsjaxError, is_terminal, setting

CONNECT_SECONDS, STALL_SECONDS = 5, 30  # after which a server counts as out of reach
RETRIES = 2  # which ride out a dropped connection, and give up on a dead network in seconds


def data_dir() -> Path:
    return Path(tfds.core.constants.get_default_data_dir()).expanduser()


def download_files(name: str) -> dict[str, Path]:
    """Gives a data set's files, checked against their hashes, by name without .gz."""
    folder, files = data_dir() / "downloads" / name, {}
    for url, info in tfds.builder_cls(name).url_infos.items():
        # TFDS gives its own downloads other names.
        alike = (x for x in folder.glob("*") if x.stat().st_size == info.size)
        file = next((x for x in alike if pooch.file_hash(x) == info.checksum), None)
        files[info.filename.removesuffix(".gz")] = file or _fetch(
            url, folder / info.filename, info.checksum
        )
    return files


def _fetch(url: str, file: Path, checksum: str) -> Path:
    """The file gets its name only once it is whole."""
    registry, urls = {file.name: f"sha256:{checksum}"}, {file.name: url}
    cache = pooch.Pooch(file.parent, "", registry, urls, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(
        is_terminal(sys.stderr), timeout=(CONNECT_SECONDS, STALL_SECONDS)
    )
    try:
        return Path(cache.fetch(file.name, downloader=downloader))
    except (OSError, ValueError) as error:
        cause = str(error) if isinstance(error, OSError) else "its checksum is wrong"
        raise CapsjaxError(
            f"Cannot download {url}: {cause}. Get it by hand and save it as {file}, or set "
            f"{setting('data.path')} to a copy of the data, or use the quickstart config."
        ) from None
