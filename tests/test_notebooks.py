"""Each notebook from top to bottom, with smaller settings after its `parameters` cell."""

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, TINY

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALLER = {
    "1": "STEPS, BATCH, TEST_IMAGES = 2, 2, 4",
    "2": "CHILDREN = 4",
    "3": "RUN, CONFIG, DATA, EXAMPLES = {run!r}, '{config}', '{data}', 16",
    "4": "CONFIG, STEPS, SEEDS = '{config} --config.data.path={data}', 8, 1",
}


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_reads_without_running_and_runs(path, tiny_run, tiny_data, tmp_path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 600_000
    committed = pictures(notebook)

    (settings,) = (x for x in notebook.cells if "parameters" in x.metadata.get("tags", []))
    smaller = SMALLER[path.name[0]].format(run=str(tiny_run), config=TINY, data=tiny_data)
    settings.source += f"\n{smaller}"
    (folder := tmp_path / "notebooks").mkdir()  # beside which they keep their runs
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    assert pictures(notebook) == committed > 0
