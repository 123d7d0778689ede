"""`nnfront run` and `as_torch`, each in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import HAS_TORCH

ROOT, IDIOMS = Path(__file__).parents[2], Path(__file__).with_name("idioms.py")


@pytest.fixture
def python(tmp_path):
    def run(*args, **files):
        for name, text in files.items():
            (path := tmp_path / f"{name.replace('__', '/')}.py").parent.mkdir(exist_ok=True)
            path.write_text(text)
        settings = {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )

    return run


RUN = "-m", "legacy_compat", "run"


def test_the_idioms_of_today_and_those_that_were_removed(python, tmp_path):
    assert python(*RUN, IDIOMS).stdout == "18 of 18 idioms\n"
    assert list((tmp_path / "cache/nnfront/compiled").iterdir())


@pytest.mark.exhaustive
def test_the_idioms_of_version_1_0(python):
    assert python(*RUN, "--torch", "1.0", IDIOMS, "version_1_0_").stdout == "3 of 3 idioms\n"


def test_an_old_program_finds_numpys_removed_aliases(python):
    old = "import numpy as np\nprint(np.zeros(1, np.float).dtype, np.int(2.5), -np.Inf)"
    assert python(*RUN, "old.py", old=old).stdout == "float64 2 -inf\n"


SHOW = "import sys, torch, ops\nprint(__name__, sys.argv[1:], ops.OWN, torch.ones(1))\nsys.exit(3)"


@pytest.mark.parametrize(
    "program", [["job/main.py"], pytest.param(["-m", "job.main"], marks=pytest.mark.exhaustive)]
)
def test_arguments_neighbours_and_the_exit_status(python, program):
    files = {"job__main": SHOW, "ops" if "-m" in program else "job__ops": "OWN = 1"}
    done = python(*RUN, *program, "-m", "--torch", "--", "-h", **files)
    assert done.stdout == "__main__ ['-m', '--torch', '--', '-h'] 1 tensor([1.])\n"
    assert done.returncode == 3


FAILING = """import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return torch.nn.Linear(3, 2)(x)
Net()(torch.ones(4))
"""


def test_a_traceback_ends_in_the_users_line(python):
    done = python(*RUN, "bad.py", bad=FAILING)
    places = [line.split('", ')[1] for line in done.stderr.splitlines() if "File " in line]
    assert places == ["line 5, in <module>", "line 4, in forward"]
    assert done.returncode == 1 and "RuntimeError: linear" in done.stderr


@pytest.mark.exhaustive
def test_ctrl_c_ends_it_as_it_ends_python(python):
    script = "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(2)"
    assert python(*RUN, "stop.py", stop=script).returncode == -signal.SIGINT


@pytest.mark.exhaustive
def test_mistakes_on_the_command_line(python):
    assert "there is no file gone.py" in python(*RUN, "gone.py").stderr
    assert "from '0.1' to '2.13'" in python(*RUN, "--torch", "one", IDIOMS).stderr


POOL = """import torch
def doubled(x):
    return torch.tensor(x) * 2
if __name__ == "__main__":
    with torch.multiprocessing.Pool(1) as pool:
        print(pool.apply_async(doubled, [2]).get(100))
"""


@pytest.mark.exhaustive
def test_a_child_process_has_the_stand_in(python):
    assert python(*RUN, "pool.py", pool=POOL).stdout == "tensor(4)\n"


BESIDE = """
import sys, legacy_compat
with legacy_compat.as_torch("1.0"):
    import old
with legacy_compat.as_torch() as stand_in:
    import new
    from torch.nn.modules.batchnorm import _BatchNorm
    from torch.distributed.rpc import init_rpc
assert old.halved().tolist() == [3] and new.halved().tolist() == [3.5]
assert isinstance(new.halved(), stand_in.Tensor) and "torch" not in sys.modules
try:
    import torch
    print(torch.__name__, old.halved().tolist())
except ImportError:
    print("no torch")
"""
LATE = "def halved():\n    import torch\n    return torch.tensor([7]) / 2"
LATER = "def halved():\n    import sibling\n    return sibling.torch.tensor([7]) / 2"
SIBLING = "import importlib\ntorch = importlib.import_module('torch')"


def test_code_keeps_the_torch_that_it_was_imported_with(python):
    done = python("-c", BESIDE, old=LATE, new=LATER, sibling=SIBLING)
    assert done.stdout == ("torch [3]\n" if HAS_TORCH else "no torch\n"), done.stderr
