from types import SimpleNamespace

import numpy as np
import pytest
from support import AWKWARD, shared, tiny_arguments

from capsjax.cli import main


@pytest.fixture(scope="session")
def report(tiny_data, tmp_path_factory):
    """A run with awkward class names, a CNN on the same data, and the report that compares them."""

    def build(folder):
        arrays = dict(np.load(tiny_data))
        for key in ("y_train", "y_test"):
            arrays[key] = np.array(AWKWARD)[arrays[key]]
        arrays["y_test"][50] = next(x for x in AWKWARD if x != arrays["y_test"][50])  # a mistake
        np.savez(data := folder / "named.npz", **arrays)
        cnn = "model.name=cnn", "model.cnn_channels=4", "model.cnn_widths=8"
        assert main(tiny_arguments(data, folder / "capsules")) == 0
        assert main(tiny_arguments(data, folder / "plain", *cnn)) == 0
        assert main(["report", f"{folder}/capsules", f"--compare={folder}/plain"]) == 0

    folder = shared(tmp_path_factory, "report", build)
    run = folder / "capsules"
    return SimpleNamespace(run=run, other=folder / "plain", page=run / "report.html")
