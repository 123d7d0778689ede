"""Runs notebooks. To store new outputs: ``python -m tests.notebooks.running NOTEBOOK...``."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))

# The `nnfront` command of this checkout, whether or not one is installed.
COMMAND = f"""#!{sys.executable}
from legacy_compat._cli import main
raise SystemExit(main())
"""


def kernel_environment(scratch):
    command = scratch / "nnfront"
    command.write_text(COMMAND)
    command.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "IPYTHONDIR": str(scratch / "ipython"),
        "NNFRONT_QUIET": "1",  # Stored outputs must not depend on how long a compile took.
        "JAX_PLATFORMS": "cpu",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_VERBOSITY": "error",
        "PYTHONWARNINGS": "ignore:IProgress not found",  # tqdm's, where ipywidgets is missing
    }
    # Users get XLA's defaults and inline figures, whatever the tests run with.
    environment.pop("XLA_FLAGS", None)
    environment.pop("MPLBACKEND", None)
    return environment


def execute(path):
    """Run a notebook from top to bottom in a temporary folder, and return it with its outputs."""
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(FOLDER / "data", Path(scratch, "data"))
        client = nbclient.NotebookClient(
            notebook, timeout=900, startup_timeout=300, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=scratch, env=kernel_environment(Path(scratch)))
    notebook.metadata.language_info = {"name": "python"}
    return notebook


if __name__ == "__main__":
    import nbformat

    for path in sys.argv[1:]:
        nbformat.write(execute(path), path)
