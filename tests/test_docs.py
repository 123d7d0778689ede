"""The examples in the README and the manual run, each page from top to bottom."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

import nnfront as nn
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
    if page.name == "tutorial.md":
        pytest.importorskip("sklearn")
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    monkeypatch.chdir(tmp_path)
    for name, source in FILES.items():
        shutil.copy(CORPUS / source, name)
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        is_run_below = (page.name, language) == ("hosts.md", "py")
        assert is_run_below or language not in ("", "py", "pycon"), (
            "Mark it python, to be run, or else sh or text."
        )
        if "import tokamax" in code:
            continue  # It replaces a built-in kernel, so it has a process of its own, below.
        if language == "python":
            exec(compile(textwrap.dedent(code), page.name, "exec"), vars(notebook))
        elif language == "sh":
            for arguments in re.findall(r"^nnfront (.*)", code, re.MULTILINE):
                assert main(shlex.split(arguments, comments=True)) == 0


@pytest.mark.exhaustive
def test_the_script_for_several_hosts_saves_and_resumes_as_one_process(tmp_path, monkeypatch):
    pytest.importorskip("orbax.checkpoint")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.distributed.initialize", lambda: None)
    (_, script), *_ = BLOCK.findall((ROOT / "docs" / "hosts.md").read_text(encoding="utf-8"))
    steps = []

    def load_my_part(step):
        steps.append(step)
        return np.ones((4, 4), np.float32), np.arange(4)

    for end in ("3", "5"):
        names = {"make_model": lambda: nn.Linear(4, 4), "load_my_part": load_my_part}
        exec(script.replace("10_001", end).replace("1000", "2"), names)
    assert steps == [1, 2, 3, 4]


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("tokamax"), reason="needs Tokamax")
def test_tokamax_takes_over_attention_and_gives_the_same_numbers():
    blocks = BLOCK.findall((ROOT / "docs" / "ops.md").read_text(encoding="utf-8"))
    (example,) = (code for _, code in blocks if "import tokamax" in code)
    script = f"""
import jax, jax.numpy as jnp, numpy as np, tokamax
from unittest import mock
from nnfront import functional as F, ops

def results():
    def loss(x, mask):
        output = F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], mask, enable_gqa=True)
        return jnp.sin(output).sum()

    x, bias = (np.random.default_rng(0).normal(size=s) for s in [(2, 4, 64, 32), (64, 64)])
    return jax.value_and_grad(loss, (0, 1))(x, bias), jax.grad(loss)(x, bias > 0)

expected = results()
exec({example!r})
tokamax.dot_product_attention = spy = mock.Mock(wraps=tokamax.dot_product_attention)
found = results()
assert spy.call_count >= 4
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), found, expected)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
