"""Volumes, from training to every command."""

import json
import shutil

import jax
import nibabel
import numpy as np
import pytest
from support import assert_refused, normal, shared, succeeded, summary, write_table

import capsjax
from capsjax import analysis
from capsjax.models import NETWORKS
from capsjax.models.anatomy import dissect
from capsjax.models.options import build_model

AFFINE = np.array([[0, -1.0, 0, 9], [2, 0, 0, 3], [0, 0, 1, -5], [0, 0, 0, 1]])
SMALL = {
    "model.options.levels": 1,
    "optimiser.name": "adam",
    "learning_rate": 0.03,
    "num_steps": 30,
}


def scan(seed, shape=(9, 12, 10)):
    """A bright box of class 7, on noise."""
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(at, at + 4) for at in np.random.default_rng(seed).integers(5, size=3))] = 7
    return normal(seed, *shape) + mask, mask


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    def build(folder):
        for index in range(12):
            for name, values in zip(("scan", "mask"), scan(index), strict=True):
                nibabel.save(nibabel.Nifti1Image(values, AFFINE), folder / f"{name}{index}.nii.gz")
        rows = ([f"scan{n}", f"mask{n}", f"{'LongName' * 9}{n // 2}"] for n in range(12))
        file = write_table(folder / "list.csv", [["path", "mask", "patient_id"], *rows])
        capsjax.train(
            "volumes", folder / "run", file, overrides=SMALL | {"data.test_fraction": 0.3}
        )

    return shared(tmp_path_factory, "volumes", build)


def test_it_learns_and_evaluate_agrees_for_each_patient_too(study, cli):
    result = summary(study / "run")
    measured = json.loads(succeeded(cli("evaluate", study / "run", "--format=json")))
    assert result["test_dice"] > 0.8 and result["test_hd95"] <= 2
    assert measured["dice"] == pytest.approx(result["test_dice"], 1e-2)
    assert measured["per_group"]["dice"] == pytest.approx(result["test_per_group_dice"], 1e-2)
    assert (
        len((study / "run/groups.csv").read_text().split()) == 1 + len(measured["each_group"]) == 3
    )


def test_a_larger_scan_gets_a_mask_and_probabilities_that_lie_on_it(study, cli, tmp_path):
    values, mask = scan(99, (20, 14, 23))
    nibabel.save(nibabel.Nifti1Image(values, AFFINE), tmp_path / "new.nii.gz")
    succeeded(
        cli(
            "predict",
            study / "run",
            tmp_path / "new.nii.gz",
            "--probabilities",
            "--output",
            tmp_path / "out",
        )
    )
    said, shares = (nibabel.load(tmp_path / f"out/new{x}.nii.gz") for x in ("", "_probabilities"))
    np.testing.assert_array_equal(said.affine, AFFINE)
    assert (
        2 * np.sum((said.get_fdata() == 7) & (mask == 7)) / (np.sum(said.get_fdata() == 7) + 64)
        > 0.7
    )
    np.testing.assert_allclose(shares.get_fdata().sum(-1), 1, atol=0.01)
    assert np.mean(7 * shares.get_fdata().argmax(-1) == said.get_fdata()) > 0.999


def test_an_edited_scan_is_still_seen_and_a_new_spacing_is_noticed(study, cli, tmp_path):
    edited, thick = (shutil.copytree(study, tmp_path / name) for name in ("edited", "thick"))
    for index in range(12):
        values, mask = scan(index)
        for name, own in (("scan", values), ("mask", mask)):
            image = nibabel.Nifti1Image(own, AFFINE @ np.diag([1, 1, 1 + (index < 6), 1]))
            nibabel.save(image, thick / f"{name}{index}.nii.gz")
        values[:2, :2, :2] = 0
        nibabel.save(nibabel.Nifti1Image(values, AFFINE), edited / f"scan{index}.nii.gz")
    write_table(
        edited / "list.csv", [["path", "mask"], *([f"scan{n}", f"mask{n}"] for n in range(12))]
    )
    held = json.loads((study / "run/splits.json").read_text())
    found = succeeded(
        cli("evaluate", study / "run", "--data", edited / "list.csv", "--format=json")
    )
    assert json.loads(found)["examples"] == sum(map(len, held.values()))
    with pytest.raises(capsjax.CapsjaxError, match="spacing"):
        keys = SMALL | {"data.test_fraction": 0.3, "num_steps": 31}
        capsjax.train("volumes", thick / "run", thick / "list.csv", overrides=keys)


def test_a_scan_in_other_units_is_refused_and_namesakes_get_a_mask_each(study, cli, tmp_path):
    nibabel.save(nibabel.Nifti1Image(scan(0)[0], np.diag([1e3, 1e3, 1e3, 1])), tmp_path / "um.nii")
    output = "--output", tmp_path / "out"
    assert_refused(cli("predict", study / "run", tmp_path / "um.nii", *output), "um.nii", "units")
    files = [tmp_path / name for name in ("x.nii", "x.nii.gz", "x.nii.nii", "X.nii.nii.gz")]
    for seed, file in enumerate(files):
        nibabel.save(nibabel.Nifti1Image(scan(seed)[0], AFFINE), file)
    succeeded(cli("predict", study / "run", *files, *output))
    assert len({x.name.casefold() for x in (tmp_path / "out").iterdir()}) == 4


def test_the_report_has_three_views_and_the_export_scores_a_patch(
    study, cli, tmp_path, assert_readable
):
    run = capsjax.load(study / "run")
    succeeded(cli("report", run.path, "--output", tmp_path / "x.html"))
    page = (tmp_path / "x.html").read_text()
    assert "three slices" in page and "Each group" in page
    worst = analysis.worst_masks(run, [scan(99)[0]], [scan(99)[1] // 7])
    assert len(analysis.plot_worst_masks(worst, run.class_names).axes[0].get_xticks()) == 3
    succeeded(cli("export", run.path, tmp_path / "x.stablehlo"))
    patch = normal(0, 1, *run.image_shape)
    scores = jax.export.deserialize(bytearray((tmp_path / "x.stablehlo").read_bytes())).call(
        run.preprocess(patch)
    )
    np.testing.assert_allclose(scores, run.scores(patch), atol=1e-4)
    assert_readable(tmp_path / "x.html")


@pytest.mark.slow
def test_arrays_are_classified_by_the_control_and_reported(cli, tmp_path, assert_readable):
    labels = np.arange(40) % 2
    np.savez(
        tmp_path / "x.npz",
        x=[scan(n)[0] if y else normal(n, 9, 12, 10) for n, y in enumerate(labels)],
        y=labels,
    )
    keys = SMALL | {
        "model.fast": False,
        "augment.rotate": 0.0,
        "augment.zoom": 0.0,
        "learning_rate": 0.01,
    }
    run = capsjax.train("volumes:control", tmp_path / "run", tmp_path / "x.npz", overrides=keys)
    assert run.summary["test_accuracy"] == 1
    succeeded(cli("report", run.path))
    assert "The volumes" in (run.path / "report.html").read_text()
    assert_readable(run.path / "report.html")


@pytest.mark.parametrize("name", NETWORKS.built_in)
def test_every_network_takes_volumes(name):
    keys = {"model.name": name} | (
        {"model.padding": "SAME"} if getattr(NETWORKS.find(name), "padding", "") == "VALID" else {}
    )
    model = build_model(
        capsjax.load_config("volumes", keys | {"model.fast": False}), 3, volumes=True
    )
    scores = dissect(model, (8, 10, 6, 2), 3).output.scores
    assert scores.shape == ((1, 8, 10, 6, 3) if name in ("segcaps", "unet") else (1, 3))
