import csv
import statistics

import pytest
from scipy import stats
from support import assert_refused, contents, succeeded, summary, tiny_arguments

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
