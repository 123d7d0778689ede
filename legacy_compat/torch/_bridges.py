"""Calls from code that works on arrays to code that works on tensors, and the other way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._arrays.convert import as_array, is_inexact
from nnfront._cells.base import CellBase
from nnfront._grad.differentiation import Differentiation
from nnfront._state.containers import LeafMap, leaves_in
from nnfront._state.frames import thread

from ._core import modes
from ._core.devices import beside_operands
from ._core.storage import array_of, edge_of, on_host
from ._core.tape import Grads, Node
from ._core.tensor import Tensor, type_of, wrap


def mapped(kind: Any, function: Callable[[Any], Any], value: Any) -> Any:
    """``value`` with ``function`` of each ``kind`` in it, and in any container that it holds."""
    return LeafMap(lambda x: function(x) if isinstance(x, kind) else x, in_place=False)(value)


def tensors_in(value: Any) -> list[Any]:
    return list({id(x): x for x in leaves_in(value) if isinstance(x, Tensor)}.values())


def to_tensor(value: Any) -> Any:
    """JAX's integers become torch's."""
    if isinstance(value, Tensor):
        return value
    tensor = wrap(as_array(value))
    return tensor.long() if type_of(tensor).dtype == np.int32 else tensor


def to_array(tensor: Any) -> Any:
    """torch's integers become JAX's, if they fit."""
    if type_of(tensor).dtype != np.int64 or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return array_of(tensor)
    array = array_of(tensor) if (host := on_host(tensor)) is None else host
    return (
        array.astype(np.int32)
        if isinstance(array, jax.core.Tracer)
        else as_array(np.asarray(array))
    )


def with_arrays(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls torch code with arrays. Its gradients are left to JAX."""
    with modes.in_jax():
        args, kwargs = mapped((jax.Array, np.ndarray, CellBase), to_tensor, (args, kwargs))
        return mapped(Tensor, to_array, function(*args, **kwargs))


class _Pullback(Node):
    """A call of JAX code, with what ``jax.vjp`` has kept of it."""

    __slots__ = ("_frame", "_name", "_pullback", "_types")

    def __init__(
        self, name: str, frame: Differentiation, pullback: Any, inputs: Any, outputs: Any
    ) -> None:
        parameters = [(parameter, 0) for parameter in frame.parameters_read()]
        super().__init__([*map(edge_of, inputs), *parameters], len(outputs))
        self._name, self._frame, self._pullback = name, frame, pullback
        self._types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs]

    def name(self) -> str:
        return f"{self._name}Backward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        if self._pullback is None:
            raise self.refuse_second_pass()
        if create_graph:
            raise NotImplementedError(
                f"create_graph=True cannot go through {self._name}, which is JAX code. Call the "
                "whole model with arrays, and use nnfront.grad."
            )
        pairs = zip(grads, self._types, strict=True)
        cotangents = [jnp.zeros_like(kind) if grad is None else grad[0] for grad, kind in pairs]
        frame = self._frame
        frame.gradients = {}
        found = frame.backward(self._pullback, cotangents)
        found += map(frame.gradients.get, frame.parameters_read())
        return [None if grad is None else (grad, None) for grad in found]

    def release(self) -> None:
        self._pullback = self._frame = None  # type: ignore[assignment]


def through_jax(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls JAX code with tensors. It becomes one node of the tape."""
    return beside_operands((args, kwargs), _call_on_tape(name, function, args, kwargs))


def _call_on_tape(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    def call(arrays: dict[int, Any]) -> Any:
        given, named = mapped(
            Tensor, lambda x: arrays[id(x)] if id(x) in arrays else to_array(x), (args, kwargs)
        )
        return function(*given, **named)

    if modes.follows_jax() or not thread.grad_enabled:
        return mapped((jax.Array, CellBase), to_tensor, call({}))
    inputs = [x for x in tensors_in((args, kwargs)) if edge_of(x) is not None]

    def compute(arrays: list[Any]) -> tuple[Any, Any]:
        result = mapped(CellBase, as_array, call(dict(zip(map(id, inputs), arrays, strict=True))))
        return _inexact_in(result), result

    frame = Differentiation(None)
    outputs, (result, _), pullback = frame.forward(
        (function,), compute, [*map(array_of, inputs)], lambda _: None
    )
    node = _Pullback(name, frame, pullback, inputs, outputs)
    places = {id(x): i for i, x in enumerate(_inexact_in(result))} if node.edges else {}
    return mapped(
        jax.Array,
        lambda x: wrap(x, (node, places[id(x)])) if id(x) in places else to_tensor(x),
        result,
    )


def _inexact_in(value: Any) -> list[Any]:
    return [x for x in leaves_in(value) if isinstance(x, jax.Array) and is_inexact(x)]
