"""`capsjax plan`, and runs that follow a plan."""

import csv
import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image
from support import TINY, assert_refused, digits, save, scored, succeeded, summary, tiny_arguments

from capsjax import CapsjaxError

IMAGES, LABELS = digits((0, 1, 2), 64)
NAMES = ("zéro", "one", "=two")


@pytest.fixture
def project(tmp_path, cli):
    for n, (image, label) in enumerate(zip(IMAGES[:60], LABELS, strict=False)):
        save(image, tmp_path / "project" / "data" / NAMES[label] / f"{n}.png")
    succeeded(plan(cli, tmp_path / "project"))
    return tmp_path / "project"


def plan(cli, project, *flags):
    data, output = f"--config.data.path={project / 'data'}", f"--output={project / 'plan'}"
    return cli("plan", f"--config={TINY}", data, output, *flags)


def rows_in(folder):
    with (folder / "examples.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def rewrite(folder, rows, **options):
    with (folder / "examples.csv").open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def test_it_writes_three_files_compiles_nothing_and_replaces_nothing(project, cli):
    rows, folder = rows_in(project / "plan"), project / "plan"
    assert len(rows) == 60 and all((folder / x["path"]).is_file() for x in rows)
    assert all(x["path"].startswith("../data/") for x in rows)
    assert {x["label"] for x in rows} == {"zéro", "one", "'=two"}
    sections = json.loads((folder / "plan.json").read_text())
    assert sections["classes"]["classes"] == sorted(NAMES) and sections["size"]["reason"]
    assert np.ptp(np.asarray(Image.open(folder / "preview.png").convert("L"))) == 255
    rewrite(folder, rows[:50])
    assert_refused(plan(cli, project), "examples.csv", "--force")
    assert len(rows_in(folder)) == 50
    jax.clear_caches()
    with jax.no_tracing():
        assert "since" in succeeded(plan(cli, project, "--force"))
    assert rows_in(folder) == rows


def test_it_asks_every_question_at_once_and_writes_nothing(cli, tmp_path):
    images = np.random.default_rng(0).random((60, 20, 20), "f") * 2
    images[0, 0, 0] = 5000
    np.savez(tmp_path / "x.npz", x=images, y=np.arange(60) // 30, tree=np.arange(60) // 5)
    flags = f"--config.data.path={tmp_path / 'x.npz'}", f"--output={tmp_path / 'plan'}"
    result = cli("plan", *flags)
    assert result.status == 1 and not (tmp_path / "plan").exists()
    assert all(x in result.err for x in ("2 open questions", "scaling=clip", "group_column=tree"))
    succeeded(cli("plan", *flags, "--config.data.scaling=clip", "--config.data.group_column=tree"))
    assert len({(x["group"], x["split"]) for x in rows_in(tmp_path / "plan")}) == 12


def test_a_run_follows_an_edited_plan_and_moves_with_its_project(project, cli, tmp_path):
    rows = rows_in(project / "plan")
    for n, row in enumerate(rows):
        row.update(split=("Test", "val", "TRAIN", "train")[n % 4], group="")
    rows[0]["note"] = "blurred"
    rewrite(project / "plan", rows[::-1], delimiter=";", quoting=csv.QUOTE_ALL)
    file = project / "plan" / "plan.json"
    file.write_text(file.read_text().replace(": 14,", ": 16,"))
    assert_refused(cli(*tiny_arguments(project / "plan", project / "run")), "data.image_size")
    keys = "data.image_size=16", "num_steps=2"
    succeeded(cli(*tiny_arguments(project / "plan", project / "run", *keys)))
    record = json.loads((project / "run" / "run.json").read_text())
    assert summary(project / "run")["test_examples"] == 14
    assert record["preprocessing"]["height"] == 16
    assert [x["note"] for x in rows_in(project / "run") if x["note"]] == ["blurred"]

    before = succeeded(cli("evaluate", project / "run", "--format=json"))
    moved = shutil.move(project, tmp_path / "elsewhere")
    save(IMAGES[60], moved / "data" / "a new class" / "later.png")
    assert succeeded(cli("evaluate", moved / "run", "--format=json")) == before
    file = moved / "plan" / "plan.json"
    resume = partial(tiny_arguments, moved / "plan", moved / "run", keys[0])
    assert "Resuming from step 2" in succeeded(cli(*resume("num_steps=3")))
    before, text = succeeded(cli("evaluate", moved / "run")), file.read_text()
    file.write_text(text.replace('"given_lengths": [28, 28]', '"given_lengths": [9, 9]'))
    assert_refused(cli(*resume("num_steps=4")), "is not what the run", "data.path=")
    file.write_text(text)
    rewrite(moved / "plan", rows[:40])
    assert_refused(cli(*resume("num_steps=4")), "is not what the run")
    assert succeeded(cli("evaluate", moved / "run")) == before
    own = tiny_arguments(moved / "run", moved / "run", keys[0], "num_steps=4")
    assert "Resuming from step 3" in succeeded(cli(*own))
    succeeded(cli("export", moved / "run", tmp_path / "model.stablehlo"))
    assert b".png" not in (tmp_path / "model.stablehlo").read_bytes()


@pytest.mark.parametrize(
    ("cells", "phrase"),
    [
        ({"split": "tset"}, "Line 5 .* split 'tset'"),
        ({"path": "gone.png"}, "Line 5 .*gone.png"),
        ({"label": "three"}, "Line 5 .*three"),
        ({"label": ""}, "Line 5"),
        ({"split": "test", "group": "p 7"}, "Line 5 .* in the group of"),
    ],
)
def test_a_wrong_row_is_named(project, cells, phrase):
    rows = rows_in(project / "plan")
    rows[0].update(split="train", group="P07")
    rows[3].update(cells)
    rewrite(project / "plan", rows)
    with pytest.raises(CapsjaxError, match=phrase):
        scored(TINY, project / "plan")


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ('"height": 14', '"height": 0', "height"),
        ('"height"', '"hieght"', "size.hieght"),
        ('"classification"', '"ranking"', "task"),
        ('"mean": null', '"mean": [0.5]', "deviation"),
        ('"one"', '"zéro"', "classes"),
        ("{", "", "Cannot read"),
    ],
)
def test_a_wrong_field_is_named(project, old, new, phrase):
    file = project / "plan" / "plan.json"
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(CapsjaxError, match=phrase):
        scored(TINY, project / "plan")


def test_a_table_of_ones_own_may_have_several_paths_for_channels(cli, tmp_path):
    rows = []
    for n in range(30):
        save(IMAGES[n], tmp_path / f"{n}/t1.png"), save(IMAGES[n].T, tmp_path / f"{n}/flair.png")
        rows.append({"path": f"{n}/t1.png", "path_2": f"{n}/flair.png", "label": LABELS[n]})
    rewrite(tmp_path, rows)
    data = scored("custom", tmp_path / "examples.csv", test_fraction=0.0, validation_fraction=0.0)
    expected = np.stack([IMAGES[:30], IMAGES[:30].swapaxes(1, 2)], -1)
    np.testing.assert_array_equal(data.train.take(np.arange(30))["images"], expected)
    succeeded(cli(*tiny_arguments(tmp_path / "examples.csv", tmp_path / "run", "num_steps=1")))
    assert (
        len(
            json.loads(succeeded(cli("predict", tmp_path / "run", tmp_path / "3", "--format=json")))
        )
        == 1
    )
