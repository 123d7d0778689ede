"""Finds our ``ops`` package, even where the user has a module of that name."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["PRIVATE_NAME", "ops"]

# Our `ops` knows this name too: imported after the private copy, it stands aside for it.
PRIVATE_NAME = "_nnfront_ops"


def _find_ops() -> ModuleType:
    ours = Path(__file__).resolve().parents[2] / "ops" / "__init__.py"
    imported = sys.modules.get("ops")
    if imported and Path(getattr(imported, "__file__", None) or "").resolve() == ours:
        return imported
    # A private name leaves `ops` free for a module that joins sys.path only later.
    spec = importlib.util.spec_from_file_location(PRIVATE_NAME, ours)
    assert spec is not None and spec.loader is not None
    module = sys.modules[PRIVATE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import ops
else:
    ops = _find_ops()
