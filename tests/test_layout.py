"""How the three packages fit together, and beside a user's own `ops`."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import legacy_compat
import nnfront

ROOT = Path(nnfront.__file__).parents[1]
ALLOWED = {
    "ops": {"jax", "numpy", "chex"},
    "nnfront": {"jax", "numpy", "chex", "optax", "orbax", "safetensors"},
    "legacy_compat": {"jax", "numpy", "safetensors", "optax", "tqdm", "nnfront", "legacy_compat"},
}


def absolute_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_run_downwards_only(package):
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for path in (ROOT / package).rglob("*.py")
        for name in absolute_imports(path)
        if name.partition(".")[0] not in ALLOWED[package] | sys.stdlib_module_names
        or name.startswith(("jax._src", "nnfront.ops."))
    ]
    # That one is for type checkers alone.
    assert wrong == ([(str(Path("nnfront/_ops.py")), "ops")] if package == "nnfront" else [])


@pytest.mark.parametrize(
    "module",
    [
        nnfront,
        legacy_compat,
        *(getattr(nnfront, n) for n in ("ops", "functional", "optim", "utils")),
    ],
    ids=lambda module: module.__name__,
)
def test_every_public_name_exists_once(module):
    assert len(set(module.__all__)) == len(module.__all__) > 0
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_nothing_is_public_by_accident():
    assert {name for name in vars(nnfront) if not name.startswith("_")} == set(nnfront.__all__)


USE_NNFRONT = """
import pickle, numpy
assert pickle.loads(pickle.dumps(nn.Linear(2, 3)))(numpy.ones(2, "float32")).shape == (3,)
"""


@pytest.mark.parametrize("imports", ["ops, nnfront as nn", "nnfront as nn, ops"])
@pytest.mark.parametrize("own", ["ops.py", "ops/__init__.py", None])
def test_a_script_can_have_its_own_ops(imports, own, tmp_path):
    if own:
        (tmp_path / own).parent.mkdir(exist_ok=True)
        (tmp_path / own).write_text("MINE = True")
    check = "ops.MINE and not hasattr(nn.ops, 'MINE')" if own else "ops is nn.ops"
    script = tmp_path / "train.py"
    script.write_text(f"import {imports}, legacy_compat\nassert {check}{USE_NNFRONT}")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
