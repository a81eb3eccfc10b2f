import os
import pydoc
import re
import subprocess
import sys
import zipfile

import networkx
import pytest
from support import ROOT, finish, start, succeeded

import capsjax


def test_the_public_names():
    assert set(capsjax.__all__) == {
        *("CapsNet", "CapsjaxError", "Capsules", "coupling_coefficients", "default_config"),
        *("layers", "load", "margin_loss", "routing", "squash", "spread_loss"),
        *("attention_routing", "em_routing", "inverted_attention_routing", "self_routing"),
        "variational_routing",
        *("register_backbone", "register_loss", "register_routing"),
        *("train", "load_config", "register_model", "Output", "CapsuleClassifier"),
        *("with_pretrained_weights", "Network", "Run", "sweep", "__version__"),
    }
    assert set(capsjax.layers.__all__) == {
        *("ConvCapsules", "Decoder", "DenseCapsules", "PrimaryCapsules"),
        *("Links", "RoutingRule", "LocalCapsules", "UpCapsules", "device_axis", "to_nnx"),
        "RoutedLayer",
    }
    measured = {
        *("accuracy_by_iterations", "capsule_activity", "confident_mistakes", "confusion_matrix"),
        *("entropy_by_iteration", "equivariance", "perturbations", "reconstructions"),
        *("routing_steps", "scrambling", "separation", "training_curves"),
        *("roc_curves", "precision_recall_curves", "saliency", "worst_masks", "regression_fit"),
        *("robustness", "reliability"),
    }
    assert set(capsjax.analysis.__all__) == {
        *(prefix + name for name in measured for prefix in ("", "plot_")),
        *("mean_couplings", "plot_coupling_graph", "entropy", "routing_changes"),
        *(
            "NotApplicable",
            "load_test_images",
            "untrained",
            "counting_seen",
            "plot_signals",
            "plot_objects",
        ),
    }
    assert all(getattr(capsjax, name) for name in capsjax.__all__)


def test_help_points_only_to_public_classes():
    modules = capsjax, capsjax.layers, capsjax.analysis
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    source = "".join(file.read_text() for file in (ROOT / "capsjax").rglob("*.py"))
    classes = set(re.findall(r"^class (\w+)", source, re.M))
    pages = "".join(pydoc.render_doc(x) for x in public.values() if callable(x))
    named = classes & set(re.findall(r"`(?:\w+\.)*(\w+)", pages))
    assert "RoutedLayer" in named and named <= set(public)


IMPORT = """
import sys, jax
before = dict(jax.config.values)
import capsjax
for name in capsjax.__all__:
    getattr(capsjax, name)
assert all(jax.config.values[name] == value for name, value in before.items())
heavy = {"tensorflow", "tensorflow_datasets", "matplotlib", "tensorboardX", "huggingface_hub"}
print(*heavy & set(sys.modules))
"""


def test_importing_is_light_and_changes_no_setting():
    assert succeeded(finish(start("-c", IMPORT))).strip() == ""


def test_help_loads_no_jax():
    result = finish(start("-X", "importtime", "-m", "capsjax", "train", "--help"))
    assert "capsjax.config.schema" in result.err and " jax" not in result.err


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout_and_caches_its_programs(tmp_path, monkeypatch):
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        files = "py.typed", "data/mnist_sample/NOTICE", "analysis/report/page.html"
        assert {f"capsjax/{file}" for file in files} <= set(wheel.namelist())
    program = "import capsjax.cli as cli, sys; print(cli.__file__); sys.exit(cli.main())"
    flags = "--config=quickstart", "--config.num_steps=2", "--config.model.conv_channels=4"
    site = os.fspath(tmp_path / "site")
    out = succeeded(finish(start("-c", program, "train", *flags, cwd=tmp_path, PYTHONPATH=site)))
    assert out.startswith(site)
    assert (tmp_path / "runs" / "quickstart" / "summary.json").exists()
    assert list((tmp_path / "cache" / "capsjax" / "programs").glob("jit_train*"))


FLOORS = [
    "ops",
    "layers",
    "models",
    "tasks",
    "config",
    "runs",
    "training",
    "analysis",
    "sweeps",
    "cli",
]


def test_each_floor_imports_only_from_below_and_no_module_from_a_circle():
    graph, package = networkx.DiGraph(), ROOT / "capsjax"
    for file in package.glob("*/**/*.py"):
        name = ".".join(file.relative_to(package).with_suffix("").parts).removesuffix(".__init__")
        found = re.findall(r"^ *from capsjax\.([\w.]+) import (\w+)", file.read_text(), re.M)
        for module, first in found:
            is_module = (package / module.replace(".", "/") / f"{first}.py").exists()
            graph.add_edge(name, f"{module}.{first}" if is_module else module)
    assert len(graph) > 50 and list(networkx.simple_cycles(graph)) == []
    inside = "data.planner."
    assert not [x for x in graph.edges if x[1].startswith(inside) and inside[:-1] not in x[0]]
    for upper, lower in {tuple(x.split(".")[0] for x in edge) for edge in graph.edges}:
        if lower in FLOORS and lower != upper:
            assert upper not in ("data", "config") and FLOORS.index(lower) < FLOORS.index(upper)
