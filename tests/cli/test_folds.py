import csv
import json

import numpy as np
import pytest
from support import TINY, assert_refused, contents, digits, load_path, succeeded, summary

from capsjax.data.planner.splits import folds_of
from capsjax.tasks.intervals import over_runs


@pytest.fixture
def grouped(tmp_path):
    images, labels = digits((0, 1, 2), 180)
    np.savez(tmp_path / "grouped.npz", x=images, y=labels, groups=np.arange(180) // 6)
    return tmp_path / "grouped.npz"


@pytest.fixture
def sweep(cli, grouped, tmp_path):
    keys = f"data.path={grouped}", "model.name=cnn", "model.cnn_channels=2", "num_steps=8"
    flags = f"--config={TINY}", f"--workdir={tmp_path / 'sweep'}", *(f"--config.{x}" for x in keys)
    return lambda *more: cli("sweep", *flags, *more)


def rows_of(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_keep_groups_whole(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, 120, p=[0.7, 0.2, 0.1])
    alone = folds_of(kinds, None, 5, (seed,))
    assert max(np.ptp(np.bincount(alone[kinds == k], minlength=5)) for k in range(3)) <= 1
    assert np.ptp(np.bincount(alone)) <= 2 and (alone != folds_of(kinds, None, 5, (9,))).any()
    groups = rng.permutation(np.arange(120).repeat(rng.integers(1, 7, 120)))
    folds = folds_of(kinds[groups], groups, 5, (seed,))
    assert len(set(zip(groups, folds, strict=True))) == 120
    assert max(np.ptp(np.bincount(folds[kinds[groups] == k], minlength=5)) for k in range(3)) <= 6


def test_copies_share_a_fold_and_the_datas_own_test_split_stays_unseen(tmp_path, capsys):
    images, labels = digits((0, 1), 70)
    rows = np.r_[0:60, 0:2]
    np.savez(
        tmp_path / "x.npz",
        x_train=images[rows],
        y_train=labels[rows],
        x_test=images[60:],
        y_test=labels[60:],
    )
    tests = [load_path(tmp_path / "x.npz", folds=4, fold=k).held_out["test"] for k in range(4)]
    assert sorted(np.concatenate(tests)) == list(range(62))
    assert all((0 in x) == (60 in x) and (1 in x) == (61 in x) for x in tests)
    assert "test split stays unseen" in capsys.readouterr().err


@pytest.mark.slow
def test_variants_share_folds_are_paired_with_the_first_and_resume(sweep, tmp_path):
    other, folder = tmp_path / "slow.py", tmp_path / "sweep"
    other.write_text(TINY.read_text().replace("learning_rate=1e-2", "learning_rate=1e-6"))
    flags = "--folds=3", f"--variant=config={other}", "--variant=batch_size=16"
    out = succeeded(sweep(*flags))
    before = contents(folder / "batch_size=16+fold=2of3+seed=0")
    assert succeeded(sweep(*flags)).count("already finished") == 6
    assert before == contents(folder / "batch_size=16+fold=2of3+seed=0")

    slow, quick = (sorted(folder.glob(f"{x}=*")) for x in ("config", "batch_size"))
    cuts = [[json.loads((x / "splits.json").read_text()) for x in runs] for runs in (slow, quick)]
    assert cuts[0] == cuts[1] and len(cuts[0]) == 3
    ours, theirs = (np.array([summary(x)["test_accuracy"] for x in runs]) for runs in (quick, slow))
    best, first = rows_of(folder / "results.csv")
    assert (best["variant"], first["test_accuracy_difference"]) == ("batch_size=16", "")
    keys = "mean", "std", "difference", "difference_low", "difference_high"
    expected = (
        ours.mean(),
        ours.std(ddof=1),
        np.mean(ours - theirs),
        *over_runs(list(ours - theirs), 3),
    )
    assert [float(best[f"test_accuracy_{key}"]) for key in keys] == pytest.approx(expected)
    assert f"| {100 * expected[2]:+.2f} | {100 * expected[3]:+.2f} to" in out

    lines = [
        x for x in rows_of(folder / "results.predictions.csv") if x["variant"] == best["variant"]
    ]
    assert sorted(int(x["example"]) for x in lines) == list(range(180))
    assert len({(x["group"], x["fold"]) for x in lines}) == 30


@pytest.mark.slow
def test_tuning_is_done_within_each_fold_and_divergence_is_counted(sweep, tmp_path):
    succeeded(sweep("--folds=2", "--tune=learning_rate=1e30,1e-2"))
    assert len(list((tmp_path / "sweep").glob("learning_rate=*"))) == 4
    (row,) = rows_of(tmp_path / "sweep" / "results.csv")
    assert (row["tuned"], row["diverged"]) == ("learning_rate=1e-2", "0")
    assert_refused(sweep("--folds=2", "--vary=learning_rate=1e30"), "Every variant diverged")
    assert rows_of(tmp_path / "sweep" / "results.csv")[0]["diverged"] == "2"
    assert (tmp_path / "sweep" / "results-1.predictions.csv").exists()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--folds=1", "2 or more"),
        ("--folds=31", "Cannot make 31 folds"),
        ("--folds=3 --vary=data.split_seed=1,2", "share their folds"),
        ("--folds=3 --config.data.fold=1", "sets data.fold itself"),
        ("--folds=3 --config.data.test_fraction=0.2", "when data.folds is set"),
        ("--config.data.folds=3 --config.data.fold=3", "no fold 3"),
    ],
)
def test_a_mistake_is_found_before_any_run(sweep, tmp_path, flags, phrase):
    assert_refused(sweep(*flags.split()), phrase)
    assert not (tmp_path / "sweep").exists()
