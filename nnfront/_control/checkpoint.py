"""``nn.checkpoint``: activations are computed again in the backward pass, and not kept."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from .._arrays.random import set_rng_state
from .._checks.evaluation import raising
from .._module.module import Module
from .._state.containers import leaves_in
from .._state.frames import is_eager
from .._state.jax_internals import zeros_like_aval
from .._tracing.recorder import Recorder
from .._tracing.staging import hides_tracer
from .body import Body, linked, require_callable, take_draws

# These options pick one of torch's implementations. Ours keeps the promises of all of them.
_TORCH_OPTIONS = ("use_reentrant", "preserve_rng_state")


class _Rematerialised(Body):
    """The body of ``nn.checkpoint``. Its function runs once, so its Python edits stand."""

    def __init__(self) -> None:
        super().__init__("nn.checkpoint", Recorder())
        self._reported: list[tuple[list[object], Callable[[list[jax.Array]], Any]]] = []
        if self.compiling:
            self.compiling.rematerialises = True

    def report_gradients(
        self, values: list[jax.Array], report_outside: Callable[[list[jax.Array]], Any]
    ) -> list[jax.Array]:
        keys = [object() for _ in values]
        self._reported.append((keys, report_outside))
        return [linked(x, self.input(k, jax.typeof(x))) for k, x in zip(keys, values, strict=True)]

    def run(
        self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        kept: list[Any] = []
        tracers: dict[int, Any] = {}

        def compute() -> list[Any]:
            kept.append(fn(*args, **kwargs))
            kept.append(self.stream.take(0) if self.stream.was_set else None)
            before = [entry.before for entry in self.recorder.journal.changes()]
            earlier, left = (
                set(map(id, leaves_in(before, opens=hides_tracer))),
                self.tracers_left(kept),
            )
            tracers.update({key: x for key, x in left.items() if key not in earlier})
            return list(tracers.values())

        self.trace_function((fn, *args, *kwargs.values()), compute)
        try:
            values = self.state() | take_draws([self]) | self._reported_inputs()

            def pure(*arrays: Any) -> list[Any]:
                return self.evaluate(dict(zip(values, arrays, strict=True)))

            recomputed = jax.checkpoint(pure, **options)
            outputs = raising(lambda: recomputed(*values.values()), [self.jaxpr])
        except BaseException:
            self.undo()
            raise
        self.commit(kept, dict(zip(tracers, outputs, strict=True)))
        result, stream_state = kept
        if stream_state is not None:
            set_rng_state(stream_state)
        return result

    def _reported_inputs(self) -> dict[Any, Any]:
        values: dict[Any, Any] = {}
        for keys, report_outside in self._reported:
            zeros = [zeros_like_aval(jax.typeof(self.inputs[key])) for key in keys]
            values.update(zip(keys, report_outside(zeros), strict=True))
        return values


def _call(
    fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], policy: Any, prevent_cse: bool
) -> Any:
    if is_eager():  # nothing can ask for a gradient
        return fn(*args, **kwargs)
    return _Rematerialised().run(fn, args, kwargs, {"policy": policy, "prevent_cse": prevent_cse})


class Checkpointed(Module):
    """What ``nn.checkpoint`` makes of a module, so that a model which holds it trains it."""

    def __init__(self, module: Module, policy: Any, prevent_cse: bool) -> None:
        super().__init__()
        self.module = module
        self.policy = policy
        self.prevent_cse = prevent_cse
        self.training = module.training

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self.module, args, kwargs, self.policy, self.prevent_cse)


def checkpoint(
    fn: Callable[..., Any] | None = None,
    /,
    *args: Any,
    policy: Callable[..., Any] | None = None,
    prevent_cse: bool = True,
    **kwargs: Any,
) -> Any:
    """Save memory: compute ``fn``'s activations again in the backward pass, and do not keep them.

    ``checkpoint(fn, x)`` calls ``fn`` at once, as torch does. ``checkpoint(fn)`` returns a function
    to call later, so it also serves as a decorator. For a module, it returns a module that holds
    the given one as ``.module``. The results are those of ``fn``: dropout repeats its mask in the
    second run, and statistics are updated once.

    Args:
        fn: The function or module. Without it, the result is a decorator with the given options.
        args: The positional arguments to call it with.
        policy: One of ``jax.checkpoint_policies``, which picks intermediate values to keep after
            all. By default none is kept.
        prevent_cse: Whether to stop XLA from merging the second computation with the first, which
            would undo the saving. It is passed to ``jax.checkpoint``.
        kwargs: The keyword arguments to call it with. torch's ``use_reentrant`` and
            ``preserve_rng_state`` are accepted, make no difference, and are not passed on.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> block = nn.Linear(2, 1)
    >>> loss = nn.backward(lambda: nn.checkpoint(block, jnp.ones(2)).sum())
    >>> block.bias.grad
    Array([1.], dtype=float32)
    """
    if policy is not None and not callable(policy):
        raise TypeError(
            f"nn.checkpoint: policy must be one of jax.checkpoint_policies, but got {policy!r}."
        )
    if "static_argnums" in kwargs:
        raise TypeError("nn.checkpoint needs no static_argnums: Python values are always static.")
    if fn is None and not (args or kwargs):
        return functools.partial(checkpoint, policy=policy, prevent_cse=prevent_cse)
    require_callable(fn, "nn.checkpoint")
    function = cast("Callable[..., Any]", fn)
    if args or kwargs:
        own = {name: value for name, value in kwargs.items() if name not in _TORCH_OPTIONS}
        return _call(function, args, own, policy, prevent_cse)
    if isinstance(function, Module):
        return Checkpointed(function, policy, prevent_cse)

    @functools.wraps(function, updated=())
    def rematerialised(*args: Any, **kwargs: Any) -> Any:
        return _call(function, args, kwargs, policy, prevent_cse)

    return rematerialised
