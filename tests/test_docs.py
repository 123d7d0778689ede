"""The Python examples in the README and the manual run, each page from top to bottom."""

import re
import shutil
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CORPUS = ROOT / "tests" / "checkpoints" / "corpus" / "written" / "torch100_py37"
FILES = {
    "whole_model.pth": "protocol4.model.pth",
    "checkpoint.pth.tar": "train_sgd.pth.tar",
    "gated.pth": "user_class.model.pth",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!http)([^)#]+)", EXAMPLE.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    monkeypatch.chdir(tmp_path)
    for name, source in FILES.items():
        shutil.copy(CORPUS / source, name)
    for example in EXAMPLE.findall(text):
        exec(compile(example, page.name, "exec"), vars(notebook))
