"""The public functions and layers, with the batch divided among devices by `jax.sharding`."""

import json

import pytest
from support import PROGRAMS, finish, start, succeeded


@pytest.mark.parametrize(
    "cases",
    [
        "^(CapsNet$|few|primary, by passes|local, dynamic|set, attention)",
        pytest.param("^(function|others|dense|shared|matrices|own)", marks=pytest.mark.slow),
        pytest.param("^(CapsNet, |set|conv|local|up|primary|decoder)", marks=pytest.mark.slow),
    ],
    ids=["each fast path", "functions and dense layers", "other layers"],
)
def test_a_sharded_batch_is_never_gathered_and_gives_the_gradients_of_one_device(cases):
    found = json.loads(succeeded(finish(start(PROGRAMS / "sharded.py", cases, devices=4))))
    assert len(found) >= 10
    for name, case in found.items():
        assert case["error"] < 1e-4, name
        assert case["collectives"] == ["all-reduce"], name  # which adds up the weights' gradients
