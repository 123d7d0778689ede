"""``nnfront demo``, which must improve the old model and reload what it saves."""

import contextlib
import io
import re
import tempfile
from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp

from legacy_compat import _cli

from .machine import to_host
from .results import Result, Task

# In percent. Rounding may tip an image or two, and sends training on a slightly different course.
_AS_SAVED, _LEEWAY, _LEAST_TUNED = 83.6, 0.6, 94


def _run(small: bool) -> Iterator[Result]:
    to_host(jnp.zeros(1), small)
    printed = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(printed),
    ):
        status = _cli.main(["demo"])
    print(printed.getvalue())
    if status:
        raise RuntimeError(f"nnfront demo ended with status {status}")
    saved, tuned, reloaded = map(float, re.findall(r"([\d.]+)%", printed.getvalue()))
    for name, found, is_right, expected in [
        ("as saved", saved, abs(saved - _AS_SAVED) <= _LEEWAY, f"{_AS_SAVED}%"),
        ("fine-tuned", tuned, tuned >= _LEAST_TUNED, f"at least {_LEAST_TUNED}%"),
        ("reloaded", reloaded, reloaded == tuned, f"{tuned}%"),
    ]:
        problem = "" if is_right else f"expected {expected}, got {found}%"
        yield Result(name, problem, {"accuracy": f"{found}%"})


def tasks(small: bool) -> dict[str, Task]:
    return {"nnfront demo": partial(_run, small)}
