"""`capsjax.train`, which the train and sweep commands call too."""

import os
import shutil
import signal
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from capsjax.config.reading import flatten
from capsjax.errors import IN_SHELL, Stopped
from capsjax.runs.configs import load_config
from capsjax.runs.folder import RunFolder
from capsjax.runs.run import Run
from capsjax.training.processes import is_lead
from capsjax.training.trainer import launch


def with_path(overrides: dict[str, Any], data: Any) -> tuple[dict[str, Any], Any]:
    """Gives the overrides and any arrays, since `data` may be a path, which is an override."""
    is_path = isinstance(data, str | os.PathLike)
    return (overrides | {"data.path": os.fspath(data)}, None) if is_path else (overrides, data)


def config_for(spec: Any, overrides: Mapping[str, Any], arrays: Any) -> ConfigDict:
    config = load_config(spec, overrides)
    if arrays is not None:
        config.data.name = config.data.path = None
    return config


def train(
    config: Any,
    workdir: str | os.PathLike[str] | None = None,
    data: Any = None,
    *,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Trains a network, or resumes or extends its run, and gives what `capsjax.load` gives.

    An interrupt saves the run and then raises `KeyboardInterrupt`, whose message names the folder
    to resume. In a job of several processes, only the one that holds the folder gets a run,
    and the others None.

    Args:
      config, overrides: as for `capsjax.load_config`.
      workdir: the run's folder. None makes a temporary one, which lasts as long as the result.
      data: in place of the config's, a path; (images, labels); or a dict of such pairs under
        "train" and, if you have them, "validation" and "test".
    """
    overrides, data = with_path(flatten(overrides or {}), data)
    config = config_for(config, overrides, data)
    folder = RunFolder(tempfile.mkdtemp(prefix="capsjax-") if workdir is None else workdir)
    run: Any = None
    try:
        launch(config, folder, data, overrides)
        run = Run(folder.path) if is_lead() else None
    except Stopped as stop:
        if IN_SHELL.get():
            raise
        if stop.signal_number not in (
            signal.SIGINT,
            signal.SIGPIPE,
        ):  # the program's own handler now has its turn
            signal.raise_signal(stop.signal_number)
        remedy = f"To resume, train again with workdir={str(folder.path)!r}."
        raise Stopped(f"{stop} {remedy}", stop.signal_number) from None
    finally:
        if workdir is None and run:
            weakref.finalize(run, shutil.rmtree, folder.path, ignore_errors=True)
        elif workdir is None and not folder.checkpoints.steps():
            shutil.rmtree(folder.path)
    return run
