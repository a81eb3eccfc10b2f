"""How `make accelerator` treats its stages. A whole run of it takes too long for these tests."""

import json
from pathlib import Path

import pytest
from support import ROOT, finish, start

from benchmarks import accelerator


@pytest.fixture
def commands(monkeypatch):
    """Stands in for each process, on a GPU under which one rule does not learn."""
    seen = []

    def python(*arguments, **environment):
        seen.append((arguments, environment))
        if arguments[0] == "-c":
            return "gpu uniform em\n1 x a GPU"
        for folder in (x.split("=")[1] for x in arguments if x.startswith("--workdir")):
            accuracy = 0.1 if folder.endswith("uniform") else 0.9
            measured = {"validation_accuracy": accuracy, "resumed_from_step": 0}
            Path(folder).mkdir()
            text = json.dumps(measured | {"steps": 9})
            Path(folder, "summary.json").write_text(text)
        return "3 passed in 1.0s"

    monkeypatch.setattr(accelerator, "python", python)
    monkeypatch.setattr(accelerator, "NEEDED", ())
    return seen


def test_a_failed_stage_fails_the_command_and_the_later_ones_still_run(commands, capsys):
    with pytest.raises(SystemExit, match=r"Failed: quick start, uniform\n10\.0% on validation"):
        accelerator.main()
    out = capsys.readouterr().out
    assert "| quick start, uniform | FAILED |" in out
    assert "| quick start, em | 90.0% on validation after 9 steps |" in out
    assert commands[-1][0][-1] == "dtypes"
    on_device = [x["CAPSJAX_TEST_ON_DEVICE"] for words, x in commands if "pytest" in words]
    assert on_device == ["1"] * len(accelerator.TESTS)


@pytest.mark.slow
def test_the_trainers_tests_pass_on_the_accelerators_branches():
    """So none of them can assert what holds on a CPU alone. The ops' tests name their platforms."""
    tests = "-q", "--tb=short", "-p", "no:cacheprovider", *accelerator.TESTS["the trainer's tests"]
    forced = {"CAPSJAX_TEST_PLATFORM": "gpu", "PYTEST_ADDOPTS": ""}
    result = finish(start("-m", "pytest", *tests, cwd=ROOT, **forced))
    assert result.status == 0, result.out + result.err


def test_a_missing_package_is_named_before_anything_runs(commands, monkeypatch):
    monkeypatch.setattr(accelerator, "NEEDED", ("pytest", "no_such_package"))
    with pytest.raises(SystemExit, match=r"lacks no_such_package\. Run: pip install"):
        accelerator.main()
    assert not commands
