"""The cache is private, checked and bounded, and no draft takes the place of a user's file."""

import os
import shutil
import time

import numpy as np
import pytest
from support import listed, save

from capsjax.cache_folder import cache_folder, tidy_cache
from capsjax.data.cache import cached_array, find_cached
from capsjax.files import replace_text


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for index in range(4):
        save(np.full((9, 9), index, "u1"), tmp_path / f"pets/{index % 2}/{index}.png")
    return shutil.make_archive(tmp_path / "pets", "zip", tmp_path / "pets")


def files_of(archive):
    return listed(archive)["train"].pictures


def entry(name):
    return cached_array(name, "", (10**6,), "u1", [np.ones(10**6)])


def test_only_its_owner_can_read_it(archive, tmp_path):
    (tmp_path / "cache/capsjax").mkdir(0o755, parents=True)
    files_of(archive), entry("a")
    paths = [tmp_path / "cache/capsjax", *(tmp_path / "cache/capsjax").rglob("*")]
    assert len(paths) > 10 and not any(path.stat().st_mode & 0o077 for path in paths)


def test_an_archive_that_has_lost_a_file_is_unpacked_again_and_goes_with_its_zip(archive):
    files_of(archive)[0].unlink()
    files = files_of(archive)
    assert len(files) == 4
    files[1].write_bytes(b"")
    assert files_of(archive)[1].stat().st_size
    os.remove(archive)
    tidy_cache()
    assert not list(cache_folder("archives").rglob("*.png"))


def test_the_entries_unused_for_longest_make_room(archive, monkeypatch):
    monkeypatch.setenv("CAPSJAX_CACHE_GB", "0.0035")
    for name, days in (("stale", 40), ("a", 3), ("b", 2), ("c", 1)):
        os.utime(entry(name).filename, (time.time() - days * 86400,) * 2)
    assert find_cached("a", "") is not None  # which makes b the oldest
    entry("d")
    assert [x for x in ("stale", *"abcd") if find_cached(x, "") is not None] == ["a", "c", "d"]


def test_writing_a_file_leaves_its_neighbours_alone(tmp_path):
    (tmp_path / "page.html.tmp").write_text("mine")
    replace_text(tmp_path / "page.html", "new")
    assert {x.name: x.read_text() for x in tmp_path.iterdir()} == {
        "page.html.tmp": "mine",
        "page.html": "new",
    }
