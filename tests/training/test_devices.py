import json
import signal
import socket

import pytest
from support import (
    PROGRAMS,
    assert_refused,
    finish,
    metrics,
    relative_error,
    saved_state,
    start,
    succeeded,
    summary,
    tiny_arguments,
)


def assert_like(run, other):
    assert relative_error(saved_state(run)["variables"], saved_state(other)["variables"]) < 1e-3
    assert metrics(run) == [pytest.approx(line, rel=1e-3) for line in metrics(other)]
    for key in ("test_examples", "test_accuracy", "validation_accuracy"):
        assert summary(run)[key] == summary(other)[key]


def test_routing_the_model_and_gradients_agree_across_devices(tiny_data):
    errors = json.loads(
        succeeded(finish(start(PROGRAMS / "on_four_devices.py", tiny_data, devices=4)))
    )
    assert len(errors) == 15
    assert all(error < 1e-4 for error in errors.values()), errors


@pytest.mark.slow
def test_a_run_moves_from_two_devices_to_four(tiny_data, tiny_run, tmp_path):
    arguments = tiny_arguments(tiny_data, tmp_path)
    assert finish(start(PROGRAMS / "faulty.py", "SIGTERM", 24, *arguments, devices=2)).status == 143
    result = finish(start("-m", "capsjax", *arguments, devices=4))
    assert "4 x cpu, with pmap" in succeeded(result)
    assert (summary(tmp_path)["devices"], summary(tmp_path)["resumed_from_step"]) == (4, 28)
    assert_like(tmp_path, tiny_run)


def test_a_batch_that_does_not_divide_names_the_nearest_sizes(tiny_data, tmp_path):
    arguments = tiny_arguments(tiny_data, tmp_path, "batch_size=18")
    assert_refused(finish(start("-m", "capsjax", *arguments, devices=4)), "4 devices", "16 or 20")


def two_processes(arguments, faults, folders):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        flags = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num-processes=2"]
    processes = [
        start(
            PROGRAMS / "faulty.py",
            fault,
            24,
            *arguments,
            *flags,
            f"--process-id={i}",
            f"--workdir={folder}",
            devices=2,
        )
        for i, (fault, folder) in enumerate(zip(faults, folders, strict=True))
    ]
    try:
        return [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_two_processes_stop_together_and_resume_wherever_the_run_is(tiny_data, tiny_run, tmp_path):
    """Each has a disk of its own, and after the restart they have changed places."""
    arguments, run, bare = tiny_arguments(tiny_data, tmp_path), tmp_path / "a", tmp_path / "b"
    stopped = two_processes(arguments, ["none", "SIGTERM"], [run, bare])
    assert [result.status for result in stopped] == [143, 143], stopped
    other, lead = map(succeeded, two_processes(arguments, ["none", "none"], [bare, run]))
    assert "4 x cpu in 2 processes" in lead
    assert "accuracy" not in other and not bare.exists()
    assert summary(run)["resumed_from_step"] == 30
    assert_like(run, tiny_run)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", -15), ("SIGINT", 130)])
def test_a_signal_ends_the_wait_for_other_processes(name, status, tiny_data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = f"--coordinator=127.0.0.1:{silent.getsockname()[1]}", "--num-processes=2"
        process = start(
            "-m",
            "capsjax",
            *tiny_arguments(tiny_data, tmp_path),
            *flags,
            "--process-id=1",
            no_proxy="127.0.0.1",
        )
        silent.settimeout(120)
        with silent.accept()[0]:
            process.send_signal(signal.Signals[name])
            assert finish(process).status == status
