"""Finds out whether the stages can run here, and on what."""

import importlib.util
import os
import platform
import re
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from typing import Any

import jax
import numpy as np

from .results import Result, Task


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"


def to_host(array: Any, small: bool) -> np.ndarray:
    """A result of nnfront's, which must have been worked out on the GPU if there is one."""
    if has_gpu() or not small:
        platforms = {device.platform for device in array.devices()}
        if platforms != {"gpu"}:
            raise RuntimeError(f"a result is on {', '.join(platforms)}, not on the GPU")
    return np.asarray(array)


def _describe(small: bool) -> Iterator[Result]:
    if not has_gpu() and not small:
        yield Result(
            "machine",
            f"JAX finds no GPU, only {jax.devices()[0].device_kind}. Install JAX's plugin for the "
            'card, as with pip install "jax[cuda13]", or pass --small to run tiny shapes here.',
        )
        return
    if not importlib.util.find_spec("torch"):
        yield Result("machine", 'torch is not installed. Run pip install "torch>=2.11".')
        return
    import torch

    if has_gpu() and not torch.cuda.is_available():
        yield Result("machine", f"JAX finds a GPU, but torch {torch.__version__} does not.")
        return
    facts = {"device": jax.devices()[0].device_kind, "Python": platform.python_version()}
    facts |= {"jax": jax.__version__, "torch": str(torch.__version__)}
    for package in metadata.distributions():
        if re.fullmatch(r"nvidia.cudnn.cu\d+", package.metadata.get("Name", "")):
            facts["cuDNN"] = package.version
    if os.environ.get("XLA_FLAGS"):
        facts["XLA_FLAGS"] = os.environ["XLA_FLAGS"]
    yield Result("machine", facts=facts)


def tasks(small: bool) -> dict[str, Task]:
    return {"machine": partial(_describe, small)}
