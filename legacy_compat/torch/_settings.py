"""torch's global switches. Those that only choose among its kernels change nothing."""

from __future__ import annotations

import collections.abc
import contextlib
import math
import multiprocessing as _multiprocessing
import os
import queue
from typing import Any

import jax

from nnfront._state import invalidation

from . import cuda
from ._compile import compiler, unchanged
from ._core import dtypes, modes
from ._core.devices import cuda_index_for, cuda_use, device
from ._core.missing import Namespace, out_of_reach
from ._tables.conversion import parse_type


def get_default_dtype() -> Any:
    return dtypes.BY_NUMPY[dtypes.default]


def set_default_dtype(d: Any) -> None:
    if not d.is_floating_point:
        raise TypeError("only floating-point types are supported as the default type")
    dtypes.default = d.dtype
    invalidation.changed_layout()


def set_default_tensor_type(t: Any) -> None:
    dtype, place = parse_type(t)
    set_default_dtype(dtype)
    cuda_use.default_device = None if cuda_index_for(place) is None else place


def _accept(*args: Any, **kwargs: Any) -> None:
    pass


def _unchanged_inside(*args: Any, **kwargs: Any) -> Any:
    return contextlib.nullcontext()


FUNCTIONS = {
    **{x.__name__: x for x in (get_default_dtype, set_default_dtype, set_default_tensor_type)},
    **dict.fromkeys(["set_num_threads", "set_num_interop_threads", "set_flush_denormal"], _accept),
    **dict.fromkeys(
        ["set_float32_matmul_precision", "use_deterministic_algorithms", "set_printoptions"],
        _accept,
    ),
    "get_num_threads": os.cpu_count,
}


class _Cudnn(Namespace):
    def __setattr__(self, name: str, value: Any) -> None:
        if name == "allow_tf32" and not value:
            jax.config.update("jax_default_matmul_precision", "highest")
        super().__setattr__(name, value)


def _absent(name: str) -> Namespace:
    return Namespace(name, is_available=lambda: False, is_built=lambda: False, enabled=False)


_ONE_PROCESS = "Put the model on a mesh with nnfront.shard, and see nnfront.distributed."
_JIT_SWITCHES = (
    "override_can_fuse_on_gpu override_can_fuse_on_cpu set_profiling_executor set_profiling_mode"
)
# A forked child would hang at its first op.
_SPAWNING = _multiprocessing.get_context("spawn")
_PROCESSES = {
    name: getattr(_SPAWNING, name, getattr(_multiprocessing, name))
    for name in _multiprocessing.__all__
}
_PROCESSES["set_start_method"] = _multiprocessing.set_start_method

NAMESPACES = {
    "backends": Namespace(
        "backends",
        cudnn=_Cudnn(
            "backends.cudnn",
            enabled=True,
            benchmark=False,
            deterministic=False,
            allow_tf32=True,
            is_available=cuda.is_available,
            version=lambda: None,
            flags=_unchanged_inside,
        ),
        cuda=Namespace(
            "backends.cuda",
            matmul=Namespace("backends.cuda.matmul", allow_tf32=False),
            is_built=cuda.is_available,
            sdp_kernel=_unchanged_inside,
        ),
        **{name: _absent(f"backends.{name}") for name in ("mps", "mkl", "mkldnn")},
    ),
    "accelerator": Namespace(
        "accelerator",
        is_available=cuda.is_available,
        device_count=cuda.device_count,
        set_device_index=cuda.set_device,
        synchronize=cuda.synchronize,
        current_accelerator=lambda check_available=False: (
            device("cuda") if cuda.is_available() else None
        ),
    ),
    "distributed": Namespace(
        "distributed",
        _ONE_PROCESS,
        **dict.fromkeys(
            [
                "is_available",
                "is_initialized",
                "is_nccl_available",
                "is_gloo_available",
                "is_mpi_available",
            ],
            lambda: False,
        ),
    ),
    "multiprocessing": Namespace(
        "multiprocessing",
        **_PROCESSES,
        set_sharing_strategy=_accept,
        spawn=out_of_reach("torch.multiprocessing.spawn", _ONE_PROCESS),
    ),
    "_C": Namespace(
        "_C",
        "It has none of torch's compiled code.",
        **{f"_jit_{name}": _accept for name in _JIT_SWITCHES.split()},
        set_grad_enabled=modes.set_grad_enabled,
        _set_grad_enabled=modes.set_grad_enabled,
        _get_tracing_state=lambda: None,
        _log_api_usage_once=_accept,
    ),
    "_six": Namespace(
        "_six",
        container_abcs=collections.abc,
        string_classes=(str, bytes),
        int_classes=int,
        inf=math.inf,
        nan=math.nan,
        PY2=False,
        PY3=True,
        PY37=True,
        queue=queue,
        imap=map,
        FileNotFoundError=FileNotFoundError,
    ),
    "version": Namespace("version", cuda=None, hip=None, debug=False),
    "onnx": Namespace("onnx", "Use nnfront.export.", is_in_onnx_export=lambda: False),
    "profiler": Namespace("profiler", "Use jax.profiler.", record_function=_unchanged_inside),
    "fx": Namespace("fx", "A model is traced by JAX. See nnfront.jit.", wrap=lambda target: target),
    "func": Namespace("func", "Call the model with arrays, under nnfront.grad or nnfront.vmap."),
    "_dynamo": Namespace(
        "_dynamo",
        "torch.compile is nnfront.jit.",
        **dict.fromkeys(["allow_in_graph", "disable"], unchanged),
        is_compiling=compiler.is_compiling,
        reset=_accept,
    ),
    **{
        name: Namespace(name, "nnfront has no quantized layers.") for name in ("quantization", "ao")
    },
    **{name: Namespace(name, "Compiled ops need torch itself.") for name in ("ops", "library")},
    **{name: _absent(name) for name in ("xpu", "mps")},
}
