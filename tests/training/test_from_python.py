"""`capsjax.train` and the estimator, as a notebook or a program uses them."""

import gc
import json
import logging
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import get_tags
from support import TINY, digits, finish, relative_error, saved_state, start, succeeded, summary

import capsjax
from capsjax.training.progress import Progress

X, Y = digits((0, 1, 2), 401)
NAMES = np.array(["zero", "one", "two"], object)[Y]
SPLITS = {"train": (X[:300], Y[:300]), "test": (X[300:], Y[300:])}


def test_arrays_on_another_thread_give_the_commands_run(tiny_run, cli):
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(capsjax.train, TINY, data=SPLITS).result()
    assert relative_error(saved_state(run.path), saved_state(tiny_run)) == 0
    assert run.summary == summary(run.path)
    printed = json.loads(succeeded(cli("evaluate", tiny_run, "--format=json")))
    assert run.evaluate(*SPLITS["test"]).items() <= printed.items()
    assert len(capsjax.analysis.load_test_images(run, SPLITS).labels) == 101
    with pytest.raises(capsjax.CapsjaxError, match=r"trained on arrays.*`data`"):
        capsjax.analysis.load_test_images(run)

    folder = run.path
    del run
    gc.collect()
    assert not folder.exists()


def test_evaluate_takes_names_or_indices_and_leaves_out_training_images(capsys):
    run = capsjax.train(TINY, data={"train": (X[:300], NAMES[:300])})
    indices = [run.class_names.index(name) for name in NAMES[300:]]
    measured = run.evaluate(X[300:], NAMES[300:])
    assert measured == run.evaluate(X[300:], indices) and measured["accuracy"] > 0.85
    assert "trained on" not in capsys.readouterr().err
    assert run.evaluate(X, NAMES)["examples"] == 401 - 229
    assert "Leaving out 229 of 401" in capsys.readouterr().err


def test_a_run_knows_the_groups_that_it_saw_and_what_it_started_from(tiny_run, tmp_path):
    images, labels = (x[401:] for x in digits((0, 1, 2), 461))
    np.savez(tmp_path / "x.npz", x=images[:40], y=labels[:40], groups=np.arange(40) // 2)
    keys = {"data.test_fraction": 0.0, "data.validation_fraction": 0.0, "num_steps": 1}
    run = capsjax.train(TINY, data=tmp_path / "x.npz", overrides=keys | {"init_from": tiny_run})
    assert run.evaluate(images[40:], labels[40:], groups=np.arange(15, 35))["examples"] == 15
    assert run.evaluate(X, Y)["examples"] in (400 - 270, 401 - 270)  # one 1 may pass for a copy


def test_an_output_needs_only_write_and_flush(monkeypatch):
    written = []
    with monkeypatch.context() as patch:
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, SimpleNamespace(write=written.append, flush=lambda: None))
        capsjax.train(TINY, data=SPLITS, overrides={"num_steps": 1}).evaluate(X, Y)
    assert all(x in "".join(written) for x in ("step 1/1", "Test accuracy", "warning: Leaving out"))


def test_messages_go_through_logging(capsys):
    log = logging.getLogger("capsjax")
    log.setLevel(logging.WARNING)
    try:
        capsjax.train(TINY, data=SPLITS, overrides={"num_steps": 1})
    finally:
        log.setLevel(logging.INFO)
    assert capsys.readouterr().out == ""


def test_an_interrupt_saves_and_names_the_folder_to_resume(tiny_run, monkeypatch, capsys):
    update, handler = Progress.update, signal.getsignal(signal.SIGINT)

    def interrupt(self, step, *measured):
        update(self, step, *measured)
        if step == 24:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Progress, "update", interrupt)
    monkeypatch.setattr(type(sys.stdout), "__module__", "ipykernel.iostream")  # as in a notebook
    with pytest.raises(KeyboardInterrupt, match="saved at step") as caught:
        capsjax.train(TINY, data=SPLITS)
    assert signal.getsignal(signal.SIGINT) is handler
    assert "\r0/60 |" in capsys.readouterr().out  # a bar, though the output is no terminal
    run = capsjax.train(TINY, str(caught.value).split("'")[1], SPLITS)
    assert run.summary["resumed_from_step"] > 0
    assert relative_error(saved_state(run.path), saved_state(tiny_run)) == 0


UNCHANGED = """
import asyncio, logging, os, signal, sys, warnings
import jax, numpy as np, capsjax

asyncio.set_event_loop(asyncio.new_event_loop())

def settings():
    handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    logs = logging.root.level, list(logging.root.handlers), logging.getLogger("absl").level
    hooks = sys.unraisablehook, asyncio.get_event_loop(), np.random.get_state()[1].tolist()
    return handlers, logs, hooks, dict(os.environ), os.getcwd(), np.geterr()

before, options = settings(), dict(jax.config.values)
capsjax.train(sys.argv[1], data=sys.argv[2])
assert settings() == before, [x for x in zip(settings(), before) if x[0] != x[1]]
assert options.items() <= jax.config.values.items()
"""


@pytest.mark.slow
def test_training_changes_no_setting_of_the_process(tiny_data):
    succeeded(finish(start("-c", UNCHANGED, TINY, tiny_data)))


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({}, "config.data.path"),
        ({"overrides": {"zzz": 1}}, "default_config"),
        ({"data": X}, "a pair"),
        ({"data": {"trian": (X, Y)}}, "'train'"),
        ({"data": (X, Y[1:])}, "`data` has 401 images but 400 labels"),
        ({"data": ([X[0], X[1, 1:]], Y[:2])}, "one shape"),
        ({"data": (X, np.where(Y, NAMES, None))}, "missing"),
        ({"data": SPLITS, "workdir": TINY.parent}, "another `workdir`"),
        ({"data": SPLITS, "overrides": {"accumulate_steps": 3}}, "Set config.batch_size"),
        ({"data": SPLITS, "overrides": {"model.routing": "unheard"}}, "import the module"),
        ({"data": SPLITS, "overrides": {"task": "ranking"}}, "multi_label"),
    ],
)
def test_errors_name_arguments_and_not_flags(arguments, phrase):
    with pytest.raises(capsjax.CapsjaxError, match=phrase) as caught:
        capsjax.train(TINY, **arguments)
    assert "--" not in str(caught.value)


@pytest.mark.slow
def test_the_estimator_works_in_scikit_learn_with_string_labels():
    model = capsjax.CapsuleClassifier(TINY, {"num_steps": 40})
    assert clone(model).get_params() == {"config": TINY, "overrides": {"num_steps": 40}}
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert cross_val_score(model, X, NAMES, cv=2).min() > 0.8

    grid = [{"num_steps": 40, "learning_rate": 1e-9}, {"num_steps": np.int64(40)}]
    rows = [(np.arange(300), np.arange(300, 401))]
    best = GridSearchCV(model, {"overrides": grid}, cv=rows).fit(X, NAMES).best_estimator_
    assert best.overrides == grid[1]
    assert best.run_.summary["test_examples"] == 0  # it trained on all of them
    again = pickle.loads(pickle.dumps(best))
    chances = again.predict_proba(X)
    assert chances.sum(1) == pytest.approx(1)
    assert (again.classes_[chances.argmax(1)] == best.predict(X)).all()
    assert best.score(X, NAMES) > 0.8


def test_the_estimator_says_that_it_takes_images_and_no_flat_rows():
    tags = get_tags(capsjax.CapsuleClassifier())
    assert (tags.input_tags.three_d_array, tags.input_tags.two_d_array) == (True, False)
