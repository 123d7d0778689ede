"""``nnfront run``: a program, as ``python`` would run it, with the stand-in for torch."""

from __future__ import annotations

import logging
import os
import runpy
import sys
from pathlib import Path
from types import TracebackType

import jax
import numpy as np

from nnfront._state.authors import Author, author_of

from .importing import take_over

# Old programs use these, and no NumPy that has them works with JAX. Each was only another name.
_REMOVED_FROM_NUMPY = {
    **{kind.__name__: kind for kind in (int, float, complex, object, str)},
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    "NINF": -np.inf,
    "float_": np.float64,
    "complex_": np.complex128,
    "string_": np.bytes_,
    "unicode_": np.str_,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
}


def _keep_compiled_programs() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "nnfront" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _users_part(traceback: TracebackType | None) -> TracebackType | None:
    """Without our frames, and those of the libraries that we called."""
    kept: list[TracebackType] = []
    is_ours = True
    while traceback is not None:
        namespace = traceback.tb_frame.f_globals
        author = author_of(namespace)
        is_ours = author is Author.JAX or (is_ours and author.is_library)
        if namespace is globals():  # What came before is the command's own start.
            kept.clear()
        elif not is_ours:
            kept.append(traceback)
        traceback = traceback.tb_next
    for step in reversed(kept):
        traceback = TracebackType(traceback, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return traceback


def _report(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    current: BaseException | None = error
    seen = set()
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        current.__traceback__ = _users_part(current.__traceback__)
        current = current.__cause__ or current.__context__
    sys.__excepthook__(kind, error, error.__traceback__)


def run(program: list[str], is_module: bool, version: str | None, full_traceback: bool) -> None:
    """``program`` is a script, a folder or a module, and then its arguments."""
    take_over(version)
    vars(np).update(_REMOVED_FROM_NUMPY)
    _keep_compiled_programs()
    # A program that logs at DEBUG means its own messages.
    if (logger := logging.getLogger("jax")).level == logging.NOTSET:
        logger.setLevel(logging.WARNING)
    if not full_traceback:
        sys.excepthook = _report
    sys.argv[:] = program
    start = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program[0]))
    # Python put our own folder there, unless it was told to put none.
    sys.path[: not sys.flags.safe_path] = [] if sys.flags.safe_path else [start]
    if is_module:
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program[0], run_name="__main__")
