"""What several test files use."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import filelock
import jax
import numpy as np
import optax
from PIL import Image

import capsjax
from capsjax.data.formats.named import SAMPLE
from capsjax.data.opening import Opener
from capsjax.data.planner import pictures_to_predict
from capsjax.data.planner.findings import Findings
from capsjax.data.planner.listing import list_examples, warn_of_skipped
from capsjax.data.stored import read_all
from capsjax.runs.assemble import assemble
from capsjax.runs.folder import RunFolder
from capsjax.runs.planning import keys_of, plan_for, with_share
from capsjax.tasks.assessment import assess, statistics_on_host
from capsjax.training.resolving import resolve
from capsjax.training.steps import build_steps

ROOT = Path(__file__).parent.parent
TINY = ROOT / "tests" / "fixtures" / "tiny.py"
PROGRAMS = ROOT / "tests" / "programs"
AWKWARD = ["</script><b>", "$a_$ & \"b'", "猫" + "_with_a_long_name" * 5]  # class names


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Penalised(capsjax.layers.RoutingRule):
    """Equal couplings, with a penalty for each example and another for the weights."""

    weight: float = 1.0

    def __call__(self, links):
        poses = capsjax.squash(links.votes().sum(-3) / links.shape[1])
        lengths = jax.numpy.linalg.norm(poses, axis=-1)
        self.sow("losses", "length", self.weight * lengths)
        self.sow("losses", "size", self.weight * (links.weights**2).mean())
        return capsjax.Capsules(poses, lengths)


class Slots(capsjax.layers.RoutingRule):
    """As in slot attention, each parent starts from a random pose. It knows nothing of masks."""

    num_iterations: int = 3

    def __call__(self, links):
        votes, couplings = links.votes(), []
        poses = jax.numpy.zeros_like(votes[..., 0, :, :])  # which is sharded as the votes are
        poses += 0.1 * jax.random.normal(self.make_rng("slots"), poses.shape)
        for _ in range(self.num_iterations):
            couplings.append(links.softmax(jax.numpy.einsum("...ijd,...jd->...ij", votes, poses)))
            poses = capsjax.squash(jax.numpy.einsum("...ij,...ijd->...jd", couplings[-1], votes))
        lengths = optax.safe_norm(poses, 0.0, axis=-1)
        return capsjax.Capsules(poses, lengths), jax.numpy.stack(couplings)


def shared(tmp_path_factory, name, build):
    """A folder that `build` fills once, for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.with_suffix(".done").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            folder.with_suffix(".done").touch()
    return folder


def digits(classes, count):
    with np.load(SAMPLE) as sample:
        images, labels = sample["x_train"], sample["y_train"]
    rows = np.flatnonzero(np.isin(labels, classes))[:count]
    return images[rows], labels[rows]


def load_data(config, arrays=None):
    """A config's data set, with each split read into plain arrays."""
    data, task = assemble(config, with_share(config, plan_for(config, arrays)))
    splits = {
        x: SimpleNamespace(**read_all(getattr(data, x))) for x in ("train", "validation", "test")
    }
    return SimpleNamespace(
        **vars(data) | splits,
        dataset=data,
        config=config,
        held_out=data.held_out,
        examples=np.count_nonzero(data.planned.table.used()["split"]),
        task=task,
        class_names=task.class_names,
        fingerprint=lambda: data.fingerprint(task.class_names),
    )


def scored(config, data, **keys):
    """The data set on which a new run would be validated and tested."""
    keys = {f"data.{key}" if key != "task" else key: x for key, x in keys.items()}
    config = capsjax.load_config(config, {"data.path": str(data), **keys})
    data, task = assemble(config, plan_for(config))
    table, plan, _ = data.planned
    more = {"left_out": data.left_out, "table": table, "plan": plan}
    return SimpleNamespace(**vars(data), **more, task=task, config=config)


def save(pixels, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, **options)


def write_table(file, rows, separator=","):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return file


def load_path(path, **options):
    config = capsjax.default_config()
    config.data.update(path=str(path), **options)
    return load_data(config)


def read_path(path, data):
    """What a run on this data set finds in a file to predict on."""
    keys = keys_of(data.config) | {"channels": data.preprocessing.channels}
    return pictures_to_predict(path, keys, data.planned.plan)


def resolved(config, data):
    return resolve(config, data.dataset, data.task)


def steps_for(config, data):
    return build_steps(resolved(config, data), data.dataset, data.task)


def tiny_arguments(data, workdir, *overrides):
    flags = [x if x.startswith("--") else f"--config.{x}" for x in overrides]
    return [
        "train",
        f"--config={TINY}",
        f"--config.data.path={data}",
        f"--workdir={workdir}",
        *flags,
    ]


def start(*arguments, devices=1, cwd=None, **environment):
    """A real Python process."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env={**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **environment},
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=400)
    finally:
        process.kill()
    return Result(process.returncode, out, err)


def succeeded(result):
    assert result.status == 0, result.err
    return result.out


def assert_refused(result, *phrases):
    assert result.status in (1, 2), result
    assert "Traceback" not in result.err
    message = result.err.splitlines()[-1]
    assert message.startswith("error: ")
    for phrase in phrases:
        assert phrase in message


def reasons(page):
    """Says why a report leaves out each part that it does."""
    found = re.findall(r'data-parts="([\w ]+)"><strong>.*?</strong>(.*?)</p>', page)
    return {name: html.unescape(why) for names, why in found for name in names.split()}


def relative_error(actual, expected):
    """The largest over the leaves, each relative to its norm."""
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    errors = []
    for a, b in pairs:
        assert np.shape(a) == np.shape(b)
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        errors.append(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1))
    return np.max(errors)


def assessed(task, scores, labels, groups=None):
    return assess(task, statistics_on_host(task, scores, labels), labels, groups)


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run):
    """The logged lines, without their times."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: x for key, x in line.items() if key != "seconds"} for line in lines]


def saved_state(run):
    return RunFolder(run).checkpoints.restore()["state"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def listed(path=None, name=None):
    """The examples as they are given, before any is held out: a `Part` for each split."""
    config = capsjax.default_config()
    config.data.name, config.task = name, "classification"
    found = Findings(keys_of(config), Opener())
    try:
        table = list_examples(path, found)
    finally:
        warn_of_skipped(found)
    splits = dict.fromkeys(table.used()["split"])
    return {x: found.opener.part(table.used(x), "classification") for x in splits}
