"""A function of tensors under ``nn.jit``, as one node of the tape."""

from __future__ import annotations

import functools
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import nnfront as nn
from nnfront._state import pending
from nnfront._state.authors import author_of
from nnfront._state.frames import is_eager, thread
from nnfront._state.slot import Slot, followers, host_adapters
from nnfront._state.stateful import is_stateful, origin_of, raw_attributes

from ._bridges import mapped, tensors_in
from ._core import modes
from ._core.devices import beside, cuda_index_of, put_on
from ._core.storage import (
    array_of,
    edge_of,
    gradient_holders,
    keep_on_device,
    read,
    root_of,
    view_by_path,
    write,
)
from ._core.tape import Grads, Node, Program, Spent, nodes_behind, refuse_untraced, walk_back
from ._core.tensor import Tensor, instances_in, map_over, wrap
from ._core.ties import settle_all
from ._tables.conversion import own_attributes
from ._tables.gradients import (
    hand_over,
    last_values,
    rebound_gradients,
    replaced_gradients,
    taken_from,
)

# Past this many programs, calls that fit none run eagerly.
_MOST_PROGRAMS = 32
host_adapters.append(keep_on_device)


class _Argument(NamedTuple):
    """A tensor, as it goes into the compiled function."""

    array: Any
    requires_grad: bool
    position: int
    # Whether another argument has the same memory.
    has_twin: bool
    cuda_index: int | None


class _Backward(NamedTuple):
    """The graph behind ``outputs``. A leaf is a tensor, or the position of an argument."""

    # Its place among the programs of the function, as `nn.jit` would copy the program itself.
    number: int
    outputs: list[Any]
    leaves: list[Any]
    # Each is an array, or the number of the leaf that has it.
    residuals: list[Any]


class _Outcome(NamedTuple):
    """A call's result, and what has to be done outside the program."""

    result: Any
    backward: _Backward | None
    # The new values of arguments, by position.
    written: dict[int, Any]
    # Tensors in the result that are to be views, each with its argument's position and its path.
    views: list[Any]
    # The slots of the gradients that it has replaced, and of those that only got other `data`.
    replaced: list[Any]
    rebound: list[Any]
    # Those among them that it wrote to first, each with its array at that time.
    last_values: list[Any]


class _CompiledNode(Node):
    __slots__ = ("_program", "_residuals", "_types")

    def __init__(self, program: Program, backward: _Backward, arguments: list[Any]) -> None:
        leaves = [arguments[x] if type(x) is int else x for x in backward.leaves]
        edges = [edge_of(x) if isinstance(x, Tensor) else (x, 0) for x in leaves]
        super().__init__(edges, len(backward.outputs))
        self._program = program
        self._types = [jax.typeof(array_of(x)) for x in backward.outputs]
        self._residuals: Any = [
            array_of(leaves[x]) if type(x) is int else x for x in backward.residuals
        ]

    def name(self) -> str:
        return "CompiledFunctionBackward"

    def backward(self, grads: Grads, wanted: Sequence[bool], create_graph: bool) -> Grads:
        if self._residuals is None:
            raise self.refuse_second_pass()
        if create_graph:
            raise NotImplementedError(
                "create_graph=True cannot go back through a result of torch.compile. Compile the "
                "whole step, with its backward, or call the model as it is."
            )
        pairs = zip(grads, self._types, strict=True)
        given = [jnp.zeros(x.shape, x.dtype) if grad is None else grad[0] for grad, x in pairs]
        return [(grad, None) for grad in self._program(self._residuals, given)]

    def release(self) -> None:
        self._residuals = None


def _staged_backward(outputs: list[Any], edges: list[Any], arguments: dict[int, Any]) -> _Backward:
    nodes = nodes_behind(edges)
    refuse_untraced(nodes)
    if any(node.hooks for node in nodes):
        raise RuntimeError("A gradient hook has to run on every call.")
    leaves: list[Any] = []

    def backward(grads: list[Any]) -> list[Any]:
        with modes.no_grad():
            found = walk_back(
                [(x, (grad, None)) for x, grad in zip(edges, grads, strict=True)], None, True
            )
        leaves.extend(leaf for leaf, _ in found.values())
        return [grad for _, (grad, _) in found.values()]

    closed = jax.make_jaxpr(backward)([array_of(x) for x in outputs])
    jaxpr = closed.jaxpr
    program = Program(
        "backward", lambda kept, grads: jax.core.eval_jaxpr(jaxpr, kept, *grads), is_wide=False
    )
    # A parameter that is handed back would be copied.
    written = thread.frame.written if thread.frame else {}
    unchanged = [x if isinstance(x, Tensor) and x._slot not in written else None for x in leaves]
    owners = {id(read(x)[0]): i for i, x in enumerate(unchanged) if x is not None}
    positions = {id(tensor): position for position, tensor in arguments.items()}
    residuals = [owners.get(id(x), x) for x in closed.consts]
    _local.backwards.append(program)
    leaves = [positions.get(id(x), x) for x in leaves]
    return _Backward(len(_local.backwards) - 1, outputs, leaves, residuals)


def _written(operands: dict[int, _Argument], arguments: dict[int, Any]) -> dict[int, Any]:
    """The new values of the arguments that the function has written."""
    written = {i: x._slot.read() for i, x in arguments.items()}
    written = {i: array for i, array in written.items() if array is not operands[i].array}
    read_inside = thread.frame.recorder.slots_read  # type: ignore[union-attr]
    for i, tensor in arguments.items():
        is_marked = tensor._tensor_hooks or tensor.grad is not None
        if is_marked or tensor._requires_grad != operands[i].requires_grad or tensor._view:
            raise RuntimeError("It gives an argument a gradient, a hook or another shape.")
        is_shared = operands[i].has_twin or root_of(_local.arguments[i])[0]._slot in read_inside
        if i in written and (is_shared or edge_of(tensor)):
            raise RuntimeError("It writes an argument that shares its memory, or has a gradient.")
    return written


def _traced_call(function: Callable[..., Any], given: Any) -> _Outcome:
    operands = {x.position: x for x in instances_in(_Argument, given)}
    arguments = {
        i: put_on(x.cuda_index, wrap(x.array)).requires_grad_(x.requires_grad)
        for i, x in operands.items()
    }
    positions = {id(tensor): position for position, tensor in arguments.items()}
    args, kwargs = map_over(_Argument, lambda x: arguments[x.position], given)
    # The caller has other lists and dicts than these, and would miss an edit.
    copied = [
        x
        for x in (*args, *kwargs.values())
        if any(id(y) in positions for y in instances_in(Tensor, x))
    ]
    before = _layout(copied)
    replaced_gradients.clear()
    rebound_gradients.clear()
    last_values.clear()
    result = function(*args, **kwargs)
    if _layout(copied) != before:
        raise RuntimeError("It changes a list or a dict of tensors that it was given.")
    written = _written(operands, arguments)

    plain, outputs, edges, views = {}, [], [], []
    for tensor in tensors_in(result):
        edge, (root, path) = edge_of(tensor), root_of(tensor)
        if id(root) in positions and (edge is not None or not root._requires_grad):
            plain[id(tensor)] = twin = wrap(None)
            views.append((twin, positions[id(root)], path))
            continue
        if origin_of(tensor).frame is None or tensor._is_cell or not (edge or tensor._view):
            continue
        plain[id(tensor)] = twin = beside(tensor, wrap(array_of(tensor)))
        if any(node.is_spent for node in nodes_behind([edge])):
            twin._edge = Spent((None,), 1), 0
            twin._edge[0].is_spent = True
        elif edge is not None:
            outputs.append(twin)
            edges.append(edge)
    backward = _staged_backward(outputs, edges, arguments) if outputs else None
    result = mapped(Tensor, lambda x: plain.get(id(x), x), result)
    replaced, rebound = (
        sorted((x for x in slots if x.origin.frame is None), key=id)
        for slots in (replaced_gradients, rebound_gradients - replaced_gradients)
    )
    last = [(x, last_values.pop(x)) for x in (*replaced, *rebound) if x in last_values]
    return _Outcome(result, backward, written, views, replaced, rebound, last)


def _layout(value: Any) -> Any:
    leaves, structure = jax.tree.flatten(value, is_stateful)
    return structure, list(map(id, leaves))


class Compiled:
    """What ``torch.compile`` makes of a function."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._fullgraph = function, fullgraph
        self._traces, self._is_eager, self._has_warned = 0, False, False
        self._backwards: list[Program] = []

        @functools.wraps(function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            # An earlier step's error must not pass for a reason to run eagerly.
            for step in list(pending.steps):
                step.finish()
            _local.traces += 1
            if _local.is_full:
                raise RuntimeError(f"It has been compiled {_MOST_PROGRAMS} times.")
            try:
                return _traced_call(function, (args, kwargs))
            finally:
                _local.has_taken_item = thread.frame.recorder.values.sources.has_advanced()  # type: ignore[union-attr]

        self._compiled = nn.jit(traced)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Compiled, (self._function, self._fullgraph)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_eager or not is_eager() or modes.follows_jax():
            return self._function(*args, **kwargs)
        settle_all()
        arguments = [
            *{id(x): x for x in instances_in(Tensor, (args, kwargs)) if _is_operand(x)}.values()
        ]
        operands = _operands(arguments)
        given, named = map_over(Tensor, lambda x: operands.get(id(x), x), (args, kwargs))
        held = {slot: ([*x.values()], slot.share()) for slot, x in gradient_holders.items() if x}
        earlier, _local.is_full = _local.traces, self._traces >= _MOST_PROGRAMS
        _local.backwards, _local.arguments, _local.has_taken_item = (
            self._backwards,
            arguments,
            False,
        )
        # Only the trace knows which gradients are replaced, and which are written in place.
        followed = {x: followers.pop(x) for x in list(followers) if x in gradient_holders}
        try:
            outcome = self._compiled(*given, **named)
        except Exception as error:
            if self._fullgraph or _local.traces == earlier:
                raise
            if _local.has_taken_item:
                error.add_note("It cannot run eagerly either, as tracing has advanced an iterator.")
                raise
            reason = _reason(error)
        else:
            self._traces += _local.traces != earlier
            _leave_replaced_gradients(outcome, held, followed)
            return self._finish(outcome, arguments)
        finally:
            _local.arguments = []
            for slot, follower in followed.items():
                followers[slot] = follower
                follower(slot)
        is_full = self._traces >= _MOST_PROGRAMS
        result = self._function(*args, **kwargs)
        self._is_eager = not is_full
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(f"torch.compile runs {name} eagerly. {reason}", stacklevel=2)
        return result

    def _finish(self, outcome: _Outcome, arguments: list[Any]) -> Any:
        if (backward := outcome.backward) is not None:
            node = _CompiledNode(self._backwards[backward.number], backward, arguments)
            for index, output in enumerate(backward.outputs):
                output._edge = node, index
        for position, array in outcome.written.items():
            write(arguments[position], (array, None))
        for twin, position, path in outcome.views:
            view = view_by_path(arguments[position].view_as(arguments[position]), path)
            raw_attributes(twin).update(raw_attributes(view))
        return outcome.result


def _leave_replaced_gradients(
    outcome: _Outcome, held: dict[Slot, Any], followed: dict[Slot, Any]
) -> None:
    """Takes out of ``followed`` the gradients whose NumPy arrays go with the old values."""
    if not (held or followed):
        return
    rebound, written_first = set(outcome.rebound), dict(outcome.last_values)
    for slot in (*outcome.replaced, *outcome.rebound):
        if slot in followed:
            followers[slot] = followed.pop(slot)
        holders, old = held.get(slot, ([], None))
        old = written_first.get(slot, old)
        holders = taken_from(holders) if slot in rebound else holders
        hand_over(slot, holders, lambda old=old: old)  # type: ignore[misc]


class _Local(threading.local):
    """Out of the traced function's closure, where ``nn.jit`` would guard and repeat changes."""

    traces = 0
    is_full = False
    has_taken_item = False
    backwards: list[Program]
    arguments: list[Any]


_local = _Local()


def _is_operand(tensor: Any) -> bool:
    """Any other tensor stays itself, and ``nn.jit`` follows it as it does a parameter."""
    return type(tensor) is Tensor and not tensor._is_grad and not own_attributes(tensor)


def _operands(arguments: list[Any]) -> dict[int, _Argument]:
    slots = [root_of(x)[0]._slot for x in arguments]
    return {
        id(x): _Argument(
            array_of(x),
            thread.grad_enabled and edge_of(x) is not None,
            i,
            slots.count(slots[i]) > 1,
            cuda_index_of(x),
        )
        for i, x in enumerate(arguments)
    }


def _reason(error: Exception) -> str:
    steps = traceback.walk_tb(error.__traceback__)
    users = [
        (x.f_code.co_filename, line) for x, line in steps if not author_of(x.f_globals).is_library
    ]
    needs_values = isinstance(error, (jax.errors.JAXTypeError, jax.errors.JAXIndexError))
    why = "It needs a tensor's values." if needs_values else str(error).partition("\n")[0]
    return f"At {users[-1][0]}:{users[-1][1]}: {why}" if users else why
