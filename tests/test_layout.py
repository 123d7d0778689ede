"""How the three packages fit together, and beside a user's own `ops`."""

import ast
import graphlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import legacy_compat
import nnfront

ROOT = Path(nnfront.__file__).parents[1]
ALLOWED = {
    "ops": {"jax", "numpy"},
    "nnfront": {"jax", "numpy", "optax", "orbax", "safetensors"},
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
    assert wrong == (
        [(str(Path("nnfront/_arrays/find_ops.py")), "ops")] if package == "nnfront" else []
    )


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for top in ALLOWED for path in (ROOT / top).rglob("*.py")}


def own_imports(name):
    """The project's files that one imports, inside functions and for type checkers too."""
    package = name if FILES[name].stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[name].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names if base in FILES else ():
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(own_imports(name)) - {name} for name in FILES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def room_of(name):
    return ".".join(name.split(".")[:2])


def floor_of(name):
    return int(re.search(r"Floor (\d)", FILES[room_of(name)].read_text(encoding="utf-8"))[1])


def test_each_folder_uses_only_the_floors_below_the_one_that_it_states():
    ours = [name for name in FILES if name.startswith("nnfront")]
    floors = {room: floor_of(room) for room in set(map(room_of, ours))}
    upwards = [
        (name, other)
        for name in ours
        for other in own_imports(name)
        if other in ours and room_of(other) != room_of(name)
        if floors[room_of(other)] >= floors[room_of(name)]
    ]
    assert upwards == []
    assert set(floors.values()) == set(range(1, 9))
    assert len(list((ROOT / "nnfront").glob("*.py"))) <= 4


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
@pytest.mark.parametrize(
    "own",
    ["ops.py", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("ops/__init__.py", None))],
)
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
