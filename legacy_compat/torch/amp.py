"""``torch.amp``: ``nn.autocast`` and ``nn.GradScaler``. Those for "cuda" need an accelerator."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import nnfront as nn
from nnfront._arrays.autocast import autocast_dtype, current_precision

from ._core import dtypes
from ._core.devices import has_accelerator
from ._core.missing import missing_from
from ._core.tensor import Tensor, map_over, wrap

__getattr__ = missing_from(__name__)


def _applies(device_type: Any) -> bool:
    return str(device_type) == "cpu" or has_accelerator()


class autocast:
    """Context and decorator for mixed precision."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
    ) -> None:
        kind = dtypes.to_numpy(dtype) or ("bfloat16" if device_type == "cpu" else "float16")
        self._native: Any = (
            nn.autocast(kind, bool(enabled)) if _applies(device_type) else contextlib.nullcontext()
        )

    def __enter__(self) -> None:
        self._native.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._native.__exit__(*exception)

    def __call__(self, function: Any) -> Any:
        return self._native(function) if callable(self._native) else function


class cuda_autocast(autocast):
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: Any = None) -> None:
        super().__init__("cuda", dtype, enabled)


class GradScaler(nn.GradScaler):
    """Scales the loss, so that small float16 gradients are not lost."""

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        is_on = enabled and _applies(device)
        super().__init__(
            str(device), init_scale, growth_factor, backoff_factor, growth_interval, is_on
        )

    def scale(self, outputs: Any) -> Any:
        if not self._enabled:
            return outputs
        self._note_scaling()
        return map_over(Tensor, lambda x: x * wrap(self._scale.read()), outputs)


class CudaGradScaler(GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: Any = None) -> Any:
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(context: Any, *args: Any) -> Any:
        is_cast = cast_inputs is not None and autocast_dtype() is not None
        if is_cast:
            args = map_over(
                Tensor, lambda x: x.to(cast_inputs) if x.is_floating_point() else x, args
            )
        with nn.autocast(enabled=False) if is_cast else contextlib.nullcontext():
            context._precision = current_precision()
            return fwd(context, *args)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(context: Any, *grads: Any) -> Any:
        with context._precision:
            return bwd(context, *grads)

    return backward
