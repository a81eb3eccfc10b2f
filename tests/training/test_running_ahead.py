"""The loop's bursts, the data that stays on the device, and the precision of products."""

import jax
import numpy as np
import pytest
from support import TINY, load_path, metrics, relative_error, saved_state, steps_for, succeeded

import capsjax
from benchmarks.recipes import trainer_of
from capsjax.ops.kernels.fast_or_plain import known_platform
from capsjax.training import feed, loop
from capsjax.training.devices import local_batch


def test_single_steps_from_the_host_give_the_same_run(train, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "LONGEST_BURST", 1)
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 0)
    succeeded(train())
    run = tmp_path / "run"
    assert relative_error(saved_state(run)["variables"], saved_state(tiny_run)["variables"]) < 1e-3
    assert metrics(run) == [pytest.approx(line, rel=1e-3) for line in metrics(tiny_run)]


@pytest.mark.usefixtures("unset_precision")
@pytest.mark.parametrize(("platform", "loops"), [("cpu", False), ("gpu", True)])
def test_plain_convolutions_stay_out_of_loops_on_a_cpu_alone(tiny_data, platform, loops):
    """There, a loop over steps or over the pieces of a batch would slow their gradients."""
    data = load_path(tiny_data)
    keys = {"model.fast": False, "accumulate_steps": 2, "augment.shift": 0}
    with known_platform(platform):
        steps = steps_for(capsjax.load_config("cnn", keys), data)
        batch = local_batch(data.dataset.train, np.arange(64))
        step = jax.export.export(jax.jit(steps.train), platforms=["cuda"])
        program = step(jax.eval_shape(steps.init), batch).mlir_module()
        slots = feed.Feed(steps.config, data.dataset, 10**6, steps.anatomy.slow_in_loops).slots
    assert ("stablehlo.while" in program, slots > 1) == (loops, loops)


@pytest.mark.parametrize(("platform", "slots"), [("cpu", 1), ("gpu", 10)])
def test_the_papers_steps_go_in_bursts_on_an_accelerator(platform, slots):
    with known_platform(platform):
        _, (_, burst, _) = trainer_of("mnist")
    assert burst["rows"].shape[-2] == slots


def test_the_weights_do_not_depend_on_where_bursts_end(train, tiny_run, tmp_path):
    succeeded(train("log_every_steps=13", "eval_every_steps=60", "checkpoint_every_steps=59"))
    assert relative_error(saved_state(tmp_path / "run"), saved_state(tiny_run)) == 0


def test_a_burst_is_sent_before_the_last_is_read(train, monkeypatch):
    events, burst, log = [], feed.Feed.burst, loop.Loop._log

    def sending(self, first, count, *requests):
        events.append(("sent", first + count))
        made = burst(self, first, count, *requests)
        assert "images" not in made
        return made

    monkeypatch.setattr(feed.Feed, "burst", sending)
    monkeypatch.setattr(loop.Loop, "_log", lambda *x: events.append(("read", x[2])) or log(*x))
    succeeded(train("num_steps=8"))
    assert events.index(("sent", 8)) < events.index(("read", 4)) < events.index(("read", 8))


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
