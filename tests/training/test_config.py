import numpy as np
import pytest
from support import assert_refused, load_path, resolved

import capsjax
from capsjax import load_config
from capsjax.cli.train import default_workdir, parse_overrides
from capsjax.config.reading import SHIPPED
from capsjax.config.schema import KEYS
from capsjax.training.optimiser import build_schedule


def test_every_default_passes_its_own_check():
    assert all(key.default is None or key.check.accepts(key.default) for key in KEYS.values())


def test_help_gives_every_key_with_its_default(cli):
    out = cli("train", "--help").out
    assert all(f"  {name} (" in out for name in KEYS) and "batch_size (128)" in out


@pytest.mark.parametrize("file", sorted(SHIPPED.glob("*.py")), ids=lambda file: file.stem)
def test_a_shipped_config_loads_by_name_or_path(file):
    assert load_config(file.stem) == load_config(str(file)) != capsjax.default_config()


def test_overrides_are_typed():
    words = (
        "--config.seed 3 --config.learning_rate=1 --config.augment.flip --config.model.fast=False"
    )
    words += " --config.data.image_size=31x45 --config.model.decoder_widths=64 --config.data.path=7"
    config = load_config("mnist", parse_overrides(words.split()))
    assert (config.seed, config.learning_rate, config.data.path) == (3, 1.0, "7")
    assert (config.augment.flip, config.model.fast) == (True, False)
    assert (config.data.image_size, config.model.decoder_widths) == ((31, 45), (64,))


def test_one_length_clears_the_other():
    assert load_config("mnist", {"num_steps": "5"}).num_epochs is None
    assert load_config("mnist:official", {"num_epochs": "1"}).num_steps is None


def test_the_official_schedule():
    config = load_config("mnist:official")
    rates = [build_schedule(config)(step) for step in (0, 3000, 10**6)]
    assert rates == pytest.approx([1e-3, 1e-3 * 0.96**1.5, 1e-6])


@pytest.mark.parametrize(("rate", "expected"), [(1, 1e-3), (2, 4e-3)])
def test_an_exponential_schedule_need_not_fall(rate, expected):
    config = load_config("mnist:official", {"schedule.decay_rate": rate})
    assert build_schedule(config)(4000) == pytest.approx(expected)


@pytest.mark.parametrize("steps", [1, 2, 1000])
def test_the_cosine_schedule_stretches_to_fit(steps):
    config = load_config("mnist", {"num_steps": str(steps), "learning_rate": "1e-3"})
    rates = build_schedule(config)(np.arange(steps + 1))
    assert (rates.max(), rates[-1]) == pytest.approx((1e-3, 0), abs=1e-9)
    assert rates[:-1].min() > 0


def test_large_images_get_a_stem_and_a_lighter_reconstruction_weight(tiny_data):
    small, large = (
        resolved(load_config("custom"), load_path(tiny_data, image_size=n)) for n in (28, 224)
    )
    assert (small.model.stem_channels, len(large.model.stem_channels)) == ((), 3)
    assert small.loss.reconstruction_weight == 0.0005
    assert large.loss.reconstruction_weight == pytest.approx(0.0005 / 64)


def test_default_run_folders():
    assert default_workdir(f"{SHIPPED}/mnist.py:official", {}).as_posix() == "runs/mnist-official"
    assert default_workdir("custom", {"data.path": "a/pets.npz"}).as_posix() == "runs/custom-pets"


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        ("batchsize=8", "Did you mean batch_size?"),
        ("num_iterations=2", "Did you mean model.num_iterations?"),
        ("model.num_iterations=0", "1 or more"),
        ("batch_size=-4", "1 or more"),
        ("batch_size=many", "whole number"),
        ("batch_size=None", "whole number"),
        ("learning_rate=nan", "above 0"),
        ("loss.m_minus=0.95", "below loss.m_plus"),
        ("num_steps=3 num_epochs=1", "only one"),
        ("loss.reconstruction_weight=0 model.decoder_widths=4", "no effect"),
        ("--batch_size=4", "--config.KEY=VALUE"),
        ("--config=nowhere.py", "quickstart"),
        ("--config=mnist:unheard", "official"),
        ("--config=custom:unheard", "no variants"),
        ("data.path=nowhere", "does not exist"),
        ("data.image_size=8", "9x9"),
        ("accumulate_steps=3", "15 or 18"),
        ("model.class_dim=1000000000", "GB of memory"),
        ("data.test_fraction=0.5", "the data has a test split"),
        ("init_from=nowhere", "not a run"),
        ("--process-id=1", "--coordinator"),
    ],
)
def test_mistakes_get_a_short_error_and_write_no_run(train, tmp_path, overrides, phrase):
    assert_refused(train(*overrides.split()), phrase)
    assert not (tmp_path / "run" / "run.json").exists()


def test_a_mistake_in_a_config_file_names_its_line(train, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("import capsjax\ndef get_config():\n    capsjax.default_config().sead = 1\n")
    assert_refused(train(f"--config={file}"), "line 3", "seed")
