"""Data sets that are too large for memory, which here means over a kilobyte."""

import signal

import numpy as np
import pytest
from PIL import Image
from support import finish, load_data, load_path, start

import capsjax
from capsjax.data import cache, preprocess, stored
from capsjax.training import devices

IMAGES = np.random.default_rng(0).integers(256, size=(40, 20, 20), dtype=np.uint8)
LABELS = np.arange(40) % 2


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Sends all data to a new cache, in many pieces, and lists the arrays that are there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LARGEST_IN_MEMORY", 1000)
    monkeypatch.setattr(stored, "PIECE_BYTES", 3000)
    return lambda: {x: x.stat().st_ino for x in (tmp_path / "cache").rglob("*.npy*")}


@pytest.fixture
def folder(tmp_path):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (tmp_path / "data" / str(label)).mkdir(exist_ok=True, parents=True)
        Image.fromarray(image).convert("RGB").save(tmp_path / "data" / str(label) / f"{index}.png")
    return tmp_path / "data"


@pytest.mark.parametrize("kind", ["folder", "bytes", "compressed floats"])
def test_the_cache_gives_what_memory_does_and_is_reused(kind, folder, request, monkeypatch):
    path = folder if kind == "folder" else folder / "x.npz"
    if kind == "bytes":
        np.savez(path, x=IMAGES, y=LABELS)
    elif kind != "folder":
        np.savez_compressed(path, x=IMAGES / 255, y=LABELS)
    expected, entries = load_path(path), request.getfixturevalue("entries")
    cached = load_path(path)
    assert not cached.dataset.train.images.flags.owndata and entries()
    np.testing.assert_array_equal(cached.train.images, expected.train.images)
    before = entries()
    monkeypatch.setattr(preprocess, "prepare_one", None)
    assert load_path(path).fingerprint() == expected.fingerprint()
    assert entries() == before


def test_a_changed_source_replaces_its_entry(folder, entries):
    before, count = load_path(folder).fingerprint(), len(entries())
    Image.fromarray(255 - IMAGES[4]).convert("RGB").save(folder / "0" / "4.png")
    assert load_path(folder).fingerprint() != before
    assert len(entries()) == count


def test_an_entry_that_was_cut_short_is_built_again(folder, entries):
    expected = load_path(folder).fingerprint()
    for file in entries():
        file.write_bytes(file.read_bytes()[:-9])
    assert load_path(folder).fingerprint() == expected


FAULTY = """
import os, resource, signal, sys
import numpy as np
from capsjax.data.cache import cached_array

def pieces():
    yield np.ones((50, 1000))
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
    yield np.ones((50, 1000))

cached_array("origin", "version", (100, 1000), "u1", pieces())
"""


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_broken_build_leaves_nothing_that_is_trusted(fault, entries):
    result = finish(start("-c", FAULTY, fault))
    assert result.status == -signal.SIGKILL if fault == "kill" else "Free some space" in result.err
    assert not cache.cached_array("origin", "version", (100, 1000), "u1", [np.zeros(10**5)]).any()
    assert len(entries()) == 1


@pytest.mark.parametrize("scene", ["overlap", "affine", "crop"])
def test_a_process_reads_only_its_own_rows(scene, tiny_data, monkeypatch):
    overrides = {"data.path": tiny_data, "scene": {"name": scene, "side": 28}}
    drawn = load_data(capsjax.load_config("custom", overrides)).dataset.draw(np.arange(16))
    whole, read, take = drawn.take(np.arange(16)), [], stored.Stored.take
    monkeypatch.setattr(stored.Stored, "take", lambda x, rows: read.extend(rows) or take(x, rows))
    for name, value in [
        ("device_count", 4),
        ("process_count", 4),
        ("local_device_count", 1),
        ("process_index", 2),
    ]:
        monkeypatch.setattr(devices.jax, name, lambda value=value: value)
    np.testing.assert_array_equal(devices.local_batch(drawn)["images"][0], whole["images"][8:12])
    assert len(read) == (8 if scene == "overlap" else 4)
