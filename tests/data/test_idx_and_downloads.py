import gzip
import hashlib
import importlib.util
import io
import socket
import struct
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from support import listed, load_data, load_path

import capsjax
from capsjax.data.formats import cifar, download
from capsjax.data.formats.idx import FILES

IMAGES = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
LABELS = (np.arange(30) % 3).astype(np.uint8)


def write_idx(folder, zipped=True, separator="-"):
    folder.mkdir(exist_ok=True)
    for names in FILES.values():
        for name, array in zip(names, (IMAGES, LABELS), strict=True):
            content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            content += array.tobytes()
            name = name.replace("-idx", f"{separator}idx") + ".gz" * zipped
            (folder / name).write_bytes(gzip.compress(content) if zipped else content)
    return folder


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("separator", "-.")
def test_idx_files_under_each_name(tmp_path, zipped, separator):
    test = listed(write_idx(tmp_path, zipped, separator))["test"]
    np.testing.assert_array_equal(test.pictures, IMAGES[..., None])
    np.testing.assert_array_equal(test.labels[:, 0].astype(int), LABELS)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_truncated_or_missing_file_is_named(tmp_path, zipped):
    file = next(write_idx(tmp_path, zipped).glob("t10k-images*"))
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(capsjax.CapsjaxError, match=r"t10k-images.* is truncated"):
        load_path(tmp_path)
    file.unlink()
    with pytest.raises(capsjax.CapsjaxError, match="lacks t10k-images"):
        load_path(tmp_path)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Points TFDS's MNIST at a loopback port, with an empty cache."""
    folder = write_idx(tmp_path / "served")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point_at(port):
        infos = {
            f"http://127.0.0.1:{port}/{file.name}": tfds.download.checksums.UrlInfo(
                tfds.core.utils.Size(file.stat().st_size),
                hashlib.sha256(file.read_bytes()).hexdigest(),
                file.name,
            )
            for file in folder.iterdir()
        }
        monkeypatch.setattr(tfds, "builder_cls", lambda name: type(name, (), {"url_infos": infos}))

    return folder, point_at


@pytest.fixture
def server(mirror):
    folder, point_at = mirror
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "kmnist"])
def test_tfds_knows_the_four_files(name):
    known = {info.filename for info in tfds.builder_cls(name).url_infos.values()}
    assert known == {f"{file}.gz" for files in FILES.values() for file in files}


def test_downloads_once_and_then_reads_the_cache(server, tmp_path):
    first = listed(name="mnist")
    server.shutdown()
    server.server_close()
    for source in (first, listed(name="mnist")):
        np.testing.assert_array_equal(source["train"].pictures, IMAGES[..., None])
    assert list((tmp_path / "cache" / "downloads").rglob("*.gz"))


def write_cifar(folder, short=None):
    """Each file has three images. Gives the archive, and the test split's images."""
    images = np.random.default_rng(1).integers(256, size=(6, 3, 32, 32, 3), dtype=np.uint8)
    names = [f"data_batch_{n}.bin" for n in range(1, 6)] + ["test_batch.bin"]
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, batch in zip(names, images, strict=True):
            planes = (b"".join(x[..., c].tobytes() for c in range(3)) for x in batch)
            content = b"".join(bytes([n]) + x for n, x in zip((9, 0, 3), planes, strict=True))
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content) - (name == short)
            archive.addfile(member, io.BytesIO(content))
    return folder / "cifar-10-binary.tar.gz", images[-1]


def test_cifar10_is_read_from_its_download_or_from_a_path(mirror, request):
    known = [info.filename for info in tfds.builder_cls("cifar10").url_infos.values()]
    assert known == [f"{cifar.ARCHIVE}.gz"]
    file, images = write_cifar(mirror[0])
    request.getfixturevalue("server")
    for source in (listed(name="cifar10"), listed(file)):
        np.testing.assert_array_equal(source["test"].pictures, images)
        assert source["train"].labels[:, 0].tolist() == ["truck", "airplane", "cat"] * 5


def test_a_damaged_cifar10_is_named(tmp_path):
    file, _ = write_cifar(tmp_path, short="data_batch_2.bin")
    with pytest.raises(capsjax.CapsjaxError, match="no whole data_batch_2"):
        listed(file)
    for content in (file.read_bytes()[:9000], b"a login page"):
        file.write_bytes(content)
        with pytest.raises(capsjax.CapsjaxError, match="truncated or damaged"):
            listed(file)


def test_a_changed_download_is_refused_and_not_kept(server, mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRIES", 0)
    next(mirror[0].iterdir()).write_bytes(b"a login page")
    with pytest.raises(capsjax.CapsjaxError, match="checksum"):
        listed(name="mnist")
    assert list((tmp_path / "cache" / "downloads" / "mnist").iterdir()) == []


def test_a_dropped_download_is_tried_again(server, monkeypatch):
    serve, requests = SimpleHTTPRequestHandler.do_GET, []

    def drop_the_first(handler):
        requests.append(handler.path)
        if len(requests) > 1:
            serve(handler)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", drop_the_first)
    assert len(listed(name="mnist")["train"]) == 30 and requests[0] == requests[1]


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_no_network_names_the_ways_out(mirror, monkeypatch, listening):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(download, "RETRIES", 0)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        mirror[1](dead.getsockname()[1])
        with pytest.raises(
            capsjax.CapsjaxError, match=r"by hand.*downloads/mnist/.*data\.path.*quickstart"
        ):
            listed(name="mnist")


class PreparedShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    pkg_dir_path = tfds.core.Path(__file__).parent
    code_path = tfds.core.Path(__file__)

    def _info(self):
        label = tfds.features.ClassLabel(names=["square", "circle", "line"])
        features = {"image": tfds.features.Image(shape=(28, 28, 1)), "label": label}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
            yield index, {"image": Image.fromarray(image), "label": int(label)}


def test_reads_a_prepared_tfds_data_set(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    PreparedShapes(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    part = listed(name="prepared_shapes")["train"]
    names = load_data(capsjax.load_config("custom", {"data.name": "prepared_shapes"})).class_names
    assert names == ("square", "circle", "line")
    assert {x.tobytes(): y for x, y in zip(part.pictures, part.labels[:, 0], strict=True)} == {
        x.tobytes(): names[y] for x, y in zip(IMAGES, LABELS, strict=True)
    }


class PreparedPhotos(PreparedShapes):
    """One colour, in files of each mode and of several sizes."""

    def _info(self):
        label = tfds.features.ClassLabel(names=["a", "b"])
        features = {"image": tfds.features.Image(shape=(None, None, 3)), "label": label}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _generate_examples(self):
        for index, mode in enumerate(["RGB", "RGBA", "CMYK", "P"]):
            file = io.BytesIO()
            image = Image.new("RGB", (30 + index, 40), (204, 51, 0)).convert(mode)
            image.save(file, "JPEG" if mode == "CMYK" else "PNG")
            yield index, {"image": file.getvalue(), "label": index % 2}


def test_tfds_photos_get_their_declared_channels_and_are_decoded_late(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    PreparedPhotos(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    with monkeypatch.context() as patch:
        patch.setattr(Image, "open", None)
        pictures = listed(name="prepared_photos")["train"].pictures
    np.testing.assert_allclose([x.mean((0, 1)) for x in pictures], [[204, 51, 0]] * 4, atol=2)


@pytest.mark.parametrize(
    ("name", "phrase"), [("cifar100", "needs TensorFlow"), ("cifar1", "Did you mean")]
)
def test_an_unprepared_data_set_names_the_remedy(tmp_path, monkeypatch, name, phrase):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    find = importlib.util.find_spec
    monkeypatch.setattr(
        "importlib.util.find_spec", lambda x, *a: None if x == "tensorflow" else find(x, *a)
    )
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        listed(name=name)
