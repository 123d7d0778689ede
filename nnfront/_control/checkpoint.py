"""``nn.checkpoint``: activations are computed again in the backward pass, and not kept."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
from jax.interpreters.ad import zeros_like_aval

from .._module import Module
from .._random import set_rng_state
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.watch import Watch
from .._transforms.sweep import Sweep, hand_over
from .body import Body, linked, require_callable, take_draws

# They choose between torch's implementations. This one meets the promises of each.
_TORCH_OPTIONS = ("use_reentrant", "preserve_rng_state")


class _Rematerialised(Body):
    """The function runs once, so its edits to Python objects stand, with real arrays put in."""

    def __init__(self) -> None:
        super().__init__("nn.checkpoint", Watch())
        self._observers: list[tuple[list[object], Callable[[list[jax.Array]], Any]]] = []
        self._tracers: dict[int, Any] = {}
        if self.compiling:
            self.compiling.rematerialises = True

    def observe(
        self, values: list[jax.Array], observe_outside: Callable[[list[jax.Array]], Any]
    ) -> list[jax.Array]:
        keys = [object() for _ in values]
        self._observers.append((keys, observe_outside))
        return [linked(x, self.input(k, jax.typeof(x))) for k, x in zip(keys, values, strict=True)]

    def run(
        self, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any], options: dict[str, Any]
    ) -> Any:
        kept: list[Any] = []

        def compute() -> list[Any]:
            kept.append(fn(*args, **kwargs))
            kept.append(self.stream.take(0) if self.stream.was_set else None)
            return self._new_tracers(kept)

        self.stage((fn, *args, *kwargs.values()), compute)
        try:
            values = self.state() | take_draws([self]) | self._observed_inputs()

            def pure(*arrays: Any) -> list[Any]:
                return self.evaluate(dict(zip(values, arrays, strict=True)))

            outputs = jax.checkpoint(pure, **options)(*values.values())
        except BaseException:
            self.undo()
            raise
        with HeldInterrupts():
            replacements = dict(zip(self._tracers, outputs, strict=True))
            Sweep(lambda tracer: replacements.get(id(tracer), tracer)).survivors(self, kept)
            hand_over(self)
        result, stream_state = kept
        if stream_state is not None:
            set_rng_state(stream_state)
        return result

    def _new_tracers(self, kept: list[Any]) -> list[Any]:
        earlier: dict[int, Any] = {}
        before = [entry.before for entry in self.watch.journal.changes()]
        Sweep(lambda tracer: earlier.setdefault(id(tracer), tracer))(before)
        found: dict[int, Any] = {}
        Sweep(lambda tracer: found.setdefault(id(tracer), tracer)).survivors(self, kept)
        self._tracers = {key: tracer for key, tracer in found.items() if key not in earlier}
        return list(self._tracers.values())

    def _observed_inputs(self) -> dict[Any, Any]:
        values: dict[Any, Any] = {}
        for keys, observe_outside in self._observers:
            zeros = [zeros_like_aval(jax.typeof(self.inputs[key])) for key in keys]
            values.update(zip(keys, observe_outside(zeros), strict=True))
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

    ``checkpoint(fn)`` returns a callable, or for a module a module that holds it as ``.module``.
    With further arguments it calls ``fn`` at once, as torch does. Results are those of ``fn``:
    dropout repeats its mask, and statistics are updated once. ``policy`` and ``prevent_cse`` are
    those of ``jax.checkpoint``.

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
