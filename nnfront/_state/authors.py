"""Whose code a function or a class is, which decides how closely it is followed."""

from __future__ import annotations

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any


class Author(enum.Enum):
    """A kind of code, by who wrote it."""

    USER = "a script, a notebook or a source tree"
    INSTALLED = "an installed package that is not listed below, and so may be the user's"
    JAX = "nnfront, JAX and libraries built on it, which keep no settings of the user's"
    TOOLS = "the standard library and numerical packages, which act for whoever calls them"
    OUTPUT = "logging, debugging and importing, which happen only while tracing"

    @property
    def is_library(self) -> bool:
        return self not in (Author.USER, Author.INSTALLED)


_PACKAGES = {
    Author.JAX: "jaxlib optax chex orbax flax equinox haiku tokamax distrax rlax einops ml_dtypes "
    "opt_einsum jaxtyping beartype typeguard typing_extensions",
    Author.TOOLS: "numpy scipy pandas torch",
    Author.OUTPUT: "logging warnings traceback linecache inspect pprint importlib pdb bdb "
    "_frozen_importlib _frozen_importlib_external tqdm rich loguru structlog icecream IPython "
    "ipykernel debugpy matplotlib tensorboard tensorboardX wandb mlflow pytest _pytest",
}
_AUTHORS = {name: author for author, names in _PACKAGES.items() for name in names.split()}
_OUTPUT_MODULES = ("absl.logging", "torch.utils.tensorboard")
_OUR_FOLDERS = tuple(f"{Path(__file__).parents[2] / name}{os.sep}" for name in ("nnfront", "ops"))
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{os.sep}"


def package_of(namespace: Mapping[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def author_of(namespace: Mapping[str, Any]) -> Author:
    """The author of the code that has these globals."""
    file = namespace.get("__file__")
    return _author(str(namespace.get("__name__")), file if isinstance(file, str) else None)


def globals_of(kind: type) -> Mapping[str, Any]:
    """The globals of the module that defines a class. Empty if no such module is imported."""
    return getattr(sys.modules.get(getattr(kind, "__module__", "")), "__dict__", {})


def author_of_class(kind: type) -> Author:
    return author_of(globals_of(kind))


@functools.lru_cache(maxsize=8192)
def _author(module: str, file: str | None) -> Author:
    package = module.partition(".")[0]
    if package in ("jax", "_nnfront_ops", "legacy_compat") or (file or "").startswith(_OUR_FOLDERS):
        return Author.JAX
    if file is None:
        # namedtuple makes its methods with eval, in globals of their own.
        is_standard = package in sys.stdlib_module_names or module.startswith("namedtuple_")
        return _AUTHORS.get(package, Author.TOOLS) if is_standard else Author.USER
    if not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts):
        if module.startswith(_OUTPUT_MODULES):
            return Author.OUTPUT
        return _AUTHORS.get(package, Author.INSTALLED)
    if file.startswith(_STANDARD_LIBRARY):
        return _AUTHORS.get(package, Author.TOOLS)
    return Author.USER


def expects_plain_arrays(caller: FrameType) -> bool:
    """Whether ``caller`` is code of nnfront or of a JAX library, where ``x += y`` only rebinds."""
    if caller.f_code.co_name == "__getattribute__" and caller.f_back is not None:
        caller = caller.f_back  # a cell's, on the way to a property
    return author_of(caller.f_globals) is Author.JAX
