import csv
import statistics

import numpy as np
import pytest
from scipy import stats
from support import TINY, assert_refused, contents, normal, succeeded, summary, tiny_arguments

import capsjax
from capsjax.sweeps.measures import band
from capsjax.sweeps.results import pairs_against


@pytest.fixture
def sweep(cli, tiny_data, tmp_path):
    small = ["model.name=cnn", "model.cnn_channels=2", "num_steps=12", "schedule.name=constant"]
    return lambda *flags: cli("sweep", *tiny_arguments(tiny_data, tmp_path, *small)[1:], *flags)


@pytest.mark.slow
def test_tunes_on_validation_ranks_survives_divergence_and_resumes(sweep, tmp_path):
    flags = "--vary=model.cnn_widths=1,16", "--tune=learning_rate=1e30,1e-2"
    succeeded(sweep(*flags, "--seeds=1"))
    first = tmp_path / "model.cnn_widths=16+learning_rate=1e-2+seed=0"
    before = contents(first)
    (tmp_path / "results.xlsx").write_text("the user's own")
    out = succeeded(sweep(*flags, "--seeds=2"))
    assert contents(first) == before and (tmp_path / "results.xlsx").exists()

    best, other = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (best["variant"], best["tuned"]) == ("model.cnn_widths=16", "learning_rate=1e-2")
    assert float(best["validation_accuracy_mean"]) > float(other["validation_accuracy_mean"])
    runs = [summary(run) for run in tmp_path.glob("*=16+learning_rate=1e-2+seed=*")]
    accuracies = [run["test_accuracy"] for run in runs]
    mean, deviation = statistics.mean(accuracies), statistics.stdev(accuracies)
    assert best["seeds"] == "2"
    assert float(best["test_accuracy_mean"]) == pytest.approx(mean)
    assert float(best["test_accuracy_std"]) == pytest.approx(deviation)
    areas = [run["test_auc"] for run in runs]
    assert float(best["test_auc_mean"]) == pytest.approx(statistics.mean(areas))
    assert int(best["parameters"]) == (25 + 1) * 2 + (7 * 7 * 2 + 1) * 16 + 17 * 3
    earlier = csv.DictReader((tmp_path / "results-1.csv").read_text().splitlines())
    assert [row["seeds"] for row in earlier] == ["1", "1"]
    table = (tmp_path / "results.md").read_text()
    assert table in out
    assert f"{100 * mean:.2f} ± {100 * deviation:.2f}" in table.splitlines()[2]
    narrow, wide = (
        [summary(x)["test_accuracy"] for x in sorted(tmp_path.glob(f"*={n}+*=1e-2+seed=*"))]
        for n in (1, 16)
    )
    ends = stats.ttest_rel(wide, narrow).confidence_interval()
    assert "{:+.2f} to {:+.2f}".format(*(100 * x for x in ends)) in table.splitlines()[-1]


@pytest.mark.slow
def test_named_variants_give_a_papers_table_and_curves(sweep, tmp_path):
    name = r"[ours] #1: 50% of a_b & \input{x}"
    variants = "--variant=name=Plain", f"--variant=name='{name}' model.cnn_widths=16"
    flags = *variants, "--seeds=2", "--metrics=accuracy,pgd@0.0,pgd@1", "--against=name=Plain"
    assert "Attacking" in succeeded(sweep(*flags))
    *_, plain, ours, _, _ = (tmp_path / "results.tex").read_text().splitlines()
    assert ours.startswith(r"{[}ours] \#1: 50\% of a\_b \& \textbackslash{}input\{x\} & ")
    accuracies = [100 * summary(tmp_path / f"seed={n}")["test_accuracy"] for n in range(2)]
    spread = rf"{statistics.mean(accuracies):.2f} $\pm$ {statistics.stdev(accuracies):.2f}"
    assert plain.split(" & ")[:4] == ["Plain", spread, spread, r"0.00 $\pm$ 0.00"]
    assert (tmp_path / "results.pdf").read_bytes().startswith(b"%PDF")
    again = succeeded(sweep(*flags))
    assert "Attacking" not in again and "earlier results" not in again
    (tmp_path / "seed=0" / "robustness.json").write_text("{")
    assert_refused(sweep(*flags), "robustness.json", "damaged")


def test_a_band_is_the_spread_of_the_runs_as_far_as_all_go():
    places, mean, deviation = band([{1: 0.0, 3: 4.0, 9: 9.0}, {1: 2.0, 2: 2.0}])
    assert (places.tolist(), mean.tolist()) == ([1, 2], [1, 2])
    assert deviation == pytest.approx([2**0.5, 0])


def test_each_variant_is_set_against_its_control(sweep):
    variants = [{"rule": a, "rounds": b} for a in "xy" for b in "13"] + [{"net": "cnn"}]
    assert pairs_against(variants, [{"rounds": "1"}]) == [(1, 0), (3, 2)]
    assert pairs_against(variants, [{"net": "cnn"}]) == [(n, 4) for n in range(4)]
    assert_refused(sweep("--vary=batch_size=8,16", "--against=batch_size=4"), "batch_size=4")


def test_runs_of_another_length_are_neither_ranked_nor_changed(sweep, tmp_path):
    succeeded(sweep("--seeds=1"))
    before = contents(tmp_path / "seed=0")
    succeeded(sweep("--seeds=1", "--config.num_steps=2"))
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    short, long = (summary(tmp_path / name) for name in ("seed=0+steps=2", "seed=0"))
    assert float(row["test_accuracy_mean"]) == pytest.approx(short["test_accuracy"])
    assert (short["steps"], long["steps"]) == (2, 12) and contents(tmp_path / "seed=0") == before


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--vary=batch_size=8,-1", "1 or more"),
        ("--vary=batch_size", "KEY=VALUE"),
        ("--vary=seed=1,2", "--seeds"),
        ("--metrics=dice", "pgd@0.1"),
        ("--variant=name=a --variant=name=a", "Two variants"),
        ("--variant=name='a", "quotes"),
        ("--vary=model.loss=margin,focal2", "--import"),
        ("--seeds=0", "1 or more"),
        ("--variant=batch_size=8 --tune=batch_size=4,8", "both varied and tuned"),
        ("--config.data.validation_fraction=0", "validation"),
    ],
)
def test_a_mistake_is_found_before_any_run(sweep, tmp_path, flags, phrase):
    assert_refused(sweep(*flags.split()), phrase)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "segmentation"])
def test_from_python_the_best_variants_folds_are_one_model_though_each_scales_its_own_way(task):
    images = 300 + 20 * normal(0, 70, 12, 12) + np.arange(70)[:, None, None]
    config, labels = "regression", images.mean((1, 2))
    keys = {"model.name": "linear", "num_steps": 40, "model.fast": False}
    if task == "segmentation":
        config, labels = "segmentation:unet", (images > 330).astype("u1")
        keys = {"model.options.levels": 1, "num_steps": 40, "model.fast": False}
    old, new = ((images[x], labels[x]) for x in (np.arange(70) % 7 > 0, np.arange(70) % 7 == 0))
    options = {"vary": {"learning_rate": [1e-7, 0.02]}, "folds": 2, "overrides": keys}
    model = capsjax.sweep(config, data=old, **options)
    assert [x.config.learning_rate for x in model.members] == [0.02, 0.02]
    assert len({x.record.preprocessing for x in model.members}) == 2
    mean = np.mean([x.scores(new[0]) for x in model.members], 0)
    np.testing.assert_allclose(model.scores(new[0]), mean, 1e-5)
    measured, said = model.evaluate(*new), model.predict(new[0])
    if task == "segmentation":
        assert (said == mean.argmax(-1)).all()
        assert measured["pixel_accuracy"] == np.mean(said == new[1])
    else:
        assert measured["mae"] == pytest.approx(abs(said - new[1]).mean())
    assert (model.path / "results.csv").exists()
    with pytest.raises(capsjax.CapsjaxError, match="used up the data"):
        model.labelled()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"vary": {"batch_size": 8}}, "a list for each key"),
        ({"variants": {"a": 1}}, "list of dicts"),
        ({"seeds": 0}, "`seeds` is 0"),
    ],
)
def test_a_mistake_from_python_is_named(options, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase):
        capsjax.sweep(TINY, **options)
