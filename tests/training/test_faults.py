"""Real faults. After each, the run must end as an undisturbed one does."""

import shutil
import signal

import numpy as np
import pytest
from support import (
    PROGRAMS,
    assert_refused,
    contents,
    finish,
    metrics,
    relative_error,
    saved_state,
    start,
    succeeded,
    summary,
    tiny_arguments,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import capsjax
from capsjax.runs import checkpoints
from capsjax.training.progress import Progress


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def launch(tiny_data, run):
    def launch(fault="none", step=0, *overrides):
        return start(
            PROGRAMS / "faulty.py", fault, step, *tiny_arguments(tiny_data, run, *overrides)
        )

    return launch


@pytest.fixture
def assert_recovered(run, tiny_run):
    def check(step):
        assert summary(run)["resumed_from_step"] == step
        assert relative_error(saved_state(run), saved_state(tiny_run)) == 0
        assert metrics(run) == metrics(tiny_run)
        logged = EventAccumulator(str(run)).Reload().Scalars("train/loss")
        assert [event.step for event in logged] == list(range(4, 61, 4))
        assert not list(run.rglob("*tmp*"))

    return check


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGHUP", 129)])
def test_a_polite_signal_saves_first(launch, train, assert_recovered, name, status):
    result = finish(launch(name, 24))
    assert result.status == status and "saved at step 28" in result.err
    assert "Resuming from step 28" in succeeded(train())
    assert_recovered(28)


def test_a_closed_output_saves_first(launch, train, assert_recovered):
    result = finish(launch("closed", 24))  # the next line is that of the validation at step 40
    assert result.status == 141 and "Stopped and saved" in result.err and "disk" not in result.err
    step = int(result.err.split("step ")[1].split(".")[0])
    succeeded(train())
    assert_recovered(step)


def test_a_signal_in_the_last_step_ends_a_sweep(cli, tiny_data, tmp_path, monkeypatch):
    update = Progress.update

    def terminate(self, step, *measured):
        update(self, step, *measured)
        if step == 60:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Progress, "update", terminate)
    assert cli("sweep", *tiny_arguments(tiny_data, tmp_path)[1:]).status == 143
    assert [capsjax.load(run).step for run in tmp_path.iterdir()] == [60]


LOST_IN_COLLECTION = """
import gc, signal, sys
from capsjax.cli import main

def interrupt(phase, info):
    if "numpy" in sys.modules:
        signal.raise_signal(signal.SIGINT)

gc.callbacks.append(interrupt)
sys.exit(main(sys.argv[1:]))
"""


def test_ctrl_c_while_modules_load_is_not_lost(tiny_data, run):
    result = finish(start("-c", LOST_IN_COLLECTION, *tiny_arguments(tiny_data, run)))
    assert (result.status, result.err) == (130, "Interrupted.\n")


@pytest.mark.parametrize("name", ["project [1]", "caf\udce9"], ids=["brackets", "not UTF-8"])
def test_any_path_trains_loads_and_resumes(name, train, tmp_path):
    succeeded(train(workdir=tmp_path / name))
    shutil.rmtree(tmp_path / name / "checkpoints" / "60")
    (tmp_path / name / "summary.json").unlink()
    assert "Resuming from step 50" in succeeded(train(workdir=tmp_path / name))


def test_a_released_checkpoint_that_was_saved_under_brackets_opens(tiny_run, tmp_path):
    import orbax.checkpoint as ocp

    folder = tmp_path / "project [1]" / "60"
    ocp.Checkpointer(ocp.StandardCheckpointHandler()).save(folder, {"state": saved_state(tiny_run)})
    assert not (folder / "manifest.ocdbt").exists()
    assert relative_error(checkpoints._read(folder)["state"], saved_state(tiny_run)) == 0


def test_a_save_that_does_not_read_back_does_not_count(tmp_path, monkeypatch):
    saved = checkpoints.Checkpoints(tmp_path)
    monkeypatch.setattr(
        checkpoints, "_read", lambda _: {"state": {"variables": {"x": np.zeros(2)}}}
    )
    with pytest.raises(capsjax.CapsjaxError, match="read back"):
        saved.save(1, {"state": {"variables": {"x": np.ones(2)}}})
    assert saved.steps() == []


def test_damaged_lines_of_the_log_do_not_block_resuming(train, copied_run):
    (copied_run / "summary.json").unlink()
    lines = (copied_run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    lines[1:5] = b"\0\0\xff}\n", b"[1]\n", b'{"loss": 1}\n', b'{"step": "4"}\n'
    (copied_run / "metrics.jsonl").write_bytes(b"".join(lines))
    result = train(workdir=copied_run)
    assert result.status == 0 and "4 of 15" in result.err
    assert [line["step"] for line in metrics(copied_run)] == [4, *range(24, 61, 4)]


@pytest.mark.parametrize(
    ("fault", "step", "resumed"), [("SIGKILL", 8, 0), ("kill-in-save", 40, 30)]
)
def test_sigkill(launch, train, assert_recovered, run, fault, step, resumed):
    assert finish(launch(fault, step)).status == -9
    if resumed:
        assert capsjax.load(run).step == resumed
    succeeded(train())
    assert_recovered(resumed)


@pytest.mark.parametrize(("step", "size"), [(24, 100), (30, 4000)], ids=["log", "checkpoint"])
@pytest.mark.slow
def test_a_full_disk(launch, train, assert_recovered, step, size):
    result = finish(launch(f"full:{size}", step))
    assert_refused(result, "free some space", "resumes")
    assert ("Cannot save step 30" in result.err) == (step == 30)
    succeeded(train())
    assert_recovered(20)


def test_a_non_finite_loss_names_the_step_and_keeps_the_checkpoint(launch, train, assert_recovered):
    assert_refused(finish(launch("nan", 32)), "not finite at step 37", "step 30, is kept")
    succeeded(train())
    assert_recovered(30)


def test_a_second_trainer_is_refused(launch, train, run):
    first = launch("hang", 24)
    try:
        assert "hanging\n" in iter(first.stdout.readline, "")
        before = metrics(run)
        assert_refused(train(), "Another process")
        assert metrics(run) == before
    finally:
        first.kill()
        finish(first)


def damage(checkpoint, how):
    file = max((x for x in checkpoint.rglob("*") if x.is_file()), key=lambda x: x.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content if how == "flipped" else content[:100])
    if how == "emptied":
        shutil.rmtree(checkpoint)
        checkpoint.mkdir()


@pytest.mark.parametrize("how", ["flipped", "truncated", "emptied"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    train, tiny_run, run, assert_recovered, how
):
    shutil.copytree(tiny_run, run)
    (run / "summary.json").unlink()
    damage(run / "checkpoints" / "60", how)
    result = train()
    succeeded(result)
    assert (
        result.err
        == f"warning: Checkpoint 60 in {run}/checkpoints is damaged. Using checkpoint 50.\n"
    )
    assert_recovered(50)


def test_a_run_with_no_whole_checkpoint_is_not_restarted(train, copied_run):
    for checkpoint in (copied_run / "checkpoints").iterdir():
        damage(checkpoint, "truncated")
    before = contents(copied_run / "checkpoints")
    assert_refused(train("num_steps=70", workdir=copied_run), "Every checkpoint")
    assert contents(copied_run / "checkpoints") == before


def test_another_config_and_changed_data_are_refused(train, tiny_run, tiny_data, run, tmp_path):
    before = contents(shutil.copytree(tiny_run, run))
    result = train("seed=1", "model.num_iterations=2")
    assert_refused(result, "seed was 0 and is now 1", "model.num_iterations was 3")
    with np.load(tiny_data) as file:
        arrays = dict(file)
    arrays["x_train"][7] = 255 - arrays["x_train"][7]
    np.savez(tmp_path / "changed.npz", **arrays)
    assert_refused(train(data=tmp_path / "changed.npz"), "other data")
    assert contents(run) == before


def test_a_folder_that_is_not_a_run_is_refused(train, run):
    run.mkdir()
    (run / "thesis.tex").write_text("mine")
    before = contents(run)
    assert_refused(train(), "neither a run nor an empty folder")
    assert contents(run) == before
