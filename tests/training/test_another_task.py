"""A task that the trainer and the commands have never heard of, in which lower is better."""

import csv
import json
from dataclasses import dataclass

import numpy as np
import pytest
from support import succeeded, summary, tiny_arguments

from capsjax.tasks import TASKS
from capsjax.tasks.base import Metric, Task


@dataclass(frozen=True)
class Half(Task):
    """Predicts half of the digit's value."""

    headline = Metric("mae", higher_is_better=False, is_share=False)

    @classmethod
    def of(cls, plan, config):
        return cls(("half",))

    def encode(self, part, size):
        return part.labels.astype(np.float32) / 2

    def choose_loss(self, anatomy, config):
        return "margin"

    def loss(self, output, labels, step, config):
        return ((output.scores - labels) ** 2).sum(-1)

    def predict(self, scores):
        return scores

    def statistics(self, scores, labels):
        return {"mae": abs(scores - labels).mean(-1)}


TASKS.add("half", Half)


@pytest.mark.slow
def test_it_trains_is_ranked_evaluates_and_predicts(cli, tiny_data, tmp_path):
    flags = tiny_arguments(tiny_data, tmp_path, "task=half", "loss.reconstruction_weight=0")[1:]
    out = succeeded(cli("sweep", *flags, "--vary=learning_rate=1e-9,1e-2", "--seeds=1"))
    assert "Test mae" in out and "accuracy" not in out
    best, other = csv.DictReader((tmp_path / "results.csv").open())
    assert float(best["validation_mae_mean"]) < 0.5 * float(other["validation_mae_mean"])
    run = tmp_path / "learning_rate=1e-2+seed=0"
    measured = json.loads(succeeded(cli("evaluate", run, "--format=json")))
    assert measured["mae"] == pytest.approx(summary(run)["test_mae"], 1e-4)
    assert measured["mae_interval"][0] < measured["mae"] < measured["mae_interval"][1]
    assert succeeded(cli("predict", run, tiny_data)).split()[:2] == ["path", "half"]
