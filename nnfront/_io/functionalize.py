"""A module as a pure function, for code written in plain JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from .._arrays.convert import as_array
from .._arrays.random import stream_from_key
from .._arrays.writable import unwrap
from .._module.module import Module
from .._state import pytree
from .._state.frames import Frame, is_staging
from .._state.stateful import is_stateful
from .._state.stream import Stream
from .._state.values import holds_tracer
from .._tracing.graph import Mode
from .._tracing.listening import running_once
from .._tracing.reassignment import as_writes
from .._tracing.staging import RecordingFrame

Arrays = dict[str, jax.Array]


class NotPure(RuntimeError):
    """The model draws or changes something that a pure function cannot."""


class _Pure(Frame):
    """The frame of a pure function. It has its own JAX scope and random stream."""

    def __init__(self, key: jax.Array | None) -> None:
        super().__init__()
        self.jax_scope = object()
        self.stream = Stream(functools.cache(functools.partial(_seeded, key)), self.jax_scope)


def _seeded(key: jax.Array | None) -> Any:
    if key is None:
        raise NotPure(
            "The model draws random numbers, so the function from nn.functionalize needs "
            "key=jax.random.key(...). Or call model.eval() before nn.functionalize."
        )
    return stream_from_key(key)


def _fill(cells: Mapping[str, Any], arrays: Mapping[str, Any], what: str) -> None:
    if cells.keys() != arrays.keys():
        raise ValueError(
            f"The {what} do not fit the model. Missing: {sorted(cells.keys() - arrays.keys())}; "
            f"unexpected: {sorted(arrays.keys() - cells.keys())}."
        )
    for name, cell in cells.items():
        array = as_array(arrays[name])
        if what == "params" and array.shape != cell._slot.array.shape:
            raise ValueError(
                f"params[{name!r}] has shape {array.shape}, but the model's has "
                f"{cell._slot.array.shape}."
            )
        cell._slot.array = array


def functionalize(model: Module) -> tuple[Callable[..., tuple[Any, Arrays]], Arrays, Arrays]:
    """Split a model into a pure function and its state, for code that is written in plain JAX.

    It returns ``(apply, params, buffers)``, of which the last two are dicts of arrays by name.
    ``apply(params, buffers, *args, key=None, **kwargs)`` runs the model on ``args`` and ``kwargs``,
    and returns the output and the new buffers. It needs a JAX ``key`` if the model draws random
    numbers, as dropout does in training.

    Args:
        model: The model. ``apply`` keeps the layers, hooks and modes that it has now, whatever
            happens to it later.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> apply, params, buffers = nn.functionalize(nn.BatchNorm1d(2))
    >>> output, buffers = jax.jit(apply)(params, buffers, jnp.ones((4, 2)))
    >>> int(buffers["num_batches_tracked"])
    1
    """
    if not isinstance(model, Module):
        raise TypeError(f"nn.functionalize needs an nn.Module, but got {type(model).__name__}.")
    initial_params = {name: parameter.detach() for name, parameter in model.named_parameters()}
    initial_buffers = {name: buffer.detach() for name, buffer in model.named_buffers()}
    leaves, structure = pytree.flatten(model)
    # Only their shapes are kept, so that `apply` does not hold on to the initial weights.
    passed = set(map(id, [*initial_params.values(), *initial_buffers.values()]))
    leaves = [
        jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
        if id(leaf) in passed and position not in structure.attribute_leaves
        else leaf
        for position, leaf in enumerate(leaves)
    ]

    def apply(
        params: Mapping[str, Any],
        buffers: Mapping[str, Any],
        /,
        *args: Any,
        key: jax.Array | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Arrays]:
        params, buffers = ({n: unwrap(x) for n, x in given.items()} for given in (params, buffers))
        frame = _Pure(key)
        with frame.active():
            copy, _ = structure.build(leaves)
            parameters = dict(copy.named_parameters())
            _fill(parameters, params, "params")
            _fill(dict(copy.named_buffers()), buffers, "buffers")
            before = {name: parameter._slot.array for name, parameter in parameters.items()}
            call = _ModelCall()
            with call.active():
                output = call.run(copy, args, kwargs)
                output = jax.tree.map(unwrap, output, is_leaf=is_stateful)
                as_writes(call)
            call.refuse_lost_state()
            for slot, array in call.written.items():
                slot.write(array)
            for name, parameter in parameters.items():
                if parameter._slot.array is not before[name]:
                    raise _cannot_return(f"the change to the parameter {name}")
            return output, {name: buffer.value for name, buffer in copy.named_buffers()}

    return apply, initial_params, initial_buffers


class _ModelCall(RecordingFrame):
    """The frame that sees which attributes of the copy a call reads and then changes."""

    def run(self, model: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.recorder.start((model,), [type(model).__name__])
        if not is_staging():
            return model(*args, **kwargs)
        with running_once(self.recorder, type(model).__name__, "a compiled or exported program"):
            output = model(*args, **kwargs)
        if self.compiling is None:
            self._refuse_kept_tracers()
        return output

    def _refuse_kept_tracers(self) -> None:
        """Such as that of a hook which appends to a list. nn.jit would repeat the append."""
        for entry in list(self.recorder.journal.changes()):
            is_outside = self.recorder.graph.by_id[id(entry.owner)].mode < Mode.STATE
            if is_outside and not is_stateful(entry.owner) and holds_tracer(entry.now()):
                self.recorder.undo()
                raise RuntimeError(
                    "A compiled or exported program cannot repeat how an array is kept "
                    f"in {entry.label}. Remove the hook or the write, or use nn.jit on the model."
                )

    def refuse_lost_state(self) -> None:
        for entry in self.recorder.carried_over():
            raise _cannot_return(f"the change to {entry.label}")


def _cannot_return(what: str) -> NotPure:
    return NotPure(
        f"The function from nn.functionalize cannot return {what}, which the next call would "
        "need. Keep that state in a buffer, or use nn.jit on the model itself."
    )
