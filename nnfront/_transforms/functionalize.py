"""A module as a pure function, for code written in plain JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from .. import _pytree
from .._arrays import as_array
from .._cell_base import unwrap
from .._module import Module
from .._random import Stream, stream_from_key
from .._state.frames import Frame
from .._state.stateful import is_stateful
from .._state.watch import Watch

Arrays = dict[str, jax.Array]


class _Pure(Frame):
    """A realm of its own, with its own random stream: nothing outside it can be written."""

    def __init__(self, key: jax.Array | None) -> None:
        super().__init__()
        self.realm = object()
        self.watch = Watch()
        self.stream = Stream(functools.cache(functools.partial(_seeded, key)), self.realm)


def _seeded(key: jax.Array | None) -> Any:
    if key is None:
        raise RuntimeError(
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
    """Split a model into a pure function, its parameters and its buffers, the last two by name.

    ``apply(params, buffers, *args, key=None, **kwargs)`` returns the output and the new buffers.
    It keeps the layers, hooks and modes that the model has now, whatever happens to it later.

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
    leaves, structure = _pytree.flatten(model)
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
            watcher = _Watcher()
            with watcher.active():
                output = watcher.watch_call(copy, args, kwargs)
            watcher.refuse_lost_state()
            for slot, array in watcher.written.items():
                slot.write(array)
            for name, parameter in parameters.items():
                if parameter._slot.array is not before[name]:
                    raise _cannot_return(f"the change to the parameter {name}")
            output = jax.tree.map(unwrap, output, is_leaf=is_stateful)
            return output, {name: buffer.value for name, buffer in copy.named_buffers()}

    return apply, initial_params, initial_buffers


class _Watcher(Frame):
    """Sees which attributes of the copy a call reads and then changes."""

    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch()

    def watch_call(self, model: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.watch.start((model,), [type(model).__name__])
        return model(*args, **kwargs)

    def refuse_lost_state(self) -> None:
        for entry in self.watch.carried_over():
            raise _cannot_return(f"the change to {entry.label}")


def _cannot_return(what: str) -> RuntimeError:
    return RuntimeError(
        f"The function from nn.functionalize cannot return {what}, which the next call would "
        "need. Keep that state in a buffer, or use nn.jit on the model itself."
    )
