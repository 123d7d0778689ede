import importlib.util

import pytest

collect_ignore = ["references.py"]  # It imports torch, and has no doctests.

EXTRA = ["huggingface_hub", "ipykernel", "matplotlib", "nbclient", "PIL", "sklearn", "tokenizers"]


@pytest.fixture
def notebooks_extra():
    missing = [name for name in EXTRA if importlib.util.find_spec(name) is None]
    if missing:
        pytest.skip(f"Needs {', '.join(missing)}: pip install '.[notebooks]'")
