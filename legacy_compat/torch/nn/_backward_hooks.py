"""A module's backward hooks on the tape, as two nodes around its call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core import modes
from .._core.devices import beside, cuda_index_of, put_on
from .._core.storage import edge_of, read
from .._core.tape import Grads, Node
from .._core.tensor import Tensor, with_attributes, wrap

_Gradients = tuple[Any, ...]


class _Gate(Node):
    """Changes nothing going forward, and shows ``observe`` the gradients going back."""

    __slots__ = ("_cuda_indices", "_observe")

    def __init__(self, values: Sequence[Any], observe: Callable[[_Gradients], _Gradients]) -> None:
        super().__init__(
            [edge_of(x) if isinstance(x, Tensor) else None for x in values], len(values)
        )
        self._cuda_indices = [*map(cuda_index_of, values)]
        # Having hooks, even none, keeps torch.compile from running this only while it traces.
        self._observe, self.hooks = observe, {-1: {}}

    def name(self) -> str:
        return "BackwardHookFunctionBackward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        pairs = zip(self._cuda_indices, grads, strict=True)
        found = self._observe(tuple(grad and put_on(index, wrap(*grad)) for index, grad in pairs))
        return [None if grad is None else read(grad) for grad in found]

    def passed(self, values: Sequence[Any]) -> list[Any]:
        pairs = enumerate(zip(values, self.edges, strict=True))
        return [
            x if edge is None else beside(x, _with_edge(x, (self, i))) for i, (x, edge) in pairs
        ]


def _with_edge(tensor: Any, edge: Any) -> Any:
    if tensor._view is not None or tensor._requires_grad:
        return wrap(read(tensor)[0], edge)
    return with_attributes(Tensor, _slot=tensor._slot, _edge=edge)


def _through(module: Any, hooks: Any, grads: _Gradients, *others: _Gradients) -> _Gradients:
    for hook in hooks:
        replaced = hook.function(module, grads, *others)
        if replaced is not None and len(replaced) != len(grads):
            raise RuntimeError(
                f"A backward hook of {type(module).__name__} must return None or a tuple of "
                f"{len(grads)} gradients, one for each positional input of the module."
            )
        grads = grads if replaced is None else tuple(replaced)
    return grads


def call_with_backward_hooks(call: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    if modes.follows_jax():
        raise NotImplementedError(
            f"The backward hooks of {type(module).__name__} work on tensors and loss.backward(), "
            "and would not run under JAX's differentiation. Call the model with tensors."
        )
    pre_hooks, hooks = [*module._backward_pre_hooks.values()], [*module._backward_hooks.values()]
    arrived: list[_Gradients] = []

    def at_inputs(grads: _Gradients) -> _Gradients:
        return _through(module, hooks, grads, arrived.pop()) if arrived else grads

    def at_outputs(grads: _Gradients) -> _Gradients:
        arrived[:] = [_through(module, pre_hooks, grads)]
        grads = arrived[0]
        if not has_inputs:
            at_inputs((None,) * count)
        return grads

    entry = _Gate(args, at_inputs)
    inputs, count, has_inputs = entry.passed(args), len(args), any(entry.edges)
    result = call(module, tuple(inputs), kwargs)
    for given, passed in zip(args, inputs, strict=True):
        if passed is not given and passed._slot is given._slot and passed._edge[0] is not entry:
            given._edge = passed._edge  # It was written in place.
    outputs = result if isinstance(result, tuple) else (result,)
    gated = _Gate(outputs, at_outputs).passed(outputs)
    return getattr(result, "_make", tuple)(gated) if isinstance(result, tuple) else gated[0]
