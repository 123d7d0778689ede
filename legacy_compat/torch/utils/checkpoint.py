"""``torch.utils.checkpoint``: keeping only a function's inputs, to run it again going back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnfront._arrays.autocast import current_precision
from nnfront._arrays.random import innermost_stream
from nnfront._state.frames import is_eager

from .._core import modes
from .._core.missing import missing_from
from .._core.tensor import Tensor
from ..autograd import Function, backward

__getattr__ = missing_from(__name__)


class _Recomputed(Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., Any], preserves_rng: bool, *args: Any) -> Any:
        context.function, context.precision = function, current_precision()
        context.state = innermost_stream().take(0) if preserves_rng else None
        context.save_for_backward(*args)
        return function(*args)

    @staticmethod
    def backward(context: Any, *grads: Any) -> Any:
        args = [
            x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x
            for x in context.saved_tensors
        ]
        stream = innermost_stream()
        now = stream.take(0)
        try:
            stream.set(now if context.state is None else context.state)
            with modes.enable_grad(), context.precision:
                result = context.function(*args)
        finally:
            if context.state is not None:
                stream.set(now)
        pairs = zip(result if isinstance(result, tuple) else (result,), grads, strict=True)
        live = [(x, grad) for x, grad in pairs if isinstance(x, Tensor) and x.requires_grad]
        backward([x for x, _ in live], [grad for _, grad in live])
        return None, None, *(x.grad if isinstance(x, Tensor) else None for x in args)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    **kwargs: Any,
) -> Any:
    """It saves memory in an eager, reentrant call. Any other is a plain call of the function."""
    has_gradient = any(isinstance(x, Tensor) and x.requires_grad for x in args)
    if (
        use_reentrant is False
        or kwargs
        or not has_gradient
        or not is_eager()
        or modes.follows_jax()
    ):
        return function(*args, **kwargs)
    return _Recomputed.apply(function, preserve_rng_state, *args)


def checkpoint_sequential(functions: Any, segments: int, input: Any, **options: Any) -> Any:
    layers = list(functions)
    size = len(layers) // segments

    def run(part: list[Any], x: Any) -> Any:
        return functools.reduce(lambda x, layer: layer(x), part, x)

    for start in range(0, size * (segments - 1), size):
        input = checkpoint(functools.partial(run, layers[start : start + size]), input, **options)
    return run(layers[size * (segments - 1) :], input)
