"""The loop's bursts, the data that stays on the device, and the precision of products."""

import jax
import numpy as np
import pytest
from support import TINY, load_path, metrics, relative_error, saved_state, steps_for, succeeded

import capsjax
from benchmarks.recipes import trainer_of
from capsjax.ops.kernels.fast_or_plain import known_platform
from capsjax.training import feed
from capsjax.training.devices import local_batch


def test_single_steps_from_the_host_give_the_same_run(train, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "LONGEST_BURST", 1)
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 0)
    succeeded(train())
    run = tmp_path / "run"
    assert relative_error(saved_state(run)["variables"], saved_state(tiny_run)["variables"]) < 1e-3
    assert metrics(run) == [pytest.approx(line, rel=1e-3) for line in metrics(tiny_run)]


@pytest.mark.parametrize(("platform", "slots"), [("cpu", 1), ("gpu", 10)])
def test_plain_convolutions_stay_out_of_bursts_on_a_cpu_alone(platform, slots):
    """There, a loop over steps would slow their gradients."""
    with known_platform(platform):
        _, (_, burst, _) = trainer_of("cnn", {"model.fast": False, "batch_size": 8})
    assert burst["rows"].shape[-2] == slots


@pytest.mark.parametrize(("platform", "slots"), [("cpu", 1), ("gpu", 10)])
def test_the_papers_steps_go_in_bursts_on_an_accelerator(platform, slots):
    with known_platform(platform):
        _, (_, burst, _) = trainer_of("mnist")
    assert burst["rows"].shape[-2] == slots


def test_the_weights_do_not_depend_on_where_bursts_end(train, tiny_run, tmp_path):
    succeeded(train("log_every_steps=13", "eval_every_steps=60", "checkpoint_every_steps=59"))
    assert relative_error(saved_state(tmp_path / "run"), saved_state(tiny_run)) == 0


@pytest.mark.usefixtures("unset_precision")
@pytest.mark.parametrize("precision", [None, "highest"])
def test_the_precision_reaches_every_product_on_a_gpu(tiny_data, precision):
    data = load_path(tiny_data)
    steps = steps_for(capsjax.load_config(TINY, {"precision": precision}), data)
    batch = local_batch(data.dataset.train, np.arange(16))
    for step in (steps.train, steps.evaluate):
        exported = jax.export.export(jax.jit(step), platforms=["cuda"])
        lines = exported(jax.eval_shape(steps.init), batch).mlir_module().splitlines()
        products = [x for x in lines if "stablehlo.dot_general" in x or "stablehlo.conv" in x]
        exact = {"HIGHEST" in x for x in products if "stablehlo.convert" not in x}
        assert exact == {precision == "highest"}


def test_an_export_keeps_the_precision(train, cli, tmp_path):
    succeeded(train("precision=highest", "num_steps=1"))
    succeeded(cli("export", tmp_path / "run", tmp_path / "model"))
    exported = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    assert "HIGHEST" in exported.mlir_module() and "precision DEFAULT" not in exported.mlir_module()
