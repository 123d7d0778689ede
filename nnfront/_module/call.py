"""Calling a module: its hooks, ``no_grad``, and the note that places an error in the model."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from itertools import islice, repeat
from typing import Any

import jax

from .._arrays.grad_mode import detached
from .._cells.backward_hooks import BackwardHooks
from .._cells.base import CellBase
from .._state.compile_clock import clock
from .._state.containers import Part, can_refill, parts_of, refill, walk
from .._state.frames import LostWrite, can_write, is_eager, is_staging, lost_write, thread
from .._state.slips import note_slip
from .._state.stateful import ObservedDict, is_stateful, is_users_object, origin_of, raw_attributes
from .._tracing.listening import library_only
from .._tracing.new_shapes import note_compiling_call
from .._tracing.untrained import note_eager_call
from .advice import input_advice
from .base import ModuleBase
from .call_stack import inspector, run_named

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# How many values of one attribute are searched. The rest is taken to be data.
_MOST_SEARCHED = 10_000
# For other kinds of array. Each gets the call and its arguments, and may give NotImplemented.
call_adapters: list[Callable[..., Any]] = []


def call_module(module: ModuleBase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    eager, is_outermost = is_eager(), not thread.in_module
    if is_outermost:
        clock.eager_seconds = 0.0
    try:
        thread.in_module = True
        run = _call_with_hooks if eager or can_write(origin_of(module)) else _call_read_only
        if inspector.value is None and eager and not _has_hooks(module):
            output = module.forward(*args, **kwargs)
        elif inspector.value is None and (eager or not is_staging()):
            output = run(module, args, kwargs)
        else:
            with library_only(_is_built_in(module)):
                output = run_named(module, functools.partial(run, module), args, kwargs)
    except Exception as error:
        note_slip(error, is_staging)
        _note_layer(error, module, (*args, *kwargs.values()))
        raise
    finally:
        thread.in_module = not is_outermost
    if is_outermost and clock.eager_seconds:
        note_compiling_call(module, clock.eager_seconds)
    if not thread.grad_enabled:
        return detached(output)
    if eager and is_outermost:
        note_eager_call(module, output, sys._getframe(1).f_back)
    return output


def _has_hooks(module: ModuleBase) -> bool:
    """True also for a module that was never set up, so that it gets the full call's error."""
    return any(map(raw_attributes(module).get, _HOOKS, repeat(True)))


def _is_built_in(module: ModuleBase) -> bool:
    """Whether the call of a layer runs none of the user's code."""
    own = raw_attributes(module)
    holds_code = own.get("_modules") or own.get("_computed") or any(map(callable, own.values()))
    return not (is_users_object(module) or holds_code or _has_hooks(module))


def _call_with_hooks(module: ModuleBase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending = list(module._forward_hooks.values())
    output = None

    def run_next_hook() -> Any:
        hook = pending.pop(0)
        return hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)

    try:
        args, kwargs = _run_pre_hooks(module, args, kwargs)
        backward_hooks = _backward_hooks(module)
        if backward_hooks:
            args = backward_hooks.gate_inputs(args)
        output = module.forward(*args, **kwargs)
        while pending:
            replaced = run_next_hook()
            output = output if replaced is None else replaced
    except Exception:
        pending = [hook for hook in pending if hook.always_call]
        while pending:
            run_next_hook()
        raise
    return backward_hooks.gate_outputs(output) if backward_hooks else output


def _run_pre_hooks(module: ModuleBase, args: Any, kwargs: Any) -> tuple[Any, Any]:
    for hook in list(module._forward_pre_hooks.values()):
        replaced = hook.function(module, args, *([kwargs] if hook.with_kwargs else []))
        if replaced is None:
            continue
        if not hook.with_kwargs:
            args = replaced if isinstance(replaced, tuple) else (replaced,)
        elif isinstance(replaced, tuple) and len(replaced) == 2:
            args, kwargs = replaced
        else:
            raise RuntimeError(
                "A forward pre-hook with with_kwargs=True must return None or (args, kwargs), "
                f"but it returned {type(replaced).__name__}."
            )
    return args, kwargs


def _backward_hooks(module: ModuleBase) -> BackwardHooks | None:
    pre_hooks, hooks = module._backward_pre_hooks, module._backward_hooks
    if not (thread.grad_enabled and (pre_hooks or hooks)):
        return None
    return BackwardHooks(module, list(pre_hooks.values()), list(hooks.values()))


def _call_read_only(module: ModuleBase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Under a plain JAX transform, catches the edits in place that no ``__setattr__`` sees."""
    before = [
        (name, container, parts)
        for name, value in list(raw_attributes(module).items())
        if not isinstance(value, ObservedDict)
        for container, parts in _editable_in(module, name)
    ]
    output = _call_with_hooks(module, args, kwargs)
    edited = [entry for entry in before if not _still_holds(*entry[1:])]
    for _, container, parts in edited:
        refill(container, parts)
    if edited:
        raise lost_write(f"The change to {type(module).__name__}.{edited[0][0]}")
    return output


def _editable_in(module: ModuleBase, name: str) -> list[tuple[Any, list[Part]]]:
    value = raw_attributes(module)[name]
    compiling = thread.frame is not None and thread.frame.compiling is not None
    if compiling and parts_of(value) is not None:
        value = getattr(module, name)  # nn.jit swaps in its tracers on the first read
    # nn.jit may swap tracers into the user's objects mid-call, which would look like an edit.
    found = islice(walk(value) if compiling else walk(value, is_users_object), _MOST_SEARCHED)
    return [(x, parts) for x, parts in found if parts is not None and can_refill(x, parts)]


def _still_holds(container: Any, parts: list[Part]) -> bool:
    now = parts_of(container, is_users_object) or []
    return len(now) == len(parts) and all(
        new.key == old.key and new.value is old.value for new, old in zip(now, parts, strict=True)
    )


def _note_layer(error: Exception, module: ModuleBase, inputs: tuple[Any, ...]) -> None:
    """Gives ``error`` one note, which each enclosing module rewrites with a longer path."""
    if "_modules" not in raw_attributes(module):
        return
    state = vars(error)
    if "_nnfront_layer" not in state:
        text = _describe(module, inputs, error.slot if isinstance(error, LostWrite) else None)
        state["_nnfront_layer"] = _Culprit(module, text)
    culprit = state["_nnfront_layer"]
    path = next((name for name, child in module.named_modules() if id(child) == culprit.id), None)
    if path is None:
        return
    if culprit.note in state.get("__notes__", ()):
        error.__notes__.remove(culprit.note)
    culprit.note = f"  in {'.'.join(filter(None, [type(module).__name__, path]))}: {culprit.text}"
    error.add_note(culprit.note)


class _Culprit:
    """The innermost module that an error came through. It keeps no reference to the module."""

    def __init__(self, module: ModuleBase, text: str) -> None:
        self.id, self.text, self.note = id(module), text, ""


def _describe(module: ModuleBase, inputs: tuple[Any, ...], slot: object) -> str:
    try:
        text = f"{type(module).__name__}({module.extra_repr()})"
    except Exception:  # a broken extra_repr must not hide the error at hand
        text = type(module).__name__
    leaves = jax.tree.leaves(inputs, is_stateful)
    arrays = [
        x
        for x in leaves
        if isinstance(x, CellBase) or hasattr(type(x), "__array__") or isinstance(x, jax.Array)
        if hasattr(x, "dtype")
    ]
    if arrays:
        text += ", called with " + ", ".join(f"{x.dtype} {tuple(x.shape)}" for x in arrays)
    for name, cell in (module._parameters | module._buffers).items():
        if cell is not None and cell._slot is slot:
            text += f", writing {name}"
    return "\n  ".join([text, *input_advice(module, arrays)])
