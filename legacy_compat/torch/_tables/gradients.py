"""A tensor's side of autograd: ``requires_grad``, ``grad``, hooks and ``backward``."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import nnfront as nn
from nnfront._arrays.convert import as_array
from nnfront._cells.hooks import checked_replacement
from nnfront._state.frames import is_eager, thread
from nnfront._state.interrupts import HeldInterrupts
from nnfront._state.slot import Slot, aliased_slots, followers
from nnfront._state.stateful import origin_of

from .._core import dtypes, modes
from .._core.devices import beside, cuda_index_of, put_on
from .._core.storage import (
    alias,
    array_of,
    edge_of,
    gradient_holders,
    keep_on_device,
    note_holder,
    read,
    rebind,
    stand_aside,
)
from .._core.tape import Edge, Node, Value, added, walk_back
from .._core.tensor import Tensor, type_of, with_attributes, wrap
from .._core.ties import settle_all, tie
from .creation import converted, filled
from .registry import METHODS, entry

_numbers = itertools.count()
# The slots that were assigned to `.grad`, which other tensors or parameters have too.
_shared_gradients: weakref.WeakSet[Slot] = weakref.WeakSet()
# Those of the gradients that a traced function has replaced, for torch.compile to hand over.
replaced_gradients: weakref.WeakSet[Slot] = weakref.WeakSet()
# The same for those that it has given other `data`.
rebound_gradients: weakref.WeakSet[Slot] = weakref.WeakSet()
# What such a gradient held by then, if the function had written to it first.
last_values: weakref.WeakKeyDictionary[Slot, Any] = weakref.WeakKeyDictionary()


class RemovableHandle:
    """Removes a hook, also at the end of a ``with`` block."""

    def __init__(self, hooks: dict[Any, Any], hook: Any) -> None:
        self._hooks, self.id = hooks, next(_numbers)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _node_of(tensor: Any) -> Node | None:
    edge = None if tensor._requires_grad else edge_of(tensor)
    return edge[0] if edge is not None else None


def is_on_tape(tensor: Any) -> bool:
    return bool(tensor._requires_grad or edge_of(tensor) is not None)


def _is_differentiated_by_jax(tensor: Any) -> bool:
    """Only the tracers of JAX's differentiation have a tangent."""
    if not modes.follows_jax():
        return False
    array = read(tensor)[0]
    return hasattr(array, "tangent") and hasattr(array.tangent, "_trace")


def requires_grad(tensor: Any) -> bool:
    return is_on_tape(tensor) or _is_differentiated_by_jax(tensor)


@entry("requires_grad_", "method")
def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
    if _node_of(self) is not None:
        if not requires_grad:
            raise RuntimeError("you can only change requires_grad flags of leaf variables.")
    elif requires_grad and not dtypes.is_inexact(type_of(self).dtype):
        raise RuntimeError("only Tensors of floating point and complex dtype can require gradients")
    elif self._requires_grad != bool(requires_grad):
        self._requires_grad = bool(requires_grad)
    return self


entry("detach")(alias)


@entry("detach_", "method")
def detach_(self: Any) -> Any:
    if self._view is not None or not self._is_cell:
        rebind(self, self)
    self._edge, self._requires_grad = None, False
    self._is_detached = not self._is_cell
    return self


def _get_grad(self: Any) -> Any:
    """A parameter's gradient is in nnfront's slot, and the tensor for it lives while it is held."""
    if not isinstance(self, nn.Parameter):
        return self._own_grad
    slot = self._grad
    if slot.read() is None:
        return None
    if self._own_grad is not None and self._own_grad._slot is slot:
        return self._own_grad
    aliased_slots.add(slot)
    grad = beside(self, with_attributes(Tensor, _slot=slot, _is_grad=True))
    note_holder(grad)
    return grad


def _set_grad(self: Any, grad: Any) -> None:
    if isinstance(grad, Tensor):
        own, new = type_of(self), type_of(grad)
        if (own.shape, own.dtype) != (new.shape, new.dtype):
            raise RuntimeError(
                f"A gradient of {new.dtype} {new.shape} does not fit a tensor of "
                f"{own.dtype} {own.shape}."
            )
    if not isinstance(self, nn.Parameter):
        self._own_grad = grad
        return
    slot = self._grad
    if isinstance(grad, Tensor) and grad._slot is slot:  # as after `p.grad += x`
        return
    if grad is not None and not isinstance(grad, Tensor):  # nnfront means a write.
        _store_grad(self, (grad, None))
        return
    _leave_gradient_to_holders(self)
    if grad is None or grad._view is not None or edge_of(grad) or not is_eager():
        _store_grad(self, (None, None) if grad is None else (array_of(grad), edge_of(grad)))
        if grad is not None and edge_of(grad) is None and is_eager():  # A part of a flat gradient.
            tie(_get_grad(self), grad)
            _shared_gradients.add(self._grad)
        return
    keep_on_device(grad._slot)
    aliased_slots.add(grad._slot)
    self._grad, self._own_grad = grad._slot, None
    grad._is_grad = not grad._is_cell
    note_holder(grad)
    _shared_gradients.add(grad._slot)


def _leave_gradient_to_holders(parameter: Any) -> None:
    slot = parameter._grad
    _note_end(slot, replaced_gradients)
    if slot in _shared_gradients and is_eager():
        parameter._grad = Slot()
        return
    hand_over(slot, _holders_here(slot), slot.read)


def _note_end(slot: Slot, ended: weakref.WeakSet[Slot]) -> None:
    if (frame := thread.frame) is None:
        return
    is_first = slot not in replaced_gradients and slot not in rebound_gradients
    if is_first and slot.array is not None and frame.written.get(slot) is not None:
        last_values[slot] = slot.read()
    ended.add(slot)


def _holders_here(slot: Slot) -> list[Any]:
    holders = list(gradient_holders[slot].values()) if slot in gradient_holders else []
    return [x for x in holders if origin_of(x).frame is thread.frame]


def hand_over(slot: Slot, holders: list[Any], old: Callable[[], Any]) -> None:
    """Whoever holds a gradient that is replaced keeps the old values."""
    follower = followers.pop(slot, None)
    if holders or follower:
        kept = Slot(old())
        if follower is not None and kept.origin.frame is None:
            followers[kept] = follower
            follower(kept)
        for holder in holders:
            holder._slot = kept
            gradient_holders[slot].pop(id(holder), None)


def _store_grad(parameter: Any, value: Value) -> None:
    array, edge = value
    with jax.enable_x64(parameter._slot.array.dtype.itemsize > 4):
        nn.Parameter.grad.fset(parameter, array)  # type: ignore[attr-defined]
    if edge is not None:
        parameter._own_grad = grad = with_attributes(
            Tensor, _slot=parameter._grad, _edge=edge, _is_grad=True
        )
        note_holder(beside(parameter, grad))
    elif getattr(parameter, "_own_grad", None) is not None:
        parameter._own_grad = None


def _accumulate(tensor: Any, grad: Value) -> None:
    if isinstance(tensor, nn.Parameter):
        old, own = tensor._grad.read(), getattr(tensor, "_own_grad", None)
        earlier = None if old is None else (old, own._edge if grad[1] and own is not None else None)
        _store_grad(tensor, added(earlier, grad))
    elif (old := tensor._own_grad) is None or grad[1] is not None:
        tensor._own_grad = beside(tensor, wrap(*added(None if old is None else read(old), grad)))
    else:
        with modes.no_grad():
            old.add_(wrap(grad[0]))


def _on_values(hook: Callable[[Any], Any], cuda_index: int | None) -> Callable[[Value], Value]:
    def run(grad: Value) -> Value:
        given = put_on(cuda_index, wrap(*grad))
        result = hook(given)
        result = given if result is None else result
        if not isinstance(result, Tensor) or result.shape != grad[0].shape:
            raise RuntimeError(f"A hook must return None or a tensor of shape {grad[0].shape}.")
        return read(converted(result, grad[0].dtype))

    return run


class _ParameterHook:
    """A hook of tensors, among a parameter's hooks of arrays."""

    def __init__(self, hook: Callable[[Any], Any], parameter: Any) -> None:
        self.hook, self.parameter = hook, parameter

    def __call__(self, grad: Any) -> Any:
        with modes.in_jax():
            return _on_values(self.hook, cuda_index_of(self.parameter))((grad, None))[0]


def _hooks_of(tensor: Any) -> dict[Any, Any]:
    if _is_differentiated_by_jax(tensor) and not is_on_tape(tensor):
        raise NotImplementedError(
            "A tensor's hooks work with loss.backward(), and would not run under JAX's "
            "differentiation. Call the model with tensors, and outside any module of nnfront's."
        )
    if (edge := edge_of(tensor)) is None:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    node, index = edge
    if isinstance(node, Node):
        node.hooks = node.hooks or {}
        return node.hooks.setdefault(index, {})
    if tensor._tensor_hooks is None:
        tensor._tensor_hooks = {}
    hooks: dict[Any, Any] = tensor._tensor_hooks
    return hooks


@entry("register_hook", "method")
def register_hook(self: Any, hook: Callable[[Any], Any]) -> Any:
    if isinstance(self, nn.Parameter):  # Where nn.backward finds it too.
        return nn.Parameter.register_hook(self, _ParameterHook(hook, self))
    hooks = _hooks_of(self)
    handle = RemovableHandle(hooks, _on_values(hook, cuda_index_of(self)))
    if "retain" in hooks:  # It sees what all the others have made of the gradient.
        hooks["retain"] = hooks.pop("retain")
    return handle


@entry("retain_grad", "method")
def retain_grad(self: Any) -> None:
    hooks, reference = _hooks_of(self), weakref.ref(self)

    def retain(grad: Value) -> Value:
        if (tensor := reference()) is not None:
            _accumulate(tensor, grad)
        return grad

    if _node_of(self) is not None:
        hooks["retain"], self._retains_grad = retain, True


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, dict):
        return list(tensors.values())
    return [tensors] if tensors is None or isinstance(tensors, Tensor) else list(tensors)


def _edges(tensors: Sequence[Any], problem: str) -> list[Edge]:
    edges = [edge_of(tensor) for tensor in tensors]
    for index, edge in enumerate(edges):
        if edge is None:
            advice = (
                " Under nn.backward, a parameter's gradient is nnfront's." * modes.follows_jax()
            )
            raise RuntimeError(problem.format(index) + advice)
    return edges  # type: ignore[return-value]


def _roots(outputs: Any, grads: Any) -> list[tuple[Edge, Value]]:
    outputs = _listed(outputs)
    grads = [None] * len(outputs) if grads is None else _listed(grads)
    problem = "element {} of tensors does not require grad and does not have a grad_fn."
    roots = []
    for edge, output, grad in zip(_edges(outputs, problem), outputs, grads, strict=True):
        own = type_of(output)
        if grad is None and np.prod(own.shape) != 1:
            raise RuntimeError("grad can be implicitly created only for scalar outputs")
        if grad is None:
            grad = filled(own.shape, 1, own.dtype)
        elif grad.numel() == 1 == output.numel():  # Before torch 0.4, a loss had one axis.
            grad = grad.reshape(own.shape)
        elif grad.shape != own.shape:
            raise RuntimeError(f"A gradient of shape {grad.shape} does not fit {output.shape}.")
        roots.append((edge, (array_of(grad := converted(grad, own.dtype)), edge_of(grad))))
    return roots


def _through_hooks(leaf: Any, grad: Value) -> Value:
    hooks = leaf._tensor_hooks if isinstance(leaf, Tensor) else None
    for hook in list(hooks.values()) if hooks else ():
        grad = hook(grad)
    for hook in list(leaf._hooks.values()) if isinstance(leaf, nn.Parameter) else ():
        if isinstance(hook.function, _ParameterHook):
            grad = _on_values(hook.function.hook, cuda_index_of(leaf))(grad)
        elif (replaced := hook.function(grad[0])) is not None:
            grad = checked_replacement(replaced, grad[0], "A Parameter's hook"), None
    return grad


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Any = None,
) -> None:
    """Add the gradients of ``tensors`` to ``.grad`` of all leaves, or of ``inputs``."""
    settle_all()
    roots = _roots(tensors, grad_variables if grad_tensors is None else grad_tensors)
    targets = None if inputs is None else _edges(_listed(inputs), "input {} does not require grad.")
    for tensor in _listed(inputs) if targets else ():
        retain_grad(tensor)
    with modes.set_grad_enabled(create_graph):
        found = walk_back(
            roots, targets, create_graph if retain_graph is None else retain_graph, create_graph
        )
        leaves = [
            (x, _through_hooks(x, grad)) for x, grad in found.values() if not isinstance(x, Node)
        ]
        with HeldInterrupts():
            for leaf, grad in leaves:
                if leaf._requires_grad:
                    _accumulate(leaf, grad)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of ``outputs`` for each of ``inputs``. ``.grad`` is left alone."""
    if not only_inputs:
        raise NotImplementedError("autograd.grad takes only only_inputs=True. Use backward.")
    roots, inputs = _roots(outputs, grad_outputs), _listed(inputs)
    targets = _edges(inputs, "The differentiated Tensor at index {} does not require grad.")
    results = []
    with modes.set_grad_enabled(create_graph):
        found = walk_back(
            roots, targets, create_graph if retain_graph is None else retain_graph, create_graph
        )
        for position, (node, index) in enumerate(targets):
            if (id(node), index) in found:
                value = _through_hooks(*found[id(node), index])
                results.append(beside(inputs[position], wrap(*value)))
            elif allow_unused or materialize_grads:
                results.append(
                    inputs[position].new_zeros(inputs[position].shape)
                    if materialize_grads
                    else None
                )
            else:
                raise RuntimeError(
                    f"The differentiated Tensor at index {position} appears to not have been used "
                    "in the graph. Set allow_unused=True if this is the desired behavior."
                )
    return tuple(results)


@entry("backward", "method")
def _backward(
    self: Any,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
    retain_variables: bool | None = None,
) -> None:
    backward(self, gradient, retain_variables or retain_graph, create_graph, inputs=inputs)


def taken_from(holders: list[Any]) -> list[Any]:
    """What keeps a gradient's old values when that gets other ``data``: its aliases and views."""
    return [stand_aside(x) if x._is_grad else x for x in holders]


def _set_data(self: Any, data: Any) -> None:
    if not isinstance(data, Tensor):
        data = beside(self, wrap(as_array(data)))
    if self._view is not None and not self._requires_grad:
        self._edge = edge_of(self)
    if self._is_grad:  # The parameter must go on seeing it.
        if data._slot is self._slot:  # as after `p.grad.data *= x`
            return
        slot = self._slot
        _note_end(slot, rebound_gradients)
        hand_over(slot, taken_from(_holders_here(slot)), slot.read)
        slot.write(array_of(data.detach()))
        beside(data, self)
        if data._view is None and not data._is_cell and not data._is_grad:
            rebind(data, self)
            note_holder(data)
    elif data._view is not None or data._slot is not self._slot:
        rebind(self, data)
        if self._is_cell:
            tie(self, data)


METHODS.update(
    requires_grad=property(requires_grad, requires_grad_),
    grad=property(_get_grad, _set_grad),
    data=property(alias, _set_data),
    grad_fn=property(_node_of),
    is_leaf=property(lambda self: _node_of(self) is None),
    retains_grad=property(lambda self: self._retains_grad),
    # Since torch 0.4 it has no effect.
    volatile=property(lambda self: False, lambda self, value: None),
)
