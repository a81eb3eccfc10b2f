"""Trained on single objects, a run finds several."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from support import assert_refused, save, shared, succeeded

import capsjax

COLOURS = np.array([[255, 40, 40], [40, 255, 40], [40, 40, 255], [255, 255, 40]], np.uint8)
SMALL = {"model.block_channels": (8,), "model.block_kernels": (3,), "model.block_strides": (2,)}
SMALL |= {"optimiser.name": "adam", "learning_rate": 0.03, "num_steps": 100, "model.fast": False}
SMALL |= {"augment.rotate": 0.0, "augment.zoom": 0.0, "data.image_size": 12, "batch_size": 16}


def picture(sides, objects, seed=0):
    """Squares of 8 pixels, by their class and centre, on dim noise."""
    pixels = np.random.default_rng(seed).integers(30, size=(*sides, 3), dtype=np.uint8)
    for index, (row, column) in objects.items():
        pixels[row - 4 : row + 4, column - 4 : column + 4] = COLOURS[index]
    return pixels


@pytest.fixture(scope="module", params=["objects", "objects:control"])
def run(request, tmp_path_factory):
    """It halves its images, so it must also halve the larger pictures."""

    def build(folder):
        centres, labels = np.random.default_rng(0).integers(6, 19, (120, 2)), np.arange(120) % 4
        images = np.array([picture((24, 24), {n % 4: at}, n) for n, at in enumerate(centres)])
        capsjax.train(request.param, folder, (images, labels), overrides=SMALL)

    return capsjax.load(shared(tmp_path_factory, request.param.replace(":", "_"), build))


def test_it_names_and_places_the_objects_in_a_picture_of_many_tiles(run):
    objects = {0: (30, 300), 2: (150, 17), 3: (99, 119)}
    pictures = [picture((171, 333), objects), picture((24, 24), {1: (9, 9)})]
    scores, places = run.locate(pictures)
    assert scores[0, 1] < 0.5 < scores[0, list(objects)].min()
    np.testing.assert_allclose(places[0, list(objects)], list(objects.values()), atol=4)
    np.testing.assert_array_equal(run.scores(pictures, resize=False), scores)
    np.testing.assert_allclose(scores[1:], run.scores(pictures[1:]), atol=1e-5)


@pytest.mark.parametrize("gap", [15, 200])
def test_two_objects_of_one_class_each_get_their_place(run, cli, tmp_path, gap):
    places = [(30, 30), (30, 30 + gap), (70, 130)]
    objects = zip((0, 0, 2), places, strict=True)
    pixels = np.max([picture((90, 260), {index: at}) for index, at in objects], 0)
    (found,) = run.objects([pixels])
    order = np.lexsort((found.places[:, 1], found.classes))
    assert found.classes[order].tolist() == [0, 0, 2]
    np.testing.assert_allclose(found.places[order], places, atol=4)
    assert abs(run.locate([pixels]).places[0, 0] - places[:2]).max(1).min() < 4
    save(pixels, file := tmp_path / "twins.png")
    _, *rows = succeeded(cli("predict", run.path, file, "--no-resize")).splitlines()
    assert [int(row.split()[-1]) for row in rows] == found.places[:, 1].astype(int).tolist()


def test_predict_lists_and_draws_them_and_evaluate_keeps_the_scale(run, cli, tmp_path):
    save(picture((24, 70), {0: (12, 12), 1: (10, 55)}), file := tmp_path / "two.png")
    assert_refused(cli("predict", run.path, file), "--resize", "--no-resize")
    flags = "predict", run.path, file, "--no-resize", "--top=2", f"--output={tmp_path}"
    (row,) = csv.DictReader(succeeded(cli(*flags, "--format=csv")).splitlines())
    columns = {row[f"class_{n}"]: int(row[f"column_{n}"]) for n in (1, 2)}
    assert columns == pytest.approx({"0": 12, "1": 55}, abs=4)
    assert Image.open(tmp_path / "two_objects.png").width > 500
    assert_refused(cli(*flags), "--force")

    images = np.array([picture((24, 70), {n: (12, 8 + 15 * n)}, 200 + n) for n in range(4)])
    np.savez(data := tmp_path / "wide.npz", x=images, y=np.arange(4))
    assert_refused(cli("evaluate", run.path, "--data", data), "--no-resize")
    out = succeeded(cli("evaluate", run.path, "--data", data, "--no-resize", "--format=json"))
    assert json.loads(out)["accuracy"] == 1


def test_a_network_of_one_size_ranks_its_classes_and_names_the_config(cli, tiny_run, tmp_path):
    save(picture((24, 70), {}), file := tmp_path / "x.png")
    assert_refused(cli("predict", tiny_run, file, "--no-resize"), "objects.py")
    assert_refused(cli("predict", tiny_run, file, "--top=4"), "from 1 to 3")
    (entry,) = json.loads(succeeded(cli("predict", tiny_run, file, "--top=2", "--format=json")))
    assert [x["score"] for x in entry["top"]] == sorted(entry["scores"].values())[:0:-1]
