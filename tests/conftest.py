import gc
import os
import shutil
import sys
import tempfile
from importlib.machinery import PathFinder
from importlib.metadata import version

# Before JAX loads: the tests share compilations with each other, and none with the user.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="capsjax-tests-")
os.environ["XDG_CACHE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"]
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Compiling is most of their time. The demo's test runs XLA as users do.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it has dropped
    os.environ["XLA_FLAGS"] += (
        " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_multi_thread_eigen=false"
    )
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
if os.environ.get("CAPSJAX_TEST_ON_DEVICE"):  # as `make accelerator` has it
    os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"  # some tests compare every bit
else:
    os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "1"
os.environ["HF_HUB_CACHE"] = os.path.join(os.environ["XDG_CACHE_HOME"], "hub")

import jax
import numpy as np
import pytest
from browsing import assert_readable, browser, chromium  # noqa: F401
from support import Result, digits, tiny_arguments

from capsjax.cli import main
from capsjax.ops.kernels.fast_or_plain import known_platform


class WithoutTensorFlow(PathFinder):
    """Most users lack it. The export to LiteRT finds it in a process of its own."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "tensorflow" else PathFinder.find_spec(name, path, target)


def pytest_configure():
    sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutTensorFlow
    gc.set_threshold(100_000, 20, 100)  # tracing makes many objects and little garbage


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def forced_platform():
    """CAPSJAX_TEST_PLATFORM=gpu takes the accelerator's branches on any device."""
    with known_platform(os.environ.get("CAPSJAX_TEST_PLATFORM")):
        yield


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Three digits: 300 images to train on, and 101, a prime, to test on."""
    images, labels = digits((0, 1, 2), 401)
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(
        path, x_train=images[:300], y_train=labels[:300], x_test=images[300:], y_test=labels[300:]
    )
    return path


@pytest.fixture(scope="session")
def tiny_run(tiny_data, tmp_path_factory):
    """A finished run. Copy it before changing it."""
    path = tmp_path_factory.mktemp("runs") / "tiny"
    assert main(tiny_arguments(tiny_data, path)) == 0
    return path


@pytest.fixture
def unset_precision():
    """Undoes the precision that `make accelerator` sets for every test."""
    with jax.default_matmul_precision(None):
        yield


@pytest.fixture
def copied_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def train(cli, tiny_data, tmp_path):
    """Trains the tiny config in this process, by default into tmp_path/run."""

    def run(*overrides, data=tiny_data, workdir=tmp_path / "run"):
        return cli(*tiny_arguments(data, workdir, *overrides))

    return run
