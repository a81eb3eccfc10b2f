"""Tries capsjax on the device that JAX chooses, and prints Markdown tables.

It installs and downloads nothing. Each stage is a process of its own, and this one never loads JAX,
since only one process at a time can hold a TPU. A stage that fails does not stop the others.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

NEEDED = ("beartype", "flax", "ml_collections", "optax", "pytest", "tensorboard", "xdist")
DEVICE = """
import jax
from capsjax.layers.rules import ROUTING_RULES
print(jax.default_backend(), *ROUTING_RULES.built_in)
print(f"{jax.device_count()} x {jax.devices()[0].device_kind}, jax {jax.__version__}")
"""
TESTS = {
    "the ops' tests": ["tests/ops", "-k", "not compiler_settings"],  # which is the next line
    "fast equals plain": ["--confcutdir=tests/ops", "tests/ops/fast_equals_plain.py"],
    "the trainer's tests": [f"tests/training/test_{x}.py" for x in ("trainer", "running_ahead")],
}
WORKERS = {"cpu": 2, "gpu": 4}  # processes for one stage's tests. A TPU takes only one.
CPU_STEPS = 60  # of each quick start on a CPU, where all of them whole would add minutes
LEAST_ACCURACY = 0.7  # the slowest rule to learn is near 0.8 after those steps
ENVIRONMENT = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # PyTorch needs room too


class Failed(Exception):
    """Its message is what the stage printed."""


def python(*arguments: str, **environment: str) -> str:
    command, variables = [sys.executable, *arguments], ENVIRONMENT | environment
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise Failed(done.stdout + done.stderr)
    return done.stdout.strip()


def tests(arguments: list[str], platform: str) -> str:
    """The tests' tolerances are for whole float32 products, and they see one GPU alone."""
    workers = WORKERS.get(platform, 0)
    output = python(
        *("-m", "pytest", "-q", "--tb=short", f"--numprocesses={workers}", *arguments),
        CAPSJAX_TEST_ON_DEVICE="1" if platform != "cpu" else "",
        JAX_DEFAULT_MATMUL_PRECISION="highest",
        CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    )
    return output.splitlines()[-1].split(" in ")[0]


def quick_start(flags: list[str], folder: Path, interrupt: bool) -> str:
    command = ["-m", "capsjax", "train", "--config=quickstart", f"--workdir={folder}", *flags]
    if interrupt:
        stop_at_first_step(command)
    python(*command)
    measured = json.loads((folder / "summary.json").read_text())
    accuracy, resumed = measured["validation_accuracy"], measured["resumed_from_step"]
    text = f"{accuracy:.1%} on validation after {measured['steps']} steps"
    text += f", resumed at step {resumed}" if interrupt else ""
    if accuracy < LEAST_ACCURACY or interrupt != (0 < resumed < measured["steps"]):
        raise Failed(text)
    return text


def stop_at_first_step(command: list[str]) -> None:
    command = [sys.executable, *command]
    with subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        next((line for line in process.stdout or () if line.startswith("step ")), None)
        process.terminate()
        output = process.communicate()[0]
    if process.returncode != 128 + signal.SIGTERM:
        raise Failed(f"{output}It ended with status {process.returncode} on SIGTERM.")


def main() -> None:
    if missing := [name for name in NEEDED if not importlib.util.find_spec(name)]:
        sys.exit(
            f"error: Python lacks {', '.join(missing)}. Run: pip install -e '.[dev,benchmark]'"
        )
    began, failures = time.monotonic(), {}

    def attempt(name: str, stage: Callable[[], str]) -> None:
        start = time.monotonic()
        try:
            result = stage()
        except Failed as failure:
            result, failures[name] = "FAILED", failure
        print(f"| {name} | {result} | {time.monotonic() - start:.0f} |", flush=True)

    try:
        first, description = python("-c", DEVICE).splitlines()
    except Failed as failure:
        sys.exit(f"error: JAX does not start: {str(failure).splitlines()[-1]}")
    platform, *rules = first.split()
    print(f"{description}\n\n| stage | result | s |\n| --- | --- | --- |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        stages = {name: partial(tests, arguments, platform) for name, arguments in TESTS.items()}
        length = [f"--config.num_steps={CPU_STEPS}"] * (platform == "cpu")
        for rule in rules:
            flags, run = [f"--config.model.routing={rule}", *length], Path(folder, rule)
            stages[f"quick start, {rule}"] = partial(quick_start, flags, run, rule == "dynamic")
        # The stages spend their time in compiling, and a GPU takes several processes.
        at_once = max(1, (os.cpu_count() or 1) // WORKERS["gpu"]) if platform == "gpu" else 1
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(attempt, stages, stages.values()))
    try:
        print("\n" + python("-m", "benchmarks", "--accelerator", "--rounds=3", "dtypes"))
    except Failed as failure:
        failures["the timings"] = failure
    print(f"\nAll this took {time.monotonic() - began:.0f} s.")
    if failures:
        sys.exit("".join(f"\nerror: Failed: {name}\n{text}" for name, text in failures.items()))


if __name__ == "__main__":
    main()
