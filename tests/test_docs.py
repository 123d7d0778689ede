"""The examples in the README and the manual run, each page from top to bottom."""

import re
import shlex
import shutil
import sys
import textwrap
import types
from pathlib import Path

import pytest

from legacy_compat._cli import main

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CORPUS = ROOT / "tests" / "checkpoints" / "corpus" / "written" / "torch100_py37"
FILES = {
    "whole_model.pth": "protocol4.model.pth",
    "checkpoint.pth.tar": "train_sgd.pth.tar",
    "gated.pth": "user_class.model.pth",
}


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/api/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose(page))
    ):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    monkeypatch.chdir(tmp_path)
    for name, source in FILES.items():
        shutil.copy(CORPUS / source, name)
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        assert language not in ("", "py", "pycon"), "Mark it python, to be run, or else sh or text."
        if language == "python":
            exec(compile(textwrap.dedent(code), page.name, "exec"), vars(notebook))
        elif language == "sh":
            for arguments in re.findall(r"^nnfront (.*)", code, re.MULTILINE):
                assert main(shlex.split(arguments, comments=True)) == 0
