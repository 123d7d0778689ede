"""The notebooks run, passing the asserts in them, and are stored with clean outputs."""

import json
import re

import pytest

from .hub import NEEDED, download_or_skip
from .running import FOLDER, NOTEBOOKS, execute

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem),
]

LOCAL_PATH = re.compile(
    r"(?<![\w./])/(home|Users|root|opt|tmp|usr|var|work|mnt)/|site-packages|\b[A-Z]:\\"
)
PROGRESS_OR_TIMING = re.compile(r"\r|it/s|B/s|Wall time")


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def texts(notebook):
    """All that a reader sees, but for pictures."""
    for cell in notebook["cells"]:
        yield "".join(cell["source"])
    for output in outputs(notebook):
        yield "".join(output.get("text", ""))
        for kind, data in output.get("data", {}).items():
            if not kind.startswith("image/"):
                yield "".join(data)


def check_outputs(notebook):
    assert [o for o in outputs(notebook) if "traceback" in o or o.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    for text in texts(notebook):
        assert not LOCAL_PATH.search(text)
        assert not PROGRESS_OR_TIMING.search(text)


@pytest.mark.usefixtures("notebooks_extra")
def test_it_runs_from_top_to_bottom(path):
    for repository, name in NEEDED.get(path.stem, []):
        download_or_skip(repository, name)
    check_outputs(execute(path))


def test_it_is_stored_after_one_clean_run(path):
    notebook = json.loads(path.read_bytes())
    check_outputs(notebook)
    counts = [cell["execution_count"] for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert set(notebook["metadata"]) == {"kernelspec", "language_info"}
    assert {key for cell in notebook["cells"] for key in cell["metadata"]} <= {"tags"}
    assert path.stat().st_size < 300_000


def test_it_is_listed_and_its_links_lead_somewhere(path):
    readme = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert f"]({path.name})" in readme
    cells = json.loads(path.read_bytes())["cells"]
    prose = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    links = re.findall(r"\]\((?!http)([^)#]+)", prose + readme)
    assert [link for link in links if not (FOLDER / link).exists()] == []
