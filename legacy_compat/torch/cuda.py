"""``torch.cuda``, where "cuda" is JAX's accelerator. JAX orders the work itself."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import jax

from . import amp as _amp
from ._core.devices import accelerator_for, has_accelerator
from ._core.missing import Namespace, lacks, missing_from, out_of_reach
from ._tables import FUNCTIONS
from ._tables.conversion import TYPES

__getattr__ = missing_from(__name__)
globals().update({x.__name__: x for x in TYPES.values() if x.is_cuda})
is_available = is_initialized = is_bf16_supported = has_accelerator
OutOfMemoryError = jax.errors.JaxRuntimeError


def device_count() -> int:
    return jax.local_device_count() if has_accelerator() else 0


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    if device != -1 and accelerator_for(device) not in (None, jax.local_devices()[0]):
        raise NotImplementedError(
            f"{lacks('a default device but the first.')[:-1]} Set CUDA_VISIBLE_DEVICES."
        )


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    set_device(-1 if device is None else device)
    yield


def device_of(obj: Any) -> Any:
    return device(obj.get_device())


def synchronize(device: Any = None) -> None:
    jax.block_until_ready([x for x in jax.live_arrays() if not x.is_deleted()])


def _statistic(name: str, device: Any = None) -> int:
    found = accelerator_for(device or 0) if has_accelerator() else None
    return int(((found and found.memory_stats()) or {}).get(name, 0))


memory_allocated = memory_reserved = memory_cached = functools.partial(_statistic, "bytes_in_use")
max_memory_allocated = max_memory_reserved = functools.partial(_statistic, "peak_bytes_in_use")


def get_device_name(device: Any = None) -> str:
    return str((accelerator_for(device or 0) or jax.devices()[0]).device_kind)


def get_device_properties(device: Any = None) -> Any:
    capability = getattr(accelerator_for(device or 0), "compute_capability", "0.0")
    major, minor = map(int, capability.split(".")) if capability[0].isdigit() else (0, 0)
    memory = _statistic("bytes_limit", device)
    return SimpleNamespace(
        name=get_device_name(device), total_memory=memory, major=major, minor=minor
    )


def get_device_capability(device: Any = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def manual_seed(seed: int) -> None:
    """All devices draw from one stream. As in torch, this does nothing without an accelerator."""
    if has_accelerator():
        FUNCTIONS["manual_seed"](seed)


manual_seed_all = manual_seed


def empty_cache() -> None:
    """JAX keeps its pool, so there is nothing to give back."""


class Stream:
    """Work runs in the order of its data, so a stream never has to wait."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        pass

    def synchronize(self) -> None:
        synchronize()


current_stream = default_stream = Stream
stream = contextlib.nullcontext
Event = out_of_reach("torch.cuda.Event", "Call torch.cuda.synchronize(), and read a clock.")
comm = Namespace("cuda.comm", "Put the model on a mesh with nnfront.shard.")
amp = Namespace(
    "cuda.amp",
    autocast=_amp.cuda_autocast,
    GradScaler=_amp.CudaGradScaler,
    custom_fwd=functools.partial(_amp.custom_fwd, device_type="cuda"),
    custom_bwd=functools.partial(_amp.custom_bwd, device_type="cuda"),
)
