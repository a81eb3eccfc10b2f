"""Trees and archives in the shapes in which data sets are published."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import listed, read_path, scored

import capsjax
from capsjax.data.formats import zip as archives

PETS = ["cat", "cat", "dog", "dog"]
TRAIN, BOTH = {"train": PETS}, {"train": PETS, "test": PETS}


def fill(root, layout):
    """Puts two images in each folder of `layout`, in which * stands for both cat and dog."""
    for name in {x.replace("*", pet) for x in layout.split() for pet in PETS}:
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(2):
            Image.new("L", (20, 20), 100 + index).save(root / name / f"{index}.png")
    return root


def labels_in(path):
    return {name: part.labels[:, 0].tolist() for name, part in listed(path).items()}


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


@pytest.mark.parametrize(
    ("layout", "expected", "warning"),
    [
        ("training_set/* test_set/*", BOTH, ""),
        ("Training/* Testing/*", BOTH, ""),
        ("TrainData/* testset/*", BOTH, ""),
        ("train/* PublicTest/* PrivateTest/*", BOTH | {"validation": PETS}, ""),
        ("a/b/seg_train/seg_train/* a/b/seg_test/seg_test/*", BOTH, ""),
        ("seg_train/seg_train/* seg_test/* seg_pred/seg_pred", BOTH, "seg_pred"),
        ("*/train */test", BOTH, ""),
        ("*/train */test cat/extra", BOTH, "extra"),
        ("* */test", BOTH, ""),
        ("* test/*", BOTH, ""),
        ("train/* test/* test2/*", BOTH, "test2"),
        ("train/* test/* pets/train/* pets/test/*", BOTH, "pets"),
        ("pets/train/* pets/test/* samples", BOTH, "samples"),
        ("train/* test", TRAIN, "no class folders"),
        ("train/* test/test", TRAIN, "no class folders"),
        ("train/*/images val/images test/images", TRAIN, "no class folders"),
        ("train/*/images test/cat/images", TRAIN | {"test": PETS[:2]}, ""),
        ("* test", TRAIN, "no class folders"),
        ("* test/images", TRAIN, "no class folders"),
        ("* backup/*", TRAIN, "backup"),
        ("* old/pets/train/* old/pets/test/*", TRAIN, "old"),
        ("*/images */masks", TRAIN, "masks"),
        ("images/* masks/*", TRAIN, "masks"),
        ("* train", {"train": [*PETS, "train", "train"]}, ""),
        ("* test_tube", {"train": [*PETS, "test_tube", "test_tube"]}, ""),
        ("mask no_mask", {"train": ["mask"] * 2 + ["no_mask"] * 2}, ""),
        ("control test", {"train": ["control"] * 2 + ["test"] * 2}, "named like a split"),
    ],
)
def test_each_folder_is_used_or_named(tmp_path, capsys, layout, expected, warning):
    root = fill(tmp_path / "data", layout)
    for path in (root, zipped(root)):
        assert labels_in(path) == expected
        err = capsys.readouterr().err.replace(str(tmp_path), "")
        assert warning in err and err.count("warning: ") == bool(warning)


@pytest.mark.parametrize(
    ("layout", "phrase"),
    [
        ("train_images test_images", "no class folders"),
        ("train/* val/* valid/*", "two folders .*val, valid"),
    ],
)
def test_a_tree_that_could_be_misread_is_refused(tmp_path, layout, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        labels_in(fill(tmp_path, layout))


@pytest.mark.parametrize("name", ["0_mask", "0_mask_1", "0-Segmentation", "mask_0", "0_gt"])
def test_a_mask_is_no_example(tmp_path, capsys, name):
    Image.new("1", (20, 20)).save(fill(tmp_path, "*") / "cat" / f"{name}.tif")
    assert labels_in(tmp_path) == TRAIN and name in capsys.readouterr().err
    (tmp_path / "cat" / "0.png").unlink()
    assert labels_in(tmp_path) == TRAIN  # with no scan of its name, it is a picture of a mask


@pytest.mark.parametrize(
    ("link", "target", "phrase"),
    [
        ("cat/loop", "..", "lead back"),
        ("cat/self.png", "self.png", "broken"),
        ("bird", "nowhere", "broken"),
        ("animal", "dog", "used already"),
        ("cat/again.png", "../dog/0.png", "used already"),
    ],
)
def test_a_faulty_link_is_named(tmp_path, capsys, link, target, phrase):
    (fill(tmp_path, "*") / link).symlink_to(target)
    assert labels_in(tmp_path) == TRAIN
    (line,) = capsys.readouterr().err.splitlines()
    assert phrase in line and link in line


def test_links_are_followed_and_shortcuts_named(tmp_path, capsys):
    (fill(tmp_path, "all/*") / "train").symlink_to("all")
    (tmp_path / "bird.lnk").touch()
    assert labels_in(tmp_path) == TRAIN and "bird.lnk" in capsys.readouterr().err


def test_animations_get_one_warning(tmp_path, capsys):
    first, second = (Image.new("L", (20, 20), shade) for shade in (0, 99))
    for name in ("cat/x.gif", "dog/x.png"):
        first.save(fill(tmp_path, "*") / name, save_all=True, append_images=[second])
    labels_in(tmp_path)
    (line,) = capsys.readouterr().err.splitlines()
    assert all(word in line for word in ("frames", "x.gif", "x.png"))


def test_an_archive_is_unpacked_once_until_it_changes(tmp_path):
    path = zipped(fill(tmp_path / "pets", "*"))
    file = listed(path)["train"].pictures[0]
    written = file.stat().st_mtime_ns
    assert labels_in(path) == TRAIN
    assert file.stat().st_mtime_ns == written
    assert labels_in(zipped(fill(tmp_path / "pets", "*/test"))) == BOTH and not file.exists()
    for n, image in enumerate(sorted((tmp_path / "pets").rglob("*.png"))):
        Image.new("L", (20, 20), 20 + 20 * n).save(image)
    data = scored("custom", zipped(tmp_path / "pets"))
    names, _ = read_path(tmp_path / "pets.zip", data)
    assert "pets.zip" in data.description
    assert names[0] == f"{path}/pets/cat/0.png"


def test_an_archive_may_hold_a_list_or_arrays(tmp_path):
    (fill(tmp_path / "a", "train_images") / "train.csv").write_text("id,label\n0,x\n1,y\n")
    (tmp_path / "a" / "sample_submission.csv").write_text("id,label\n7,x\n")
    assert labels_in(zipped(tmp_path / "a")) == {"train": ["x", "y"]}
    (tmp_path / "b").mkdir()
    np.savez(tmp_path / "b" / "data.npz", x=np.zeros((2, 9, 9), np.uint8), y=[3, 4])
    assert labels_in(zipped(tmp_path / "b")) == {"train": ["3", "4"]}


def test_a_large_or_damaged_archive_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cat/0.png", "intact")
        archive.writestr("cat/1.png", "original")
    path.write_bytes(path.read_bytes().replace(b"original", b"modified"))
    with pytest.raises(capsjax.CapsjaxError, match="damaged"):
        labels_in(path)
    monkeypatch.setattr(archives, "LARGEST_UNPACKED", 1000)
    with pytest.raises(capsjax.CapsjaxError, match=r"over the limit.*Unpack it yourself"):
        labels_in(path)
    assert [x.suffix for x in (tmp_path / "capsjax" / "archives").iterdir()] in ([], [".lock"])
