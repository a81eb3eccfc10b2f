"""The manual's commands and examples, run as written but for fewer steps."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import ROOT, digits, shared, summary

from benchmarks import accuracy
from capsjax import load_config
from capsjax.cli import main
from capsjax.cli.train import parse_overrides
from capsjax.config import manual
from capsjax.config.schema import KEYS
from capsjax.errors import CapsjaxError
from capsjax.models import NETWORKS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks" / "README.md"]
PAGES += [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in text.splitlines()]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A folder in which `make demo` and the README's commands for a trained run have run."""
    return shared(tmp_path_factory, "checkout", use_the_readme)


def use_the_readme(folder):
    for name in ("train.py", "configs"):
        (folder / name).symlink_to(ROOT / name)
    Image.fromarray(255 - digits((7,), 1)[0][0]).save(folder / "seven.png")
    environment = {key: x for key, x in os.environ.items() if not key.startswith("MAKE")}
    recipe = subprocess.check_output(["make", "-sn", "demo"], cwd=ROOT, env=environment, text=True)
    demo = [sys.executable, *recipe.splitlines()[-1].split()[1:], "--config.num_steps=60"]
    out = subprocess.check_output(demo, cwd=folder, env={**os.environ, "XLA_FLAGS": ""}, text=True)
    (folder / "demo.txt").write_text(out)
    using = [words[1:] for words in commands(PAGES[0]) if "runs/quickstart" in words]
    using = [[*words, "--examples=8"] if words[0] == "report" else words for words in using]
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "capsjax.analysis.report.subject.QUICK_WORK", 0
        )  # so that --examples holds throughout
        assert [main(words) for words in using] == [0, 0, 0, 0]


def test_the_demo_learns_and_says_that_it_uses_a_sample(checkout):
    result = re.search(
        r"Test accuracy (.*)% on 2,000 images \(a sample", (checkout / "demo.txt").read_text()
    )
    assert float(result[1]) > 80


def test_the_readmes_command_draws_the_pictures_that_it_shows(checkout):
    assert (checkout / "runs" / "quickstart" / "report.html").stat().st_size < 10e6
    shown = set(re.findall(r'src="docs/pictures/(.*?)"', PAGES[0].read_text()))
    assert shown and shown <= {file.name for file in (checkout / "pictures").iterdir()}


def test_the_plot_of_accuracy_against_time_ends_at_the_runs_result(checkout, tmp_path):
    run = checkout / "runs" / "quickstart"
    result = summary(run)
    curve, star = accuracy.plot([run]).axes[0].lines
    assert curve.get_ydata()[-1] == pytest.approx(1 - result["validation_accuracy"])
    end = result["train_seconds"] / 60, 1 - result["test_accuracy"]
    assert tuple(star.get_xydata()[0]) == pytest.approx(end)
    with pytest.raises(CapsjaxError, match="not a finished run"):
        accuracy.plot([tmp_path])


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(blocks(page, "python"))
    ],
)
def test_python_examples_run(code, request, tmp_path, monkeypatch):
    needs_run = "runs/" in code or "stablehlo" in code
    monkeypatch.chdir(request.getfixturevalue("checkout") if needs_run else tmp_path)
    code = re.sub(r'"num_steps": \d+', '"num_steps": 1', code)
    exec(code, {"__name__": "__main__"})
    if "def get_config" in code:
        Path("example.py").write_text(code)
        load_config("example.py")


def test_training_commands_name_real_configs_and_keys(monkeypatch):
    monkeypatch.chdir(ROOT)
    texts = [file.read_text() for file in (*PAGES, *(ROOT / "configs").glob("*.py"))]
    found = re.findall(r"--config=([\w/.:]+)((?: --config\.[\w.]+=[\w,.]+)*)", "\n".join(texts))
    assert len(found) > 10
    for spec, overrides in found:
        load_config(spec, parse_overrides(overrides.split()))


def test_the_networks_defaults_are_those_of_their_classes():
    rows = re.findall(r"^\| `(\w+)` \| (.*=.*) \|$", (ROOT / "docs/capsules.md").read_text(), re.M)
    assert rows
    for name, cells in rows:
        for key, text in re.findall(r"`(\w+)=(.*?)`", cells):
            assert getattr(NETWORKS.find(name)(), key) == KEYS[f"model.{key}"].check.parse(text)


def test_the_command_the_changelog_and_the_citation_name_one_version(cli):
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert cli("--version").out.strip() == newest
    assert f"\nversion: {newest}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_config_page_is_what_the_schema_says():
    page = (ROOT / "docs" / "config.md").read_text()
    assert manual.with_tables(page) == page, "Run: python -m capsjax.config.manual docs/config.md"
    assert set(KEYS) <= set(re.findall(r"^\| `([\w.]+)`", page, re.M))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)', page.read_text())
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
            assert anchor in slugs, (name, anchor)
